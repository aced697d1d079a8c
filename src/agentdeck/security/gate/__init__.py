"""The file gate: a FUSE mirror of the host that holds each access until the policy or the user allows it."""
