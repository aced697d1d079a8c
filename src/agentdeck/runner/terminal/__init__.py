"""An agent's terminals."""
