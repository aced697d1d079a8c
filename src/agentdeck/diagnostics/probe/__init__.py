"""Tries what a sandbox should and should not allow, and the same with no sandbox."""
