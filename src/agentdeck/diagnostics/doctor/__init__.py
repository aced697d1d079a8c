"""Checks a machine. Each check is a pure function of its files, so it can run on recorded ones."""
