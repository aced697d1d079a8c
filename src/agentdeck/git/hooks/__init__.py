"""Runs the user's hooks and filters, confined."""
