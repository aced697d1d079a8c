"""`agentdeck run` and `agentdeck srt`: one command, sandboxed, in a directory of the user's."""
