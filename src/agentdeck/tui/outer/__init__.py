"""The terminal that the dashboard itself runs in."""
