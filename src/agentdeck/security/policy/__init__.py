"""Decides what an agent may do. It has no I/O and no clock, and an import contract keeps it so."""
