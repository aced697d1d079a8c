"""Run many AI coding agents at once, each in its own worktree and sandbox."""
