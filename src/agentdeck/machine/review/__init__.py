"""Reviews, checks and lands an agent's work."""
