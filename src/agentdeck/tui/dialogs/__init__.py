"""What opens over the panes, and has the keyboard until it closes."""
