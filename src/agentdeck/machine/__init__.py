"""This machine. `local.py` lists all that can be done with its agents; the other modules do it."""
