"""The standing answers for one agent: its profile's, the configuration's, and the user's own.

An answer given `once` lasts for as long as a process that asked for it lives. Those processes are its
holders. If all of them had ended before the user answered, it has no holder yet, and the next process
that uses it becomes one. It serves only its holders, and for a file only as far as `once.py` says.
"""

import shlex
from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Grant, Ruling, Scope
from agentdeck.api.text import shorten
from agentdeck.security.policy.boundaries import Boundaries
from agentdeck.security.policy.once import Need, Once
from agentdeck.security.policy.rules import Policy, is_configured_denial, lies_under, ruling_of

_MAX_COMMAND_LENGTH = 500
_MAX_ONCE = 200  # beyond this, a draft is asked about like any file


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

    def is_among(self, askers: Iterable["Asker"]) -> bool:
        """A process stays the same when it runs another program."""
        return any((self.pid, self.started) == (other.pid, other.started) for other in askers)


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
        self._once: dict[Once, frozenset[Asker]] = {}  # with the holders of each
        self._rebuild()

    @property
    def revoked(self) -> tuple[Grant, ...]:
        return tuple(self._revoked)

    @property
    def holders(self) -> set[Asker]:
        return {asker for holders in list(self._once.values()) for asker in holders}

    def policy_without(self, ended: Collection[Asker]) -> Policy:
        """What `policy` will be once these processes have been dropped."""
        policy, lapsed = self.policy, {once.grant for once in self._held_only_by(ended)}
        if not lapsed:
            return policy
        return Policy(policy.boundaries, tuple(grant for grant in policy.grants if grant not in lapsed))

    def ruling_once(self, need: Need, asker: Asker | None, *, by_name: bool = False) -> Ruling | None:
        """By the `once` answers that are this process's, or may become so."""
        found = self._once_for(need, asker)
        if found and by_name and found.grant.allowed and found.grant.target != need.target:
            return None
        return ruling_of(found.grant) if found else None

    def is_unclaimed(self, need: Need) -> bool:
        """Whether a `once` answer for it has no holder yet."""
        return self._once_for(need, None) is not None

    def claim(self, need: Need, asker: Asker | None) -> None:
        """Notes a use of a `once` answer. One that nobody is known to hold is used up by it."""
        once = self._once_for(need, asker)
        if not once:
            return
        if not asker:
            del self._once[once]
        elif once.covers(need, self.policy):
            self._once[once] = self._once[once] or frozenset({asker})
            return
        else:
            holders = self._once.pop(once) or frozenset({asker})
            was_renamed = need.moved_from == once.grant.target
            self._hold(replace(once, new=False) if was_renamed else once, holders)
            self._hold(Once.to_write(need), [asker])
        self._rebuild()

    def _once_for(self, need: Need, asker: Asker | None) -> Once | None:
        own = [
            once for once, holders in self._once.items() if not holders or (asker and asker.is_among(holders))
        ]
        found = [once for once in own if once.covers(need, self.policy)]
        if not found and asker and len(self._once) < _MAX_ONCE:
            found = [once for once in own if once.leads_to(need, self.policy)]
        return min(found, key=lambda once: once.grant.allowed, default=None)

    def _hold(self, once: Once, holders: Iterable[Asker]) -> None:
        self._once[once] = self._once.get(once, frozenset()).union(holders)

    def drop_holders(self, ended: Collection[Asker]) -> None:
        lapsed = self._held_only_by(ended)
        self._once = {
            once: holders.difference(ended) for once, holders in self._once.items() if once not in lapsed
        }
        if lapsed:
            self._rebuild()

    def add(self, grant: Grant) -> None:
        """A new answer replaces the user's earlier, contrary ones for that target and its parts."""
        self._answered = [old for old in self._answered if not _overrules(grant, old)] + [grant]
        if grant.scope is not Scope.AGENT:  # at the next start it comes from the configuration
            self._revoked.discard(replace(grant, scope=Scope.ALWAYS))
        self._rebuild()

    def add_once(self, once: Once, holders: Iterable[Asker]) -> None:
        self._hold(once, holders)
        self._rebuild()

    def revoke(self, kind: AccessKind, target: str, *, by_name: bool = False) -> None:
        """Takes back the answers for a target and its parts. Whoever may not read may not write."""
        kinds = (AccessKind.READ, AccessKind.WRITE) if kind is AccessKind.READ else (kind,)
        named = [
            grant for grant in self.policy.grants if grant.kind in kinds and lies_under(grant, kind, target)
        ]
        removed = [grant for grant in named if not is_configured_denial(grant) or grant in self._answered]
        rest = Policy(self._boundaries, tuple(grant for grant in self.policy.grants if grant not in removed))
        wider = (rest.by_name(target) if by_name else rest).ruling(kind, target)
        if wider and wider.allowed:
            raise UserError(f"A wider grant covers {target}: {wider.reason}. Revoke that one.")
        if not removed:
            reason = (
                f"{ruling_of(named[0]).reason}; edit that to change it" if named else "it has no such grant"
            )
            raise UserError(f"Nothing to revoke for {target}: {reason}.")
        self._answered = [grant for grant in self._answered if grant not in removed]
        self._once = {once: holders for once, holders in self._once.items() if once.grant not in removed}
        self._revoked.update(replace(grant, allowed=True, scope=Scope.ALWAYS) for grant in removed)
        self._rebuild()

    def reconfigure(self, configured: Iterable[Grant], boundaries: Boundaries | None = None) -> None:
        self._boundaries = boundaries or self._boundaries
        self._configured = list(configured)
        self._answered = [
            grant
            for grant in self._answered  # a stored answer ends with its line in the file
            if grant.scope is Scope.AGENT or replace(grant, scope=Scope.ALWAYS) in self._configured
        ]
        self._rebuild()

    def _held_only_by(self, ended: Collection[Asker]) -> list[Once]:
        return [once for once, holders in self._once.copy().items() if holders and holders.issubset(ended)]

    def _rebuild(self) -> None:
        # An answer stands in for the same rule of the configuration's, unless that would weaken a denial.
        answered = {
            replace(grant, scope=Scope.ALWAYS)
            for grant in self._answered
            if grant.allowed or is_configured_denial(grant)
        }
        given = [
            grant
            for grant in (*self._from_profile, *self._configured)
            if grant not in self._revoked and replace(grant, scope=Scope.ALWAYS) not in answered
        ]
        once = (each.grant for each in self._once)
        self.policy = Policy(self._boundaries, tuple(dict.fromkeys((*given, *self._answered, *once))))


def _overrules(new: Grant, old: Grant) -> bool:
    if old.allowed == new.allowed:
        return (old.kind, old.target, old.listing) == (new.kind, new.target, new.listing)
    allowed, denied = (new, old) if new.allowed else (old, new)
    compatible = allowed.kind is AccessKind.READ and denied.kind is AccessKind.WRITE
    return lies_under(old, new.kind, new.target) and not compatible and not new.listing
