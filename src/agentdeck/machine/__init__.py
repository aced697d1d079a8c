"""This machine. `LocalMachine` in `local.py` takes each call, and the other modules carry it out."""
