"""An agent's share of its project's set-up card: showing it in the inbox, and taking up the answer.

The card holds nothing up. The agent starts with the defaults, and the answer reaches it when it comes.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import AgentRecord, NoticeCode
from agentdeck.api.card import Effect, Entry, EntryKind, is_due, unanswered
from agentdeck.api.errors import UserError
from agentdeck.api.protocol.control import Remarks
from agentdeck.api.requests import AccessKind, Request, Scope
from agentdeck.api.tasks import SANDBOX_ONLY
from agentdeck.api.trace import Event
from agentdeck.config.card_answers import is_trusted, read_answers
from agentdeck.runner.session import Session
from agentdeck.runner.work.late_install import LateInstall
from agentdeck.security.approvals import new_request_id
from agentdeck.store.agent_card import read_card, write_card
from agentdeck.store.agent_dir import AgentDir


class AgentCard:
    def __init__(self, directory: AgentDir, record: AgentRecord) -> None:
        self._directory, self._record = directory, record
        self._found: tuple[Entry, ...] = ()
        self._entries: tuple[Entry, ...] = ()
        self._at_start: tuple[Entry, ...] = ()  # each as it stood when the agent first had it
        self._installs: dict[str, LateInstall] = {}
        self._notices: list[str] = []
        self.request: Request | None = None
        self._take_new_entries()

    def _take_new_entries(self) -> None:
        """A repository that joins the task brings some."""
        known = {entry.key for entry in self._found}
        new = [entry for entry in read_card(self._directory) if entry.key not in known]
        self._found += tuple(new)
        self._read()
        self._at_start += self._entries[len(self._at_start) :]
        for entry in new:
            if entry.kind is EntryKind.RUN and not entry.answer:
                settle = partial(self._settle, entry)
                self._installs[entry.key] = LateInstall(self._record.name, entry.target, settle)

    @property
    def record(self) -> AgentRecord:
        """With the permission mode that the card has chosen, if the task left that to it."""
        for entry in self._at_start:
            if entry.kind is EntryKind.SKIP:
                return replace(self._record, permission_mode=SANDBOX_ONLY if entry.answer else None)
        return self._record

    async def take_answer(self, session: Session) -> Remarks:
        before = self._entries
        self._take_new_entries()
        session.enforcer.approvals.refresh()
        for old, entry in zip(before, self._entries, strict=False):
            if entry.answer and not old.answer and entry.kind in (EntryKind.READ, EntryKind.WRITE):
                with suppress(UserError):  # it no longer exists
                    await asyncio.to_thread(session.sandbox.expose, AccessKind.READ, entry.target)
        told, self._notices = self._notices, self._what_has_to_wait()
        for sentence in told:
            session.retract(sentence)
        for sentence in self._notices:
            session.notice(NoticeCode.SET_UP, sentence)
        remarks = [*self.install(session), *(each for each in self._notices if each not in told)]
        session.publish()
        return Remarks(tuple(remarks))

    def install(self, session: Session) -> list[str]:
        """Starts the install command, if that was accepted after the agent was made. Returns what to say."""
        accepted = [self._installs.get(entry.key) for entry in self._entries if entry.answer]
        return [remark for each in accepted if each and (remark := each.begin(session))]

    def on_event(self, event: Event) -> None:
        for install in list(self._installs.values()):
            install.on_event(event)

    def _settle(self, entry: Entry) -> None:
        del self._installs[entry.key]
        self._found = tuple(each.answered(True) if each.key == entry.key else each for each in self._found)
        write_card(self._directory, self._found)

    def _read(self) -> None:
        repo = Path(self._record.repo)
        answers = read_answers(repo) if self._found else {}

        def as_it_stands(entry: Entry) -> Entry:
            if is_trusted(entry, repo):
                return entry.answered(True)
            given = answers.get(entry.key)
            return replace(entry, answer=given.answer if given and given.version == entry.version else None)

        self._entries = tuple(map(as_it_stands, self._found))
        shown = unanswered(self._entries)
        if not is_due(shown):
            self.request = None
        elif not self.request or self.request.entries != shown:
            self.request = Request(
                id=new_request_id(),
                kind=AccessKind.SET_UP,
                target=self._record.repo,
                since=time.time(),
                uptime=time.monotonic(),
                suggested_scope=Scope.PROJECT,
                held=0,
                entries=shown,
            )

    def _what_has_to_wait(self) -> list[str]:
        name = self._record.name
        pairs = zip(self._at_start, self._entries, strict=True)
        changed = [entry for old, entry in pairs if bool(old.answer) != bool(entry.answer)]
        changed = [entry for entry in changed if not (entry.kind is EntryKind.RUN and entry.answer)]
        sentences = []
        if late := self._listed(changed, Effect.RESTART):
            how = f"`agentdeck stop {name}`, then `agentdeck resume {name}`"
            sentences.append(f"Your answer on {late} reaches {name} in full at its next start: {how}.")
        if never := self._listed(changed, Effect.NEXT_TASK):
            sentences.append(f"Your answer on {never} counts for new tasks, and not for {name}.")
        return sentences

    def _listed(self, entries: Sequence[Entry], effect: Effect) -> str:
        return ", ".join(entry.name_in(self._record.repo) for entry in entries if entry.effect is effect)
