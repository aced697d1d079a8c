from agentdeck.system.nofollow import closing_fd, make_dirs, open_nofollow, read_regular, replace_file

__all__ = ["closing_fd", "make_dirs", "open_nofollow", "read_regular", "replace_file"]
