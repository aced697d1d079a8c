"""The standing answers for one agent: its profile's, the configuration's, and the user's own.

An answer given `once` lasts for as long as a process that asked for it lives. Those processes are its
holders. If all of them had ended before the user answered, it has no holder yet, and the next process
that uses it becomes one.
"""

import shlex
from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.api.text import shorten
from agentdeck.security.policy.boundaries import Boundaries
from agentdeck.security.policy.rules import Policy, is_configured_denial, lies_under, ruling_of

_MAX_COMMAND_LENGTH = 500


class Asker(Struct, frozen=True):
    """The process behind a request."""

    pid: int
    started: int | None  # tells it from a later process with the same pid
    chain: tuple[str, ...] = ()  # the programs that led to it, outermost first
    argv: tuple[str, ...] = ()
    event: int | None = None  # its entry in the trace
    may_ask: bool = True

    @property
    def command(self) -> str | None:
        return shorten(shlex.join(self.argv), _MAX_COMMAND_LENGTH) or None


class GrantStore:
    """`policy`, `holders` and `policy_without` may be used from any thread.

    `policy` is a value, and is replaced whenever an answer comes or goes.
    """

    def __init__(
        self,
        boundaries: Boundaries,
        configured: Iterable[Grant] = (),
        *,
        from_profile: Iterable[Grant] = (),
        earlier: Iterable[Grant] = (),
        revoked: Iterable[Grant] = (),
    ) -> None:
        """`earlier` and `revoked` are those of the agent's last run."""
        self._boundaries = boundaries
        self._configured = list(configured)
        self._from_profile = list(from_profile)
        # The wider ones among the earlier answers are in the configuration, if they still hold.
        self._answered = [grant for grant in earlier if grant.scope is Scope.AGENT]
        self._revoked = set(revoked)
        self._once: dict[Grant, frozenset[Asker]] = {}  # with the holders of each
        self._rebuild()

    @property
    def revoked(self) -> tuple[Grant, ...]:
        return tuple(self._revoked)

    @property
    def holders(self) -> set[Asker]:
        return {asker for holders in list(self._once.values()) for asker in holders}

    def policy_without(self, ended: Collection[Asker]) -> Policy:
        """What `policy` will be once these processes have been dropped."""
        policy, lapsed = self.policy, self._held_only_by(ended)
        if not lapsed:
            return policy
        return Policy(self._boundaries, tuple(grant for grant in policy.grants if grant not in lapsed))

    def unclaimed(self, kind: AccessKind, target: str) -> list[Grant]:
        """The `once` answers for `target` that have no holder yet."""
        return [
            grant
            for grant, holders in self._once.items()
            if not holders and self.policy.covers(grant, kind, target)
        ]

    def claim(self, kind: AccessKind, target: str, asker: Asker | None) -> None:
        """An answer that nobody is known to hold is used up by this one operation."""
        for grant in self.unclaimed(kind, target):
            if asker:
                self._once[grant] = frozenset({asker})
            else:
                del self._once[grant]
                self._rebuild()

    def drop_holders(self, ended: Collection[Asker]) -> None:
        lapsed = self._held_only_by(ended)
        self._once = {
            grant: holders.difference(ended) for grant, holders in self._once.items() if grant not in lapsed
        }
        if lapsed:
            self._rebuild()

    def add(self, grant: Grant, holders: Iterable[Asker] = ()) -> None:
        """A new answer replaces the user's earlier, contrary ones for that target and its parts."""
        if grant.scope is Scope.ONCE:
            self._once[grant] = self._once.get(grant, frozenset()).union(holders)
        else:
            self._answered = [old for old in self._answered if not _overrules(grant, old)] + [grant]
        self._rebuild()

    def revoke(self, kind: AccessKind, target: str) -> None:
        """Takes back the answers for a target and its parts. Whoever may not read may not write."""
        kinds = (AccessKind.READ, AccessKind.WRITE) if kind is AccessKind.READ else (kind,)
        named = [
            grant for grant in self.policy.grants if grant.kind in kinds and lies_under(grant, kind, target)
        ]
        removed = [grant for grant in named if not is_configured_denial(grant) or grant in self._answered]
        rest = Policy(self._boundaries, tuple(grant for grant in self.policy.grants if grant not in removed))
        wider = rest.ruling(kind, target)
        if wider and wider.allowed:
            raise UserError(f"A wider grant covers {target}: {wider.reason}. Revoke that one.")
        if not removed:
            reason = (
                f"{ruling_of(named[0]).reason}; edit that to change it" if named else "it has no such grant"
            )
            raise UserError(f"Nothing to revoke for {target}: {reason}.")
        self._answered = [grant for grant in self._answered if grant not in removed]
        self._once = {grant: holders for grant, holders in self._once.items() if grant not in removed}
        self._revoked.update(Grant(grant.kind, grant.target, True, Scope.ALWAYS) for grant in removed)
        self._rebuild()

    def reconfigure(self, configured: Iterable[Grant]) -> None:
        self._configured = list(configured)
        self._answered = [
            grant
            for grant in self._answered  # a stored answer ends with its line in the file
            if grant.scope is Scope.AGENT or replace(grant, scope=Scope.ALWAYS) in self._configured
        ]
        self._rebuild()

    def _held_only_by(self, ended: Collection[Asker]) -> list[Grant]:
        once = list(self._once.items())
        return [grant for grant, holders in once if holders and holders.issubset(ended)]

    def _rebuild(self) -> None:
        # An answer stands in for the same rule of the configuration's, unless that would weaken a denial.
        answered = {
            (grant.kind, grant.target, grant.allowed)
            for grant in self._answered
            if grant.allowed or is_configured_denial(grant)
        }
        given = [
            grant
            for grant in (*self._from_profile, *self._configured)
            if grant not in self._revoked and (grant.kind, grant.target, grant.allowed) not in answered
        ]
        self.policy = Policy(self._boundaries, tuple(dict.fromkeys((*given, *self._answered, *self._once))))


def _overrules(new: Grant, old: Grant) -> bool:
    if old.allowed == new.allowed:
        return (old.kind, old.target) == (new.kind, new.target)
    allowed, denied = (new, old) if new.allowed else (old, new)
    compatible = allowed.kind is AccessKind.READ and denied.kind is AccessKind.WRITE
    return lies_under(old, new.kind, new.target) and not compatible
