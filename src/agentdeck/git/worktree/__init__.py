"""An agent's worktree and git directories, from creation to the trash."""
