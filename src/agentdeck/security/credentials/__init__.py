"""Keeps the user's keys outside the sandbox."""
