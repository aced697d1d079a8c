"""Puts the gate's questions to the policy and the user, and words the prompts.

The policy has no I/O, so what has to be looked up on the host is looked up here: whether a path is new, and
whether it belongs to a git directory. That is done for each call, since either can change at any time.
"""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from agentdeck.api.requests import AccessKind, Choice, Grant, Ruling, Scope, Verdict
from agentdeck.security.approvals import Approvals
from agentdeck.security.credentials.file_secrets import FileSecrets
from agentdeck.security.gate.access import Access
from agentdeck.security.policy.approvals import covered
from agentdeck.security.policy.boundaries import within
from agentdeck.security.policy.events import Question
from agentdeck.security.policy.grants import Asker
from agentdeck.security.policy.rules import Policy
from agentdeck.security.policy.warnings import file_warning
from agentdeck.security.sandbox.backend import Sandbox
from agentdeck.security.sandbox.git_directories import enclosing_git_directory, never_writable
from agentdeck.security.sandbox.known_paths import is_hard_link_to_configuration
from agentdeck.security.sandbox.scanning import git_directories
from agentdeck.security.sandbox.toolchains import usable_path

# Programs that go through a whole tree, by what they want of it.
_LISTERS = ("find", "fd", "fdfind", "du", "tree", "ls")
_SEARCHERS = ("grep", "rg", "ag", "ack")
_COPIERS = ("tar", "cp", "rsync", "zip", "diff")
_NAMES_ONLY = "This shows the names in it and below it. Reading a file needs another answer."
_WITH_FILES = "This opens the files in it and below it. Credentials need another answer."
# Scripts such as mvn's climb to the root with `cd ..`, for ever if that fails. It shows them nothing.
_ON_THE_WAY = Ruling(Verdict.ALLOWED, "it lies above the working directory")
_MAX_REMEMBERED = 4096


class FilePolicy:
    """`current`, `check` and `hold` are called on the gate's thread."""

    def __init__(self, sandbox: Sandbox, approvals: Approvals) -> None:
        self._sandbox = sandbox
        self._approvals = approvals
        self._loop = asyncio.get_running_loop()
        self._logged: set[tuple[int, AccessKind, str]] = set()
        self._search_path = usable_path(os.environ.get("PATH", ""))
        self._others_at_start = len(sandbox.spec.others)
        self._secrets = FileSecrets(sandbox.spec.redactor, self._is_writable)
        for grant in sandbox.spec.granted:  # such a file may be mounted, and never pass the gate
            self._secrets.learn(grant.target)

    @property
    def current(self) -> Policy:
        return self._approvals.policy

    def on_change(self, callback: Callable[[], None]) -> None:
        self._approvals.on_change(callback)

    def is_behind(self) -> bool:
        return self._approvals.is_behind()

    @property
    def has_files_to_search(self) -> bool:
        return self._secrets.is_behind

    def check(self, access: Access) -> Ruling | None:
        if access.verb == "enter" and any(within(top, access.path) for top in self._sandbox.spec.tops):
            return _ON_THE_WAY
        if access.in_passing and not self._is_looking_around(access.thread):
            return self.current.prohibition(access.kind, access.path) or _ON_THE_WAY
        ruling = _refusal_for_git(access) or _refusal_for_configuration(access)
        if not ruling and not self.is_behind():  # else `hold` takes up the edit, and decides
            ruling = self.current.ruling(access.kind, access.path, directory=_is_of_directory(access))
            ruling = ruling or self._for_start_up(access)
        if ruling and ruling.allowed and access.verb in ("read", "change"):
            self._learn_secrets(access)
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

    def _for_start_up(self, access: Access) -> Ruling | None:
        if access.verb == "list" and self._sandbox.is_listable(access.path):
            return Ruling(Verdict.ALLOWED, f"a start-up file looks through {access.path}")
        return None

    def _is_looking_around(self, thread: int) -> bool:
        """As opposed to a tool that lists each directory above it, to find its project."""
        return _program(self._sandbox.processes.by_host_pid(thread)) in (*_LISTERS, *_SEARCHERS, *_COPIERS)

    def _learn_secrets(self, access: Access) -> None:
        """A search, a copy of a tree and a large build do not wait for that."""
        if self._secrets.is_worth_searching(access.thread):
            asker = self._sandbox.processes.by_host_pid(access.thread)
            is_passing = (
                asker
                and _reads_what_it_lists(asker)
                and os.path.basename(access.path) not in map(os.path.basename, asker.argv)
            )
            if not is_passing:
                self._secrets.learn(access.path)
                return
        self._secrets.learn_later(access.path)

    def opened_unchecked(self, path: str) -> None:
        self._secrets.learn_later(path)

    def _is_writable(self, path: str) -> bool:
        return self.current.allows(AccessKind.WRITE, path)

    def hold(self, access: Access, done: Callable[[Ruling], None]) -> Callable[[], object]:
        async def ask() -> None:
            ruling = Ruling(Verdict.CANCELLED, "the question could not be put")
            try:
                ruling = await self._ask(access)
            finally:
                done(ruling)

        return asyncio.run_coroutine_threadsafe(ask(), self._loop).cancel

    async def _ask(self, access: Access) -> Ruling:
        is_file = os.path.isfile(access.path)
        secrets = await asyncio.to_thread(self._secrets.learn, access.path) if is_file else []
        self._approvals.refresh()
        asker = self._sandbox.processes.by_host_pid(access.thread)
        question = self._question(access, asker, secrets)
        reason = self._reason_not_to_ask(question, asker)
        ruling = Ruling(Verdict.DENIED, reason) if reason else self._left_behind(access)
        ruling = self._for_start_up(access) or ruling
        if ruling and not self._approvals.ruling_for(question, asker):
            self._approvals.log(question.kind, question.needed, ruling, asker)
            return ruling
        return await self._approvals.decide(question, lambda: asker)

    def _left_behind(self, access: Access) -> Ruling | None:
        """A program that stood in a checkout when a worktree covered it still stands in the user's files."""
        for worktree in self._sandbox.spec.others[self._others_at_start :]:
            if access.kind is AccessKind.WRITE and within(access.path, str(worktree.checkout)):
                return covered(str(worktree.checkout))
        return None

    def _reason_not_to_ask(self, question: Question, asker: Asker | None) -> str | None:
        path, root = question.needed, question.target
        if question.kind is AccessKind.WRITE:
            is_bytecode = "__pycache__" in path.split("/") and question.new
            return "Python does without its cache" if is_bytecode and not question.moved_from else None
        if question.listing and asker and _is_own_npm_prefix(asker, path):
            return "Node programs look through their install prefix in passing"
        whole = Question(AccessKind.READ, root, directory=question.listing)
        if root != path and (ruling := self._approvals.ruling_for(whole, asker)) and ruling.allowed:
            return f"credentials are left out of a search of {root}"
        return None

    def _question(self, access: Access, asker: Asker | None, secrets: list[str]) -> Question:
        kind, path = access.kind, _nameable(access.path)
        directory = _is_of_directory(access)
        listing = access.verb == "list" and not (asker and _reads_what_it_lists(asker))
        target, intent, note = self._target(kind, path), f"{access.verb} {os.path.basename(path)}", None
        root = self._tree_wanted(asker, path) if kind is AccessKind.READ and asker else None
        if root:
            target, intent = (
                root,
                "search all of it" if _program(asker) in _SEARCHERS else "go through all of it",
            )
        if kind is AccessKind.READ and (root or directory):
            note = _NAMES_ONLY if listing else _WITH_FILES
        warn = partial(file_warning, kind, boundaries=self.current.boundaries, search_path=self._search_path)
        warning = warn(root) if root else warn(path, secrets=secrets)
        choices = [] if root else self._choices(kind, path)
        return Question(
            kind,
            target,
            exactly=path,
            listing=listing,
            directory=directory,
            new=kind is AccessKind.WRITE and not os.path.lexists(access.path),
            moved_from=access.source,
            intent=intent,
            note=note,
            warning=warning,
            choices=tuple(
                Choice(label, choice, (choice != path and warn(choice)) or warning)
                for label, choice in choices
            ),
        )

    def _target(self, kind: AccessKind, path: str) -> str:
        """Programs write by way of temporary files, so a write is granted by directory."""
        directory = os.path.dirname(path)
        return directory if kind is AccessKind.WRITE and self._would_open(directory, kind, path) else path

    def _would_open(self, directory: str, kind: AccessKind, path: str) -> bool:
        return not self._sandbox.is_split(directory) and self._grant_would_cover(directory, kind, path)

    def _grant_would_cover(self, directory: str, kind: AccessKind, path: str) -> bool:
        grant = Grant(kind, directory, True, Scope.AGENT)
        return self.current.covers(grant, kind, path, directory=os.path.isdir(path))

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

    def _tree_wanted(self, asker: Asker, path: str) -> str | None:
        """The directory that a program is going through, where it would otherwise ask for each entry."""
        program = _program(asker)
        root = enclosing_git_directory(path) if program.startswith("git") else self._named_root(asker, path)
        if not root or root == path:
            return None
        # A search does without credentials. A copy that lacked them would be wrong, so it asks.
        leaves_out = program in (*_LISTERS, *_SEARCHERS) or self._sandbox.is_split(root)
        return root if leaves_out or self._grant_would_cover(root, AccessKind.READ, path) else None

    def _named_root(self, asker: Asker, path: str) -> str | None:
        program = _program(asker)
        if program not in (*_LISTERS, *_SEARCHERS, *_COPIERS):
            return None
        with suppress(OSError):
            cwd = self._sandbox.processes.directory_of(asker)
            named = {os.path.normpath(os.path.join(cwd, word)) for word in asker.argv[1:] if word}
            if program not in (*_COPIERS, "ls"):
                named.add(cwd)
            if program in _LISTERS and not os.path.isdir(path):
                return None
            return next(
                (place for place in (path, *map(str, PurePath(path).parents)) if place in named), None
            )
        return None


def _program(asker: Asker | None) -> str:
    return asker.chain[-1] if asker and asker.chain else ""


def _reads_what_it_lists(asker: Asker) -> bool:
    return _program(asker) in (*_SEARCHERS, *_COPIERS) and "--files" not in asker.argv


def _is_of_directory(access: Access) -> bool:
    if access.kind is AccessKind.READ:
        return access.verb in ("list", "enter")
    moved = access.source or access.path
    return access.directory or (os.path.isdir(moved) and not os.path.islink(moved))


def _refusal_for_git(access: Access) -> Ruling | None:
    """Moving one aside counts too: a `.git` file that names it could then be led to another."""
    if access.kind is not AccessKind.WRITE:
        return None
    found = enclosing_git_directory(access.path)
    if not found and access.verb == "move" and _is_of_directory(access):
        found = next(iter(git_directories(access.path)), None)
    return Ruling(Verdict.DENIED, never_writable(_nameable(found))) if found else None


def _refusal_for_configuration(access: Access) -> Ruling | None:
    if access.kind is AccessKind.WRITE and is_hard_link_to_configuration(access.path):
        return Ruling(Verdict.DENIED, f"{_nameable(access.path)} is a hard link to agentdeck's configuration")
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
