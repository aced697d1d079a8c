"""The methods of `LocalMachine` that only another machine calls. Each imports what it needs."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import socket
    from collections.abc import Iterator
    from pathlib import Path

    from agentdeck.api.agent import Agent
    from agentdeck.api.carrying import Answers, Kit, Place, WorkThere
    from agentdeck.api.machine import Progress


class Hosting:
    def reserve(self, place: Place, name: str, memory: int, progress: Progress) -> None:
        """Agents share this machine, so there is nothing to set aside."""

    def release(self, place: Place) -> None:
        pass

    def stay_up(self) -> None:
        from agentdeck.machine.pod import stay_up

        stay_up()

    def open_project(self, place: Place, kit: Kit) -> Path:
        from agentdeck.machine.hosting.projects import open_project

        return open_project(place, kit)

    def take_answers(self, directory: Path, answers: Answers) -> None:
        from agentdeck.machine.hosting.answers import take_answers

        take_answers(directory, answers)

    def known_commits(self, place: Place, commits: list[str]) -> list[str]:
        from agentdeck.machine.hosting.projects import known_commits

        return known_commits(place, commits)

    def open_intake(self, place: Place, shallow: list[str]) -> socket.socket:
        from agentdeck.machine.hosting.projects import open_intake

        return open_intake(place, shallow)

    def set_ref(self, place: Place, ref: str, commit: str) -> None:
        from agentdeck.machine.hosting.projects import set_ref

        set_ref(place, ref, commit)

    def check_out(self, place: Place, commit: str, trusted: str | None) -> None:
        from agentdeck.machine.hosting.projects import check_out

        check_out(place, commit, trusted)

    def describe_work(self, agent: Agent) -> list[WorkThere]:
        from agentdeck.machine.hosting.work import describe_work

        return describe_work(agent)

    def pack_work(
        self, agent: Agent, wanted: list[str], known: list[str], path: str = "."
    ) -> Iterator[bytes]:
        from agentdeck.machine.hosting.work import pack_work

        return pack_work(agent, wanted, known, path)

    def take_commit(self, agent: Agent, old: str, new: str) -> None:
        from agentdeck.machine.hosting.work import take_commit

        take_commit(agent, old, new)
