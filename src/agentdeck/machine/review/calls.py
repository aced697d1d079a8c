"""The methods of `LocalMachine` that are about an agent's work. Each imports what it needs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentdeck.store.agent_dir import AgentDir

if TYPE_CHECKING:
    from collections.abc import Iterator

    from agentdeck.api.agent import Agent
    from agentdeck.api.evidence import Check, Evidence
    from agentdeck.api.home import Learned
    from agentdeck.api.machine import Progress
    from agentdeck.api.pull_requests import Feedback, Remark, Ways
    from agentdeck.api.review import Checkpoint, Comment, Notes, Review, Reviewed, RolledBack, Terms
    from agentdeck.api.work import FileChange
    from agentdeck.git.review.reviewer import Reviewer

_PIECE_BYTES = 1 << 16


class Reviewing:
    def __init__(self) -> None:
        self._reviewers: dict[str, Reviewer] = {}  # that of each agent's last review

    def review(self, agent: Agent, *, into: str | None = None, committed_only: bool = False) -> Review:
        from agentdeck.machine.review.work import review_work

        return review_work(self._new_reviewer(agent), into=into, committed_only=committed_only)

    def show_review(
        self, agent: Agent, *, into: str | None = None, committed_only: bool = False, fresh: bool = True
    ) -> Reviewed:
        from agentdeck.machine.review.work import show_review

        reviewer = self._new_reviewer(agent, sync=fresh)
        return show_review(agent, reviewer, into=into, committed_only=committed_only, fresh=fresh)

    def review_checkpoint(self, agent: Agent, number: int) -> Review:
        from agentdeck.git.snapshots.checkpoints import review_checkpoint

        return review_checkpoint(self._new_reviewer(agent), number)

    def patch(self, agent: Agent, review: Review, change: FileChange | None = None) -> Iterator[bytes]:
        return _pieces_of_patch(self._last_reviewer(agent), review, change)

    def review_against(self, agent: Agent, other: Agent) -> Review:
        from agentdeck.git.review.against import review_against

        return review_against(self._new_reviewer(agent), self._new_reviewer(other))

    def patch_against(
        self, agent: Agent, other: Agent, review: Review, change: FileChange | None = None
    ) -> Iterator[bytes]:
        from agentdeck.git.review.against import joint_reviewer

        joint = joint_reviewer(self._last_reviewer(agent), self._last_reviewer(other))
        return _pieces_of_patch(joint, review, change)

    def evidence(self, agent: Agent, review: Review) -> Evidence:
        from agentdeck.machine.review.evidence import gather_evidence

        return gather_evidence(agent, self._last_reviewer(agent), review)

    def memory_additions(self, agent: Agent) -> tuple[str, ...]:
        from agentdeck.machine.review.memory import files_with_additions

        return files_with_additions(agent)

    def show_memory(self, agent: Agent) -> list[Learned]:
        from agentdeck.machine.review.memory import memory_of

        return memory_of(agent).show()

    def settle_memory(self, agent: Agent, *, keep: bool, seen: list[Learned] | None = None) -> list[Learned]:
        from agentdeck.machine.review.memory import settle

        return settle(agent, keep=keep, seen=seen)

    def run_check(
        self, agent: Agent, review: Review, progress: Progress, command: str | None = None
    ) -> Check:
        from agentdeck.machine import own_process
        from agentdeck.machine.review.check import run_check

        if not own_process.is_main_thread():
            check: Check = own_process.call("run_check", agent, review, progress, command)
            return check
        return run_check(agent, self._last_reviewer(agent), review, progress, command)

    def check_warning(self, agent: Agent, review: Review) -> str | None:
        from agentdeck.machine.review.check import check_warning

        return check_warning(agent, self._last_reviewer(agent), review)

    def land(
        self,
        agent: Agent,
        terms: Terms,
        *,
        push: bool = False,
        pull_request: bool = False,
        seen: Review | None = None,
    ) -> list[str]:
        from agentdeck.machine.review.landing import land

        return land(agent, terms, push=push, pull_request=pull_request, seen=seen)

    def ways_to_land(self, agent: Agent, review: Review, *, into: str | None = None) -> Ways:
        from agentdeck.machine.review.ways import ways_to_land

        return ways_to_land(agent, self._last_reviewer(agent), review, into)

    def update_pull_requests(self, agents: list[Agent]) -> None:
        from agentdeck.machine.review.pull_requests import update_in_background

        update_in_background(agents)

    def show_feedback(self, agent: Agent) -> Feedback:
        from agentdeck.machine.review.feedback import show_feedback

        return show_feedback(agent)

    def send_feedback(self, agent: Agent, seen: list[Remark] | None, skipped: list[int]) -> int:
        from agentdeck.machine.review.feedback import send_feedback

        return send_feedback(agent, seen, skipped)

    def checkpoints(self, agent: Agent) -> list[Checkpoint]:
        from agentdeck.git.snapshots.checkpoints import list_checkpoints
        from agentdeck.machine.review.work import open_workspace

        return list_checkpoints(open_workspace(agent))

    def roll_back(self, agent: Agent, number: int) -> RolledBack:
        from agentdeck.machine.review.work import roll_back

        return roll_back(agent, number)

    def update_ended(self, agents: list[Agent]) -> None:
        from agentdeck.machine.review.work import update_ended

        update_ended(agents)

    def _new_reviewer(self, agent: Agent, *, sync: bool = True) -> Reviewer:
        from agentdeck.machine.review.work import open_reviewer

        reviewer = self._reviewers[agent.key] = open_reviewer(agent, sync=sync)
        return reviewer

    def _last_reviewer(self, agent: Agent) -> Reviewer:
        return self._reviewers.get(agent.key) or self._new_reviewer(agent, sync=False)

    # The user's notes on its work.

    def notes(self, agent: Agent) -> Notes:
        from agentdeck.store.review_notes import read_notes

        return read_notes(AgentDir.for_key(agent.key))

    def mark_viewed(self, agent: Agent, path: str, version: str) -> Notes:
        from agentdeck.machine.review.notes import mark_viewed

        return mark_viewed(agent, path, version)

    def replace_comment(self, agent: Agent, old: Comment | None, new: Comment | None) -> Notes:
        from agentdeck.machine.review.notes import replace_comment

        return replace_comment(agent, old, new)

    def send_comments(self, agent: Agent) -> int:
        from agentdeck.machine.review.notes import send_comments

        return send_comments(agent)

    def ask_to_rebase(self, agent: Agent, review: Review) -> None:
        from agentdeck.machine.review.notes import ask_to_rebase

        ask_to_rebase(agent, review)

    def take_back_messages(self, agent: Agent) -> str:
        from agentdeck.machine.review.notes import take_back_messages

        return take_back_messages(agent)


def _pieces_of_patch(reviewer: Reviewer, review: Review, change: FileChange | None) -> Iterator[bytes]:
    from agentdeck.git.review.patches import open_patch

    with open_patch(reviewer, review, change) as patch:
        while piece := patch.read(_PIECE_BYTES):
            yield piece
