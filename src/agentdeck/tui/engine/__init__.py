"""Reads the outer terminal and draws on it. It knows nothing of agents, and it alone knows Textual."""
