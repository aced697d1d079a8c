"""The pane that shows agents with one task side by side."""
