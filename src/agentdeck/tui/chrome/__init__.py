"""What surrounds the panes and floats over them."""
