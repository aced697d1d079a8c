"""Confines an agent, and observes what it runs."""
