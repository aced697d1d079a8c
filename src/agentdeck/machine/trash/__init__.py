"""Removed agents."""
