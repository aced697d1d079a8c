"""The review pane: an agent's changes, the evidence for them, and the ways to land them."""
