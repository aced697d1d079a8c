"""What the dashboard knows and remembers."""
