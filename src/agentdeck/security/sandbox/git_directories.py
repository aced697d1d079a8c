"""Recognises git directories as git does: by what they hold, whatever their name.

Git obeys the configuration and the hooks of any directory that has a `HEAD`, and either `objects` and
`refs` or a `commondir`. Only the names count here, not their content, which could be changed later.
"""

import os

_SHAPES = (("HEAD", "objects", "refs"), ("HEAD", "commondir"))
_PARTS = {part.lower(): part for shape in _SHAPES for part in shape}


def is_git_directory(directory: str, *, once_it_has: str | None = None) -> bool:
    def has(part: str) -> bool:
        return part == once_it_has or os.access(f"{directory}/{part}", os.F_OK, follow_symlinks=False)

    return any(all(map(has, shape)) for shape in _SHAPES)


def enclosing_git_directory(path: str) -> str | None:
    """The git directory that `path` is or lies in, or that making `path` would complete."""
    parent, name = os.path.split(path)
    if name.lower() in _PARTS and is_git_directory(parent, once_it_has=_PARTS[name.lower()]):
        return parent
    while path != "/":
        if is_git_directory(path):
            return path
        path = os.path.dirname(path)
    return None


def never_writable(directory: str) -> str:
    return f"{directory} is a git directory, or would become one, and no sandbox may write to those"
