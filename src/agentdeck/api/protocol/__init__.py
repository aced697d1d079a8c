"""What runners and clients say to each other."""
