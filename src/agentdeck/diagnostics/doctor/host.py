"""All that a check may look at, and what it reports."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from agentdeck.api.agent import Backend

_MAX_BYTES = 1 << 20


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"  # agents run, with less protection or comfort
    PROBLEM = "problem"  # agents cannot start


class Finding(Struct, frozen=True):
    check: str
    status: Level
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class InstalledProgram:
    path: str
    version: str


@dataclass(frozen=True, kw_only=True)
class Host:
    root: Path
    user: str
    uid: int
    groups: tuple[int, ...]
    home: str
    directory: str  # the repository, or else the current directory
    backend: Backend = Backend.BWRAP
    filter_refuses_namespaces: bool = False
    same_ports: tuple[int, ...] = ()
    programs: Mapping[str, InstalledProgram] = field(default_factory=dict)  # those that are installed
    variables: Mapping[str, str] = field(default_factory=dict)

    def path(self, name: str) -> Path:
        return self.root / name.lstrip("/")

    def read(self, name: str) -> str:
        """Empty if it is missing or closed to us."""
        try:
            if not self.path(name).is_file():
                return ""
            with self.path(name).open("rb") as file:
                return file.read(_MAX_BYTES).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
        except OSError:
            return ""

    def sysctl(self, name: str) -> str:
        return self.read(f"/proc/sys/{name.replace('.', '/')}").strip()

    @property
    def kernel(self) -> str:
        return self.sysctl("kernel.osrelease")


def at_least(version: str, *wanted: int) -> bool:
    return tuple(map(int, re.findall(r"\d+", version))) >= wanted


def sysctl_fix(setting: str) -> str:
    return f"echo {setting} | sudo tee -a /etc/sysctl.d/60-agentdeck.conf && sudo sysctl --system"
