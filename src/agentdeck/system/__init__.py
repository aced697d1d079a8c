"""Syscalls, paths, locks and safe file access."""
