"""Decides an operation from the standing answers, or leaves it to the user.

The first of these that applies decides:

1. A prohibition: a hidden path, a write to a path that is never writable, or a denial in the configuration.
2. The grants that cover the target. Among hosts a denial wins, and among paths the narrowest grant.
3. Otherwise the user is asked.

A grant covers all below its path, except known credentials, files that are named like credentials and, for
writing, start-up files. Those open only to a grant of their own. A grant to list covers only directories.
Whoever may write may read, and whoever may not read may not write.

An answer of `once` is among the grants, but counts only `with_once`, since it serves only its own process.
"""

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.api.requests import AccessKind, Grant, Ruling, Scope, Verdict
from agentdeck.security.policy.boundaries import Boundaries, named_like_credentials, within
from agentdeck.security.policy.hosts import host_matches
from agentdeck.security.policy.logins import login_matches

_SCOPE_WORDS = {
    Scope.ONCE: "once",
    Scope.AGENT: "for this agent",
    Scope.PROJECT: "for this project",
    Scope.ALWAYS: "by the configuration",
}


def ruling_of(grant: Grant) -> Ruling:
    verdict = Verdict.ALLOWED if grant.allowed else Verdict.DENIED
    what = f"listing {grant.target}" if grant.listing else grant.target
    return Ruling(verdict, f"{what} is {verdict} {_SCOPE_WORDS[grant.scope]}")


def opens_files(grant: Grant) -> bool:
    return grant.allowed and grant.kind.is_file and not grant.listing


def is_configured_denial(grant: Grant) -> bool:
    return not grant.allowed and grant.scope in (Scope.PROJECT, Scope.ALWAYS)


def lies_under(grant: Grant, kind: AccessKind, target: str) -> bool:
    """Whether the grant is about `target`, or a part of it. Reading and writing count as one."""
    if AccessKind.CREDENTIAL in (kind, grant.kind):
        return kind is grant.kind and login_matches(target, grant.target)
    if AccessKind.NETWORK in (kind, grant.kind):
        return kind is grant.kind and (grant.target == target or host_matches(target, grant.target))
    return within(grant.target, target)


class Rules(Struct, frozen=True, kw_only=True):
    """What the user has written down, as opposed to answered."""

    allowed_hosts: tuple[str, ...] = ()
    denied_hosts: tuple[str, ...] = ()
    allowed_logins: tuple[str, ...] = ()
    denied_logins: tuple[str, ...] = ()
    listed: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()  # changes are refused; it grants no reading
    gap: str | None = None  # why some of the user's rules are missing from these

    def with_denials_of(self, other: "Rules") -> "Rules":
        lists = ("denied_hosts", "denied_logins", "hide", "deny", "read_only")
        return replace(self, **{name: tuple({*getattr(self, name), *getattr(other, name)}) for name in lists})


class Policy(Struct, frozen=True):
    boundaries: Boundaries
    grants: tuple[Grant, ...] = ()

    def ruling(
        self,
        kind: AccessKind,
        target: str,
        *,
        directory: bool = False,
        covered_by: str | None = None,
        with_once: bool = False,
    ) -> Ruling | None:
        """None means: ask. To read a `directory` is to list or enter it.

        An allowance for `covered_by` counts if `target` has no rule of its own.
        """
        ruling = self.prohibition(kind, target) or self._by_grants(kind, target, directory, with_once)
        if ruling or not covered_by:
            return ruling
        inherited = self.ruling(kind, covered_by, with_once=with_once)
        return inherited if inherited and inherited.allowed else None

    def allows(self, kind: AccessKind, target: str, *, directory: bool = False) -> bool:
        """Without asking."""
        ruling = self.ruling(kind, target, directory=directory)
        return bool(ruling and ruling.allowed)

    def by_name(self, target: str) -> "Policy":
        """Without the allowances for anything else, such as a directory around it."""
        return replace(
            self, grants=tuple(each for each in self.grants if not each.allowed or each.target == target)
        )

    def prohibition(self, kind: AccessKind, target: str) -> Ruling | None:
        """Why no answer in the inbox could allow this."""
        if kind.is_file and self.boundaries.is_hidden(target):
            return Ruling(Verdict.DENIED, f"{target} is hidden from every agent")
        if kind is AccessKind.WRITE and self.boundaries.is_read_only(target):
            return Ruling(Verdict.DENIED, f"{target} is never writable from a sandbox")
        for grant in self.grants:
            if is_configured_denial(grant) and self.covers(grant, kind, target):
                return ruling_of(grant)
        return None

    def covers(self, grant: Grant, kind: AccessKind, target: str, *, directory: bool = False) -> bool:
        if AccessKind.CREDENTIAL in (kind, grant.kind):
            return kind is grant.kind and login_matches(grant.target, target, denying=not grant.allowed)
        if AccessKind.NETWORK in (kind, grant.kind):
            return kind is grant.kind and host_matches(grant.target, target, denying=not grant.allowed)
        if not grant.allowed:
            applies = kind is AccessKind.WRITE or grant.kind is AccessKind.READ
            return applies and self.boundaries.lies_in(target, grant.target)
        if not within(target, grant.target):
            return False
        if kind is AccessKind.WRITE and grant.kind is not AccessKind.WRITE:
            return False
        if not directory and grant.listing:
            return False
        if not directory and target != grant.target and named_like_credentials(target.rpartition("/")[2]):
            return False
        sensitive = self.boundaries.sensitive_root(kind, target)
        return not sensitive or self.boundaries.lies_in(grant.target, sensitive)

    def takes_back(self, before: "Policy", kind: AccessKind, path: str) -> bool:
        """Whether a file that was opened under the policy `before` has to be cut off."""
        return bool(self.prohibition(kind, path)) or (
            before._opens(kind, path) and not self._opens(kind, path)
        )

    def _opens(self, kind: AccessKind, path: str) -> bool:
        """To any process at all."""
        if ruling := self.ruling(kind, path):
            return ruling.allowed
        return any(grant.allowed and self.covers(grant, kind, path) for grant in self.grants)

    def is_pinned(self, path: str) -> bool:
        """Whether moving or replacing `path` would carry something out from under its rule."""
        denied = (grant.target for grant in self.grants if not grant.allowed and grant.kind.is_file)
        return any(
            len(other) != len(path) and self.boundaries.lies_in(other, path)
            for other in (*self.boundaries.named_paths(), *denied)
        )

    def _by_grants(self, kind: AccessKind, target: str, directory: bool, with_once: bool) -> Ruling | None:
        """Among hosts a denial wins. Among paths the narrowest answer does, and a denial breaks a tie."""
        matching = [
            grant
            for grant in self.grants
            if self.covers(grant, kind, target, directory=directory)
            and (with_once or grant.scope is not Scope.ONCE)
        ]
        deciding = max(
            matching,
            key=lambda grant: (len(grant.target) if kind.is_file else 0, not grant.allowed),
            default=None,
        )
        return ruling_of(deciding) if deciding else None
