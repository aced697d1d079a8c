"""Connects the commands and the dashboard to a machine."""
