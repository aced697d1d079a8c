"""The colours, and how agents and their work are spelled."""
