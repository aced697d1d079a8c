"""The standing answers for one agent: the configuration's, its profile's, and the user's own."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Grant, Ruling, Scope
from agentdeck.config.load import answers_path, config_path
from agentdeck.config.schema import Config, SandboxConfig
from agentdeck.security.policy.boundaries import Boundaries, within, within_any
from agentdeck.security.policy.rules import Policy, is_configured_denial, lies_under, ruling_of
from agentdeck.security.sandbox.known_paths import spellings
from agentdeck.security.sandbox.linux.processes import Asker


def configured_grants(config: SandboxConfig, boundaries: Boundaries, workdir: Path) -> list[Grant]:
    files = config.files

    def resolved(paths: Iterable[str]) -> Iterable[str]:
        """An agent may have put a symlink in a granted path's place, to have its destination granted."""
        for path in paths:
            real = os.path.realpath(path)
            swappable = any(within(path, place) and path != place for place in (str(workdir), *files.write))
            to_credentials = within_any(real, boundaries.credentials) and not within_any(
                path, boundaries.credentials
            )
            if real == path or not (swappable or to_credentials):
                yield real

    lists: list[tuple[AccessKind, bool, Iterable[str]]] = [
        (AccessKind.NETWORK, True, config.network.allow),
        (AccessKind.NETWORK, False, config.network.deny),
        (AccessKind.READ, True, resolved(files.read)),
        (AccessKind.READ, False, spellings(files.deny)),
        (AccessKind.WRITE, True, resolved(files.write)),
        (AccessKind.WRITE, False, spellings(files.read_only)),
    ]
    return [
        Grant(kind, target, allowed, Scope.ALWAYS) for kind, allowed, targets in lists for target in targets
    ]


class GrantStore:
    """`policy` and `ruling` may be used from any thread."""

    def __init__(
        self,
        config: Config,
        reload: Callable[[], Config],
        *,
        boundaries: Boundaries,
        repo: Path,
        workdir: Path,
        model_hosts: Sequence[str],
    ) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._reload = reload
        self._repo = repo
        self._workdir = workdir
        self._boundaries = boundaries
        self._config_files = (config_path(), answers_path(repo))
        self._config_stamp = self._stamp()
        self._configured = configured_grants(config.sandbox, boundaries, workdir)
        self._from_profile = [Grant(AccessKind.NETWORK, host, True, Scope.ALWAYS) for host in model_hosts]
        self._answered: list[Grant] = []
        self._revoked: set[Grant] = set()
        # Who keeps each `once` answer alive. Nobody: its caller gave up, and the next one may use it.
        self._once: dict[Grant, list[Asker]] = {}
        self._rebuild()

    @property
    def has_once(self) -> bool:
        return any(self._once.values())

    @property
    def revoked(self) -> tuple[Grant, ...]:
        return tuple(self._revoked)

    def restore(self, grants: Iterable[Grant], revoked: Iterable[Grant]) -> None:
        """Takes up the answers of an earlier run. Wider ones come from the configuration."""
        self._answered = [grant for grant in grants if grant.scope is Scope.AGENT]
        self._revoked = set(revoked)
        self._rebuild()

    def ruling(self, kind: AccessKind, target: str) -> Ruling | None:
        policy = self.policy
        if lapsed := self._lapsed():  # `refresh` may not have come round yet
            policy = Policy(policy.boundaries, tuple(grant for grant in policy.grants if grant not in lapsed))
        return policy.ruling(kind, target)

    def claim_once(self, kind: AccessKind, target: str, asker: Callable[[], Asker | None]) -> None:
        for grant, askers in list(self._once.items()):
            if not askers and self.policy.covers(grant, kind, target):
                if found := asker():
                    askers.append(found)
                else:
                    del self._once[grant]
                    self._rebuild()

    def add(self, grant: Grant, askers: Sequence[Asker] = ()) -> None:
        """A new answer replaces the user's earlier, contrary ones for that target and its parts."""
        if grant.scope in (Scope.PROJECT, Scope.ALWAYS):
            from agentdeck.config.edit import remember_answer  # tomlkit is slow to import

            remember_answer(
                grant.kind, grant.target, grant.allowed, self._repo if grant.scope is Scope.PROJECT else None
            )
        if grant.scope is Scope.ONCE:
            self._once.setdefault(grant, []).extend(asker for asker in askers if asker.alive)
        else:
            self._answered = [old for old in self._answered if not _overrules(grant, old)] + [grant]
        self._rebuild()

    def remove(self, kind: AccessKind, target: str) -> list[Grant]:
        """Takes back the answers for a target and its parts. Whoever may not read may not write."""
        kinds = (AccessKind.READ, AccessKind.WRITE) if kind is AccessKind.READ else (kind,)
        named = [
            grant for grant in self.policy.grants if grant.kind in kinds and lies_under(grant, kind, target)
        ]
        removed = [grant for grant in named if not is_configured_denial(grant) or grant in self._answered]
        rest = Policy(self._boundaries, tuple(grant for grant in self.policy.grants if grant not in removed))
        if (wider := rest.ruling(kind, target)) and wider.allowed:
            raise UserError(f"A wider grant covers {target}: {wider.reason}. Revoke that one.")
        if not removed:
            reason = (
                f"{ruling_of(named[0]).reason}; edit that to change it" if named else "it has no such grant"
            )
            raise UserError(f"Nothing to revoke for {target}: {reason}.")
        self._answered = [grant for grant in self._answered if grant not in removed]
        self._once = {grant: askers for grant, askers in self._once.items() if grant not in removed}
        self._revoked.update(Grant(grant.kind, grant.target, True, Scope.ALWAYS) for grant in removed)
        self._rebuild()
        return removed

    def refresh(self) -> None:
        """Drops lapsed answers, and takes up what was written to the configuration meanwhile."""
        lapsed, stamp = self._lapsed(), self._stamp()
        if not lapsed and stamp == self._config_stamp:
            return
        self._once = {grant: askers for grant, askers in self._once.items() if grant not in lapsed}
        if stamp != self._config_stamp:
            self._config_stamp = stamp
            with suppress(UserError):  # a broken edit leaves the last good rules in force
                self._configured = configured_grants(self._reload().sandbox, self._boundaries, self._workdir)
                self._answered = [
                    grant
                    for grant in self._answered  # a stored answer ends with its line in the file
                    if grant.scope is Scope.AGENT or replace(grant, scope=Scope.ALWAYS) in self._configured
                ]
        self._rebuild()

    def _lapsed(self) -> list[Grant]:
        once = list(self._once.items())
        return [grant for grant, askers in once if askers and not any(asker.alive for asker in askers)]

    def _stamp(self) -> list[tuple[int, int]]:
        found = []
        for path in self._config_files:
            with suppress(OSError):
                status = path.stat()
                found.append((status.st_ino, status.st_ctime_ns))
        return found

    def _rebuild(self) -> None:
        answered = {(grant.kind, grant.target, grant.allowed) for grant in self._answered}
        given = [
            grant
            for grant in (*self._from_profile, *self._configured)
            if grant not in self._revoked and (grant.kind, grant.target, grant.allowed) not in answered
        ]
        self.policy = Policy(self._boundaries, tuple(dict.fromkeys((*given, *self._answered, *self._once))))
        self.on_change()


def _overrules(new: Grant, old: Grant) -> bool:
    if old.allowed == new.allowed:
        return (old.kind, old.target) == (new.kind, new.target)
    allowed, denied = (new, old) if new.allowed else (old, new)
    compatible = allowed.kind is AccessKind.READ and denied.kind is AccessKind.WRITE
    return lies_under(old, new.kind, new.target) and not compatible
