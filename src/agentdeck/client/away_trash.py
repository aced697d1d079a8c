"""Another machine's trash, together with the copies of its agents' work that were saved here.

That machine keeps the whole agent, with its ignored files and its conversation. The copy here goes only when
nothing would be lost with it, or the user says so, whatever that machine says.
"""

import time
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.trash import Removed, Trash, Trashed, require_accepted
from agentdeck.client.host import Host, is_only_saved
from agentdeck.machine.away import trash
from agentdeck.machine.lookup import choose, choose_trashed
from agentdeck.machine.trash.places import expiry_of, trash_days
from agentdeck.store.stand_ins import StandIn, stand_ins


class AwayTrash(Host):
    def remove(self, agent: Agent) -> Removed:
        if not (stand_in := self.stand_in(agent)):
            return self.far.remove(agent)
        if is_only_saved(agent):
            if any(each.record.ticket == stand_in.ticket for each in self.far.list_agents().agents):
                raise UserError(f"{agent.label} can be reached again. Repeat the command.")
            has_work = bool(stand_in.ties().imported)
            trash.remove(stand_in)
            return Removed(has_work, False)
        self.far.stop(agent)
        if not stand_in.ties().removed:  # or else an earlier try has saved it
            exchange = self.exchange(agent, stand_in)
            try:
                exchange.sync()
                exchange.import_checkpoints()
            except UserError as error:
                error.args = (
                    f"{agent.label} was stopped, but not removed: its work is not saved here. {error}",
                )
                raise
        removed = self.far.remove(agent)
        trash.remove(stand_in)
        return removed._replace(trashed=True)

    def list_trashed(self) -> list[Agent]:
        theirs = self.far.list_trashed()
        return sorted([*theirs, *self._only_here(theirs)], key=lambda agent: agent.status.since)

    def _only_here(self, theirs: list[Agent]) -> list[Agent]:
        tickets = {agent.record.ticket for agent in theirs}
        return [
            self.as_saved(each, "only its work was kept")
            for each in stand_ins(self.name)
            if each.ties().removed and each.ticket not in tickets
        ]

    def tidy_trash(self, *, early: bool = False) -> Trash:
        deleted, kept, problems = self.far.tidy_trash(early=early)
        if [each for each in kept if not each.landed and self._tell_landed(each.agent)]:
            later, kept, problems = self.far.tidy_trash(early=early)
            deleted += later
        kept = list(map(self._as_known_here, kept))
        gone = {agent.record.ticket for agent in deleted}
        for agent in self._only_here([each.agent for each in kept]):
            stand_in = self._stand_in(agent)
            landed, losses = trash.assess(stand_in)
            expires = None if losses else expiry_of(agent, trash_days(agent.record.repo))
            if not losses and (early or stand_in.ticket in gone or (expires and expires <= time.time())):
                trash.delete(stand_in)
                deleted += [] if stand_in.ticket in gone else [agent]
            else:
                deleted = [each for each in deleted if each.record.ticket != stand_in.ticket]
                kept.append(Trashed(agent, 0, landed, losses, expires))
        return Trash(deleted, kept, problems)

    def _tell_landed(self, agent: Agent) -> bool:
        """Sends its base if that has gained the work since its removal, as through a pull request."""
        stand_in = self.stand_in(agent)
        with suppress(UserError):
            if stand_in and stand_in.ties().removed and trash.assess(stand_in)[0]:
                return self.exchange(agent, stand_in).send_base()
        return False

    def _as_known_here(self, entry: Trashed) -> Trashed:
        stand_in = self.stand_in(entry.agent)
        if not (stand_in and stand_in.ties().removed):
            return entry
        landed, losses = trash.assess(stand_in)
        losses = list(dict.fromkeys((*losses, *entry.losses)))
        return entry._replace(landed=landed, losses=losses, expires=None if losses else entry.expires)

    def find_trashed(self, reference: str, directory: Path, older: int = 0) -> Agent:
        found = choose_trashed(reference, self.list_trashed(), directory, older)
        return found or self.far.find_trashed(reference, Path("/"), older)

    def restore(self, reference: str, directory: Path, older: int = 0) -> Agent:
        """An agent that is back there already may have been cut off before its branch came back here."""
        listed = choose(reference, self.far.list_agents().agents, directory)
        if listed and (stand_in := self.stand_in(listed)) and stand_in.ties().removed:
            trash.restore(stand_in)
            return listed
        return self.restore_trashed(self.find_trashed(reference, directory, older))

    def restore_trashed(self, agent: Agent) -> Agent:
        if not (stand_in := self.stand_in(agent)):
            return self.far.restore_trashed(agent)
        trash.restore(stand_in)
        if is_only_saved(agent):
            return self.as_saved(stand_in, "only its work was kept")
        try:
            restored = self.far.restore_trashed(agent)
        except UserError:
            trash.remove(stand_in)
            raise
        with suppress(UserError):
            self.exchange(restored, stand_in).sync()
        return restored

    def delete_trashed(self, agent: Agent, accepted: list[str] | None) -> list[str]:
        if not (stand_in := self.stand_in(agent)):
            return self.far.delete_trashed(agent, accepted)
        self._tell_landed(agent)
        lost = [] if is_only_saved(agent) else self.far.delete_trashed(agent, accepted)
        trash.remove(stand_in)  # if it was removed there, and not from here
        if not stand_in.directory.path.exists():
            return lost
        losses = trash.assess(stand_in)[1]
        require_accepted(agent, losses, accepted)
        trash.delete(stand_in)
        return list(dict.fromkeys((*losses, *lost)))

    def _stand_in(self, agent: Agent) -> StandIn:
        stand_in = self.stand_in(agent)
        assert stand_in
        return stand_in
