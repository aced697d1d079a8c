"""Lands reviewed work."""
