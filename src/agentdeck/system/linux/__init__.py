"""The Linux calls that Python does not wrap."""
