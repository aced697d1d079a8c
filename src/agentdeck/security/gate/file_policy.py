"""Puts the gate's questions to the policy and the user, and words the prompts."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from agentdeck.api.requests import AccessKind, Choice, Ruling, Verdict
from agentdeck.security.approvals import Approvals
from agentdeck.security.gate.access import Access
from agentdeck.security.policy.events import Question
from agentdeck.security.policy.grants import Asker
from agentdeck.security.policy.rules import Policy
from agentdeck.security.policy.warnings import file_warning
from agentdeck.security.sandbox.backend import Sandbox
from agentdeck.security.sandbox.toolchains import usable_path
from agentdeck.system import paths

_SCANNERS = ("grep", "rg", "ag", "find", "fd", "fdfind", "du", "tree")
_MAX_REMEMBERED = 4096


class FilePolicy:
    """`current`, `check` and `hold` are called on the gate's thread."""

    def __init__(self, sandbox: Sandbox, approvals: Approvals) -> None:
        self._sandbox = sandbox
        self._approvals = approvals
        self._loop = asyncio.get_running_loop()
        self._logged: set[tuple[int, AccessKind, str]] = set()
        self._search_path = usable_path(os.environ.get("PATH", ""))

    @property
    def current(self) -> Policy:
        return self._approvals.policy

    def check(self, access: Access) -> Ruling | None:
        ruling = self._approvals.standing(access.kind, access.path)
        if ruling:  # one line for each program and grant, or a search would log every file
            mark = (access.thread, access.kind, ruling.reason if ruling.allowed else access.path)
            if mark not in self._logged:
                if len(self._logged) >= _MAX_REMEMBERED:
                    self._logged.clear()
                self._logged.add(mark)
                asker = self._sandbox.processes.by_host_pid(access.thread)
                path = _nameable(access.path)
                self._loop.call_soon_threadsafe(self._approvals.log, access.kind, path, ruling, asker)
        return ruling

    def hold(self, access: Access, done: Callable[[Ruling], None]) -> Callable[[], object]:
        async def ask() -> None:
            ruling = Ruling(Verdict.CANCELLED, "the question could not be put")
            try:
                ruling = await self._ask(access)
            finally:
                done(ruling)

        return asyncio.run_coroutine_threadsafe(ask(), self._loop).cancel

    async def _ask(self, access: Access) -> Ruling:
        kind, path = access.kind, _nameable(access.path)
        asker = self._sandbox.processes.by_host_pid(access.thread)
        target, intent, note = self._target(kind, path), f"{access.verb} {os.path.basename(path)}", None
        if access.verb == "list" and asker and _is_own_npm_prefix(asker, path):
            ruling = Ruling(Verdict.DENIED, "Node programs look through their install prefix in passing")
            self._approvals.log(kind, path, ruling, asker)
            return ruling
        if kind is AccessKind.READ and asker and (root := self._scan_root(asker, path)):
            if (whole := self._approvals.standing(kind, root)) and whole.allowed:
                ruling = Ruling(Verdict.DENIED, f"credentials are left out of a search of {root}")
                self._approvals.log(kind, path, ruling, asker)
                return ruling
            target, intent, note = root, "search all of it", "Known credentials in it stay closed."
        warn = partial(file_warning, kind, boundaries=self.current.boundaries, search_path=self._search_path)
        choices = [] if note else self._choices(kind, path)
        question = Question(
            kind,
            target,
            exactly=path,
            intent=intent,
            note=note,
            warning=warn(target if note else path),
            choices=tuple(Choice(label, choice, warn(choice) or warn(path)) for label, choice in choices),
        )
        return await self._approvals.decide(question, lambda: asker)

    def _target(self, kind: AccessKind, path: str) -> str:
        """Programs write by way of temporary files, so a write is granted by directory."""
        directory = os.path.dirname(path)
        return directory if kind is AccessKind.WRITE and self._would_open(directory, kind, path) else path

    def _would_open(self, directory: str, kind: AccessKind, path: str) -> bool:
        sensitive = self.current.boundaries.sensitive_root(kind, path)
        return not self._sandbox.is_split(directory) and len(directory) >= len(sensitive or "")

    def _choices(self, kind: AccessKind, path: str) -> list[tuple[str, str]]:
        is_directory = os.path.isdir(path)
        found = {path: "directory" if is_directory else "file"}
        for parent in map(str, PurePath(path).parents):
            if not self._would_open(parent, kind, path):
                break
            if os.path.lexists(f"{parent}/.git"):
                found[parent] = "repository"
                break
            if parent == os.path.dirname(path):
                found[parent] = "parent" if is_directory else "directory"
        return [(label, target) for target, label in found.items()]

    def _scan_root(self, asker: Asker, path: str) -> str | None:
        """The directory that a program is going through, where it would otherwise ask for each entry."""
        with suppress(OSError):
            cwd = self._sandbox.processes.directory_of(asker)
            named = {os.path.normpath(os.path.join(cwd, word)) for word in asker.argv[1:] if word}
            if asker.chain and asker.chain[-1] in _SCANNERS:
                named.add(cwd)
            above_home = [str(parent) for parent in paths.home().parents]
            nearest_first = [path, *map(str, PurePath(path).parents)]
            root = next((place for place in nearest_first if place in named), None)
            recursive = asker.chain[-1:] and (
                asker.chain[-1] in (*_SCANNERS, "ls", "tar", "cp", "rsync", "zip")
            )
            if root and recursive and (self._sandbox.is_split(root) or root in above_home):
                return root
        return None


def _is_own_npm_prefix(asker: Asker, path: str) -> bool:
    """yargs lists the directories above `node_modules` for a package.json, and stops at the first refusal."""
    if not asker.argv or os.path.basename(asker.argv[0]) != "node":
        return False
    script = next((word for word in asker.argv[1:] if not word.startswith("-")), "")
    holder, found, _ = os.path.realpath(script).partition("/node_modules/")
    return bool(found) and path in (holder, holder.removesuffix("/lib"))


def _nameable(path: str) -> str:
    """The path, or its nearest parent whose name is valid text and so can be shown and stored."""
    while path != path.encode(errors="replace").decode():
        path = os.path.dirname(path)
    return path
