"""The Podman back end."""
