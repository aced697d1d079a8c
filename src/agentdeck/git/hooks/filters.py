"""The user's clean and smudge filters, set so that one which cannot run fails the command.

Unless a filter is marked as required, git stores a file as it is when the filter fails. In a sandbox a
filter fails more easily than at home, and what it was meant to hide would be in the history for good.

git-crypt's key opens every secret in the history, so no agent gets it, nor what it protects: a sandboxed
worktree has those files as they are stored. New ones are encrypted where the key is, outside.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agentdeck.git.command import Git, fields, lines
from agentdeck.git.settings import Settings, read_settings

_COMMAND_KEY = re.compile(r"filter\.(.+)\.(?:clean|smudge|process)", re.DOTALL)
_PROGRAM = r"""(["']?)(/[\w./+@-]+/)?{}\1( [\w%=-]+)*"""
_GIT_CRYPT = re.compile(_PROGRAM.format("git-crypt"))
_HARMLESS = re.compile(_PROGRAM.format("git-(lfs|crypt)") + "|true|cat|")
# Reads the first ten bytes, and encrypts the file unless they are git-crypt's own header.
_ENCRYPT_ONCE = (
    r"""start=$(dd bs=1 count=10 2>/dev/null | od -An -v -to1 | tr ' ' '\\'); { printf "$start"; cat; } | """
    r"""if [ "$start" = '\000\107\111\124\103\122\131\120\124\000' ]; then cat; else ENCRYPT; fi"""
)
ENCRYPTED_COPIES = "encrypted"  # in the private directory, named by the SHA-256 of their plain text
_NO_KEY = (
    f'cat "$(git rev-parse --git-dir)/{ENCRYPTED_COPIES}/$(sha256sum | cut -c-64)" 2>/dev/null || '
    '{ echo "agentdeck: $1 has to be encrypted, and the key of git-crypt stays outside the sandbox.'
    ' Leave the file uncommitted: it is encrypted when the user commits or lands it." >&2; exit 1; }'
)


def is_harmless(command: str) -> bool:
    """Any other may load code from the directory that it runs in, as `python -m` and `npx` do."""
    return bool(_HARMLESS.fullmatch(command))


class Filter(NamedTuple):
    name: str
    clean: str
    smudge: str
    process: str  # if there is one, git runs neither of the others

    @property
    def needs_sandbox(self) -> bool:
        return not all(map(is_harmless, (self.clean, self.smudge, self.process)))

    @property
    def is_git_crypt(self) -> bool:
        return bool(_GIT_CRYPT.fullmatch(self.clean)) and not self.needs_sandbox

    def required(self) -> Settings:
        """A required filter has to work in both directions, so a missing one passes the file through."""
        commands = {"clean": self.clean or "cat", "smudge": self.smudge or "cat"}
        if self.process:
            commands["process"] = self.process
        return self.with_values(**commands, required="true")

    def in_sandboxed_worktree(self, *, has_key: bool) -> Settings:
        if not self.is_git_crypt:
            return self.required()
        if has_key:
            return self._replace(clean=_ENCRYPT_ONCE.replace("ENCRYPT", self.clean), smudge="cat").required()
        return [
            # By way of an alias, since git's complaint would quote the whole script.
            ("alias.encrypt-without-key", f"!{_ENCRYPT_ONCE.replace('ENCRYPT', _NO_KEY)} #"),
            (f"diff.{self.name}.textconv", "cat"),
            *self._replace(clean="git encrypt-without-key %f", smudge="cat").required(),
        ]

    def with_values(self, **values: str) -> Settings:
        return [(f"filter.{self.name}.{key}", value) for key, value in values.items()]

    def replaced_by(self, process: str) -> Settings:
        """Programs other than git may know no `process`, and fail."""
        return self.with_values(clean="false", smudge="false", process=process, required="true")

    def as_process(self, server: list[str]) -> list[str]:
        """A command that speaks git's filter protocol. `server` runs `filter_server`."""
        return ["/bin/sh", "-c", self.process] if self.process else [*server, self.clean, self.smudge]


def filters_in(settings: Settings) -> list[Filter]:
    known = dict(settings)
    names = dict.fromkeys(match[1] for key in known if (match := _COMMAND_KEY.fullmatch(key)))
    found = (
        Filter(name, *(known.get(f"filter.{name}.{key}", "") for key in ("clean", "smudge", "process")))
        for name in names
        if known.get(f"filter.{name}.process") != ""  # which switches the other two off
    )
    return [each for each in found if each.clean or each.smudge or each.process]


def named_in(git: Git, commit: str) -> list[str]:
    """The names of the user's filters that this commit's attributes use."""
    if not (names := {each.name for each in filters_in(read_settings(git))}):
        return []
    query = ("grep", "-h", "-o", "-E", r"\sfilter=\S+", commit, "--", ":(glob,top)**/.gitattributes")
    return sorted(names & {word.removeprefix("filter=") for word in git(*query, ok=(0, 1)).split()})


def in_use(git: Git, filters: Sequence[Filter]) -> list[Filter]:
    """Those that a tracked file goes through."""
    names = files_by_filter(git, fields(git("ls-files", "-z"))) if filters else {}
    return [each for each in filters if each.name in names]


def files_by_filter(git: Git, paths: Iterable[str]) -> dict[str, list[str]]:
    listing = fields(git("check-attr", "-z", "--stdin", "filter", input=lines(paths, "\0")))
    found: dict[str, list[str]] = {}
    for path, name in zip(listing[::3], listing[2::3], strict=True):
        found.setdefault(name, []).append(path)
    return found
