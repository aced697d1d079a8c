"""A sandbox's file system, as a value: what appears at each path."""

import os
from enum import Enum, auto

from msgspec import Struct


class Show(Enum):
    PRIVATE = auto()  # a directory of the sandbox's own
    ABSENT = auto()
    ASK = auto()  # through the gate
    COPY = auto()
    LINK = auto()  # a symlink, whose text is the step's source
    TOOLCHAIN = auto()  # copy-on-write, or else read-only
    CACHE = auto()  # copy-on-write, or else empty
    SEALED = auto()  # read-only, and its sockets lead nowhere
    READ = auto()
    WRITE = auto()
    FIXED_LINK = auto()  # a symlink of the host's, mounted on itself so that it cannot be replaced
    COVER = auto()  # something empty, over what a wider mount would show


HOST_CONTENT = (Show.TOOLCHAIN, Show.CACHE, Show.SEALED, Show.READ, Show.WRITE)


class Step(Struct, frozen=True):
    show: Show
    target: str
    source: str


class Layout(Struct):
    """Steps by target. Applied from the shallowest to the deepest, each on top of those above it."""

    steps: dict[str, Step] = {}
    split: dict[str, Show] = {}  # private directory -> how its entries appear

    def ordered(self) -> list[Step]:
        return sorted(self.steps.values(), key=lambda step: step.target.count("/"))

    def at(self, path: str) -> Step | None:
        """The step that decides what is seen at `path`."""
        while path not in self.steps and path not in self.split:
            path = os.path.dirname(path)
        return self.steps.get(path)

    def shows(self, path: str) -> Show:
        step = self.at(path)
        return step.show if step else Show.ABSENT
