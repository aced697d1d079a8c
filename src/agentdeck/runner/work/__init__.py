"""Follows an agent's worktree while it runs."""
