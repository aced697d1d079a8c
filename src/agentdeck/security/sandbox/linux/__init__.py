"""Sandboxes made of Linux namespaces, mounts and seccomp filters."""
