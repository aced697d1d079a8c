"""Another machine, with the agents that were started there from this machine's repositories.

Whatever is about such an agent's work is done here, on its stand-in: see `machine/away`. All other calls go
on to that machine, and so do all calls about an agent that someone has started there.
"""

from __future__ import annotations

import sys
import time
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import ErrorCode, UserError
from agentdeck.api.text import format_duration
from agentdeck.client import key_answers
from agentdeck.client.host import Host, require_there
from agentdeck.store.stand_ins import StandIn, stand_ins

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from agentdeck.api.agent import AgentRecord
    from agentdeck.api.evidence import Check, Evidence
    from agentdeck.api.machine import Machine, Progress
    from agentdeck.api.review import Checkpoint, Review, Reviewed, Terms
    from agentdeck.api.tasks import NewAgent, Preview
    from agentdeck.client.away_trash import AwayTrash

_DONE_HERE = (
    *("patch", "check_warning", "ways_to_land", "show_feedback"),
    *("notes", "mark_viewed", "replace_comment"),
)
_MAKES_A_MESSAGE = ("send_comments", "send_feedback")
_ABOUT_THE_TRASH = (
    *("remove", "list_trashed", "tidy_trash", "find_trashed"),
    *("restore", "restore_trashed", "delete_trashed"),
)
_OUT_OF_REACH = (ErrorCode.UNREACHABLE, ErrorCode.NOT_INSTALLED, ErrorCode.NOT_RUNNING)


class Away(Host):
    def __init__(
        self, name: str, far: Machine, await_link: Callable[[Progress], None] = lambda _: None
    ) -> None:
        super().__init__(name, far)
        self._await_link = await_link

    @cached_property
    def _here(self) -> Machine:
        from agentdeck.machine.local import LocalMachine

        return LocalMachine()

    @cached_property
    def _trash(self) -> AwayTrash:
        from agentdeck.client.away_trash import AwayTrash

        return AwayTrash(self.name, self.far)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        there: Callable[..., Any] = getattr(self._trash if method in _ABOUT_THE_TRASH else self.far, method)

        def passed_on(*arguments: object, **options: object) -> Any:
            if arguments and isinstance(arguments[0], Agent) and method not in _ABOUT_THE_TRASH:
                require_there(arguments[0])
            return there(*arguments, **options)

        if method not in (*_DONE_HERE, *_MAKES_A_MESSAGE):
            return passed_on

        def call(agent: Agent, *arguments: object, **options: object) -> Any:
            if not (stand_in := self.stand_in(agent)):
                return there(agent, *arguments, **options)
            result = getattr(self._here, method)(stand_in.directory.read(), *arguments, **options)
            if method in _MAKES_A_MESSAGE:
                self._deliver(agent, stand_in)
            return result

        return call

    # Finding and starting.

    def find_agent(self, reference: str, directory: Path, *, salvage: bool = False) -> Agent:
        """The current repository is one of this machine, so the choice is made here."""
        from agentdeck.machine.lookup import choose

        def kept_here(error: UserError) -> Agent:
            why = str(error) if error.code in _OUT_OF_REACH else f"{self.name} no longer has this agent."
            saved = [self.as_saved(each, why) for each in stand_ins(self.name) if not each.ties().removed]
            if error.code is not ErrorCode.DAMAGED and (found := choose(reference, saved, directory)):
                return found
            raise error

        try:
            listed = self.far.list_agents().agents
        except UserError as error:
            return kept_here(error)
        if found := choose(reference, listed, directory):
            return found
        try:
            return self.far.find_agent(reference, Path("/"), salvage=salvage)
        except UserError as error:
            return kept_here(error)

    def preview(self, request: NewAgent) -> Preview:
        from agentdeck.machine.away.start import preview

        return preview(_answered(request))

    def create(self, requests: list[NewAgent], progress: Progress) -> Iterator[Agent]:
        from agentdeck.machine.away import start
        from agentdeck.machine.branches import check_branches

        check_branches(requests)
        plans = [start.plan_start(_answered(request)) for request in requests]
        self._await_link(progress)
        for request, plan in zip(requests, plans, strict=True):
            start.clear_the_way(self.far, plan)
            key_answers.remember_answer(request, plan.record.agent)
        for warning in dict.fromkeys(warning for plan in plans for warning in plan.warnings):
            progress(warning)
        if stays := dict.fromkeys(phrase for plan in plans for phrase in plan.stays):
            progress(f"Not sent to {self.name}: {'; '.join(stays)}.")
        for plan in plans:
            yield start.start(self.far, plan, progress)

    def version_warning(self, record: AgentRecord) -> str | None:
        """It is asked after a start, which must not then look failed."""
        with _unless_out_of_reach():
            return self.far.version_warning(record)
        return f"{self.name} did not say whether its version of {record.program} is safe."

    def add_repository(self, agent: Agent, directory: Path, progress: Progress) -> AgentRecord:
        if self.stand_in(agent):
            raise UserError(
                f"{agent.label} can have only one repository, since the work in another would not come back."
            )
        return self.far.add_repository(agent, directory, progress)

    def stop(self, agent: Agent) -> None:
        """Its work comes here too, so it can be reviewed while its machine is off."""
        require_there(agent)
        self.far.stop(agent)
        if stand_in := self.stand_in(agent):
            with suppress(UserError):  # a review says why
                self.exchange(agent, stand_in).sync()

    def resume(self, agent: Agent) -> Agent:
        require_there(agent)
        if stand_in := self.stand_in(agent):
            with suppress(UserError):  # it should see its base as it is now
                self.exchange(agent, stand_in).sync()
        return self.far.resume(agent)

    # Its work.

    def synced(self, agent: Agent, stand_in: StandIn) -> tuple[Agent, str | None]:
        """The stand-in as an agent of this machine, and what to say if its work may be out of date."""
        remark = None
        try:
            self.exchange(agent, stand_in).sync()
        except UserError as error:
            imported = stand_in.ties().imported
            if error.code not in _OUT_OF_REACH or not imported:
                raise
            remark = f"{error} This is its work as it was {format_duration(time.time() - imported)} ago."
        return stand_in.directory.read(), remark

    def review(self, agent: Agent, **options: Any) -> Review:
        if not (stand_in := self.stand_in(agent)):
            return self.far.review(agent, **options)
        own, remark = self.synced(agent, stand_in)
        return _remarked(self._here.review(own, **options), remark)

    def show_review(self, agent: Agent, **options: Any) -> Reviewed:
        if not (stand_in := self.stand_in(agent)):
            return self.far.show_review(agent, **options)
        own, remark = self.synced(agent, stand_in)
        options["fresh"] = True  # no runner has looked at the stand-in
        shown = self._here.show_review(own, **options)
        return shown._replace(review=_remarked(shown.review, remark))

    def checkpoints(self, agent: Agent) -> list[Checkpoint]:
        if not (stand_in := self.stand_in(agent)):
            return self.far.checkpoints(agent)
        self.exchange(agent, stand_in).import_checkpoints()
        return self._here.checkpoints(stand_in.directory.read())

    def review_checkpoint(self, agent: Agent, number: int) -> Review:
        if not (stand_in := self.stand_in(agent)):
            return self.far.review_checkpoint(agent, number)
        self.exchange(agent, stand_in).import_checkpoints()
        return self._here.review_checkpoint(stand_in.directory.read(), number)

    def evidence(self, agent: Agent, review: Review) -> Evidence:
        from agentdeck.api.evidence import Evidence
        from agentdeck.machine.away.exchange import with_check

        if not (stand_in := self.stand_in(agent)):
            return self.far.evidence(agent, review)
        observed = Evidence()
        with _unless_out_of_reach():  # which the review has said
            observed = self.exchange(agent, stand_in).observed(review)
        return with_check(observed, stand_in, review)

    def memory_additions(self, agent: Agent) -> tuple[str, ...]:
        """It is asked in passing, as after a landing, which must not then look failed."""
        with _unless_out_of_reach():
            require_there(agent)
            return self.far.memory_additions(agent)
        return ()

    def run_check(self, agent: Agent, review: Review, progress: Progress) -> Check:
        if not (stand_in := self.stand_in(agent)):
            return self.far.run_check(agent, review, progress)
        return self.exchange(agent, stand_in).run_check(review, progress)

    def land(self, agent: Agent, terms: Terms, *, seen: Review | None = None, **way: bool) -> list[str]:
        """The landing itself needs no link, so none that is cut can leave it half done."""
        from agentdeck.machine.away.hooks import with_dependencies
        from agentdeck.machine.review.work import last_review

        if not (stand_in := self.stand_in(agent)):
            return self.far.land(agent, terms, seen=seen, **way)
        own, remark = self.synced(agent, stand_in)
        if remark and not (seen or last_review(own)):
            raise UserError(
                f"Nothing was changed. {remark} To land that, see it first with `agentdeck diff`."
            )
        with with_dependencies(stand_in) if terms.verify and sys.platform == "linux" else nullcontext():
            said = self._here.land(own, terms, seen=seen, **way)
        if not remark:
            with suppress(UserError):  # the next review tells it
                self.exchange(agent, stand_in).sync()
                self._here.update_ended([own])
        return [*said, remark] if remark else said

    def ask_to_rebase(self, agent: Agent, review: Review) -> None:
        if not (stand_in := self.stand_in(agent)):
            return self.far.ask_to_rebase(agent, review)
        self.exchange(agent, stand_in).send_target(review)
        self._here.ask_to_rebase(stand_in.directory.read(), review)
        return self._deliver(agent, stand_in)

    def queue_message(self, agent: Agent, text: str, *, own_words: bool = False) -> bool:
        from agentdeck.client.unconfirmed import queue_once

        require_there(agent)
        return queue_once(
            agent, text, lambda its: self.far.queue_message(agent, text, own_words=own_words, message_id=its)
        )

    def take_back_messages(self, agent: Agent) -> str:
        texts = [self.far.take_back_messages(agent)]
        if stand_in := self.stand_in(agent):
            texts.append(self._here.take_back_messages(stand_in.directory.read()))
        return "\n\n".join(dict.fromkeys(filter(None, texts)))  # one that was cut off is in both places

    def update_ended(self, agents: list[Agent]) -> None:
        self._update("update_ended", agents)

    def update_pull_requests(self, agents: list[Agent]) -> None:
        self._update("update_pull_requests", agents)

    def _update(self, method: str, agents: list[Agent]) -> None:
        found = [(agent, self.stand_in(agent)) for agent in agents]
        getattr(self._here, method)([each.directory.read() for _, each in found if each])
        if others := [agent for agent, each in found if not each]:
            getattr(self.far, method)(others)

    def _deliver(self, agent: Agent, stand_in: StandIn) -> None:
        try:
            self.exchange(agent, stand_in).deliver_messages()
        except UserError as error:
            error.args = (f"{error} The message is kept, and goes at your next review of {agent.label}.",)
            raise


def _answered(request: NewAgent) -> NewAgent:
    from agentdeck.config.load import load_config
    from agentdeck.machine.lookup import project_of

    return key_answers.with_answer(
        request, request.agent or load_config(project_of(request.directory)).default_agent
    )


def _remarked(review: Review, remark: str | None) -> Review:
    return replace(review, problem=" ".join(filter(None, (remark, review.problem))) or None)


@contextmanager
def _unless_out_of_reach() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if error.code not in _OUT_OF_REACH:
            raise
