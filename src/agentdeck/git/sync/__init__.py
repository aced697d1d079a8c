"""Keeps an agent's git directory and the user's repository in step."""
