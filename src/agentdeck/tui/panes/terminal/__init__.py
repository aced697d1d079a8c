"""The pane that shows an agent's terminal, or a shell."""
