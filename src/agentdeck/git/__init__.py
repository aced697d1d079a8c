"""Worktrees, private git directories, and the sync between them."""
