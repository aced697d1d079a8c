"""What the keys can do, and which key does what."""
