"""Saved states of a worktree."""
