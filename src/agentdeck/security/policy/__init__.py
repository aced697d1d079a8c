"""The rules that decide what an agent may do, with no I/O."""
