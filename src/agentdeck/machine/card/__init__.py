"""The set-up card: finding what a project needs, and carrying out the answer."""
