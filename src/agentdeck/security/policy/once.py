"""How far an answer of `once` for a file reaches. `grants.py` keeps track of whose it is.

It covers what was asked for, and no neighbour of it. But programs save a file by writing a *draft*
beside it and renaming that, and either name may be the one that they are asked about. So:

- Whoever may write a file may make drafts of it. These have to be new names.
- Whoever was allowed to make a draft may rename it to the file that it is a draft of, one time.

Drafts are known by their names. A name that is not recognised costs a second request.
"""

import posixpath
import re

from msgspec import Struct

from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.security.policy.boundaries import named_like_credentials
from agentdeck.security.policy.rules import Policy

# As mkstemp and its kin make them, for sed, perl, Python, Rust, Go and GLib.
_NAMELESS_DRAFT = re.compile(
    r"(sed|XX)\w{6,8}|\.?(tmp|temp|goutputstream)[._-]?[\w-]{6,}(\.\w+)?|\.?[0-9a-f-]{6,}\.tmp"
)
_DRAFT_MARK = re.compile(r"te?mp|\.(new|part|lock|bak|sw.)|-(journal|wal|shm)$|[~#]|\d{5}|^\.\.\w{6,}$")


class Need(Struct, frozen=True):
    """What one operation needs."""

    kind: AccessKind
    target: str
    directory: bool = False
    new: bool = False  # nothing has that name yet
    moved_from: str | None = None


class Once(Struct, frozen=True):
    grant: Grant
    exact: bool = False  # it covers nothing below its target
    new: bool = False  # its holder makes the target, which may be a draft

    @classmethod
    def to_write(cls, need: Need) -> "Once":
        grant = Grant(AccessKind.WRITE, need.target, True, Scope.ONCE)
        return cls(grant, exact=not need.new, new=need.new and not need.moved_from)

    def covers(self, need: Need, policy: Policy) -> bool:
        if self.exact and need.target != self.grant.target:
            return False
        return policy.covers(self.grant, need.kind, need.target, directory=need.directory)

    def leads_to(self, need: Need, policy: Policy) -> bool:
        """Whether `need` is the other half of saving a file by way of a draft."""
        own = self.grant.target
        if not (self.grant.allowed and self.grant.kind is need.kind is AccessKind.WRITE):
            return False
        if need.moved_from == own and self.new and is_draft_of(own, need.target):
            return _is_no_more_sensitive(need.target, own, policy)
        makes_draft = need.new and is_draft_of(need.target, own)
        return makes_draft and _is_no_more_sensitive(need.target, own, policy)


def is_draft_of(draft: str, final: str) -> bool:
    (directory, name), (final_directory, final_name) = posixpath.split(draft), posixpath.split(final)
    if directory != final_directory or name == final_name:
        return False
    if final_name in name:
        return bool(_DRAFT_MARK.search(name.replace(final_name, "", 1)) or _NAMELESS_DRAFT.fullmatch(name))
    return name == f"{posixpath.splitext(final_name)[0]}.tmp" or bool(_NAMELESS_DRAFT.fullmatch(name))


def _is_no_more_sensitive(path: str, allowed: str, policy: Policy) -> bool:
    """Otherwise its prompt would have had a warning that the user has not seen."""
    root = policy.boundaries.sensitive_root(AccessKind.WRITE, path)
    if root and not policy.boundaries.lies_in(allowed, root):
        return False
    names = posixpath.basename(path), posixpath.basename(allowed)
    return not named_like_credentials(names[0]) or named_like_credentials(names[1])
