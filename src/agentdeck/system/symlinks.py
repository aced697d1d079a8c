"""Follows a path as the kernel would."""

import os

_MAX_LINKS = 40  # as the kernel's


def resolve_noting_links(path: str, links: dict[str, None]) -> str:
    """As `os.path.realpath`, but it notes each link that it follows."""
    real, parts, followed = "/", path.split("/"), 0
    while parts:
        step = os.path.normpath(os.path.join(real, parts.pop(0)))
        if followed < _MAX_LINKS and (destination := link_text(step)):
            links[step] = None
            followed += 1
            parts[:0] = destination.split("/")
            real = "/" if destination.startswith("/") else real
        else:
            real = step
    return real


def link_text(path: str) -> str | None:
    """None if it is no symlink."""
    try:
        return os.readlink(path)
    except (OSError, ValueError):
        return None
