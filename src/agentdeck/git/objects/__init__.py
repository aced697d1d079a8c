"""Which of the repository's objects a sandbox can read: copies of some, and never the originals."""
