"""Guards a directory of the user's own that `agentdeck run` makes writable.

An agent's worktree belongs to agentdeck. This directory does not: the user goes on to open it with git
and with editors, and nobody reviews it first. `checks` refuses directories that are too wide, `search`
finds what the host would run, and `guard` holds that, and takes away what the command adds to it.
"""
