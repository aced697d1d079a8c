"""The calling end of a runner's socket."""
