"""What the new-task form offers, what the user has entered, and what comes of it."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from agentdeck.api.agent import Agent, Backend
from agentdeck.api.card import Entry, EntryKind, is_due, unanswered, with_defaults
from agentdeck.api.errors import UserError
from agentdeck.api.fleet import THIS_MACHINE
from agentdeck.api.machine import Machine
from agentdeck.api.tasks import OWN_SETTING, SANDBOX_ONLY, NewAgent, Offer, OfferedAgent, name_source
from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_cache
from agentdeck.tui.engine.line_editor import LineEditor
from agentdeck.tui.engine.text_editor import TextEditor

FORMAT = 1
_PER_AGENT = ("permissions", "model", "effort")
_TYPED = ("task", "name", "image", "model", "base", "branch", "after", "also", "repository")
_PULL_REQUEST = re.compile(r"[#!]\d+|https?://.*")
_MODE_LABELS = {OWN_SETTING: "own setting", SANDBOX_ONLY: "sandbox only", "accept-edits": "accept edits"}


class Choices(Struct):
    """What the user chose last time."""

    by_repository: dict[str, dict[str, str]] = {}  # agent, machine, sandbox, image
    by_agent: dict[str, dict[str, str]] = {}  # permissions, model, effort


def _path() -> Path:
    return paths.state_dir() / "choices.json"


def load_choices() -> Choices:
    return read_cache(_path(), Choices, version=FORMAT)


def save_choices(choices: Choices) -> None:
    write_cache(_path(), choices, version=FORMAT)


class Option(NamedTuple):
    value: str
    label: str
    available: bool = True


class Preview(NamedTuple):
    """What the form shows below its fields."""

    names: tuple[str, ...] = ()
    lines: tuple[tuple[str, str], ...] = ()
    warnings: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()  # warnings about the project's settings file


@dataclass
class Draft:
    """It outlives the form, so that a start that fails costs no typing."""

    offer: Offer | None = None
    remembered: Choices = field(default_factory=Choices)
    more_agents: list[str] = field(default_factory=list)  # those that get the task besides the one picked
    machines: list[str] = field(default_factory=list)  # the other ones
    problem: str = ""
    origin: Path = Path()  # where the dashboard was opened; a relative path starts there
    _suggested: str = ""  # the repository, as it was filled in for the user
    seen: set[Entry] = field(default_factory=set)  # starting answers only the entries that were on the screen
    _card: tuple[Entry, ...] = ()
    _card_for: list[NewAgent] = field(default_factory=list)
    _switched: dict[Entry, bool] = field(default_factory=dict)
    _editors: dict[tuple[str, str], LineEditor] = field(default_factory=dict)  # by field and agent
    _picks: dict[tuple[str, str], str] = field(default_factory=dict)

    def follow(self, directory: Path) -> None:
        """Goes to that repository, unless the user has chosen one or has begun a task for this one."""
        if self.value("repository") == self._suggested and not (self._suggested and self.value("task")):
            self._suggest(str(directory))

    def take_offer(self, offer: Offer) -> None:
        self.offer = offer
        if self.value("repository") == self._suggested:
            self._suggest(self._suggested)

    def _suggest(self, path: str) -> None:
        self._suggested = self.shortened(path)
        self._editors.setdefault(("repository", ""), LineEditor()).replace(self._suggested)

    def shortened(self, text: str) -> str:
        """With `~` for the home on the agents' machine."""
        home = self.offer.home.rstrip("/") if self.offer else ""
        return re.sub(rf"(?<![^\s'\"(=]){re.escape(home)}(?=/|$)", "~", text) if home else text

    @property
    def directory(self) -> Path:
        """What `~` means is for the machine to say."""
        typed = self.value("repository")
        return Path(typed) if typed.startswith("~") else self.origin / typed

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys((*self.more_agents, self.value("agent"))))

    @property
    def machine(self) -> str | None:
        return self.value("machine") or None

    def profile(self, agent: str | None = None) -> OfferedAgent:
        offered = self.offer.agents if self.offer else {}
        return offered.get(agent or self.value("agent"), OfferedAgent())

    def fields(self) -> list[str]:
        """Those that mean something for the agent and the sandbox that are picked."""
        profile = self.profile()
        optional = {
            "image": self.value("sandbox") == Backend.PODMAN,
            "permissions": len(self.options("permissions")) > 1,
            "model": profile.takes_model,
            "effort": profile.efforts,
        }
        where = ["machine", *(["keys"] if self.machine else [])] if self.machines else []
        own = ["task", "name", "agent", *where, "sandbox", *filter(optional.get, optional)]
        own += ["base", "branch", "after", "also", "repository"]
        return [*own, *(entry.key for entry in self.card if entry.is_question)]

    # The set-up card. Each of its questions is one more field, named by the entry's key.

    def card_requests(self) -> list[NewAgent]:
        """With only what the card depends on. That of another machine comes to the inbox after the start."""
        if self.machine:
            return []
        sandbox = self.value("sandbox")
        return [
            NewAgent(
                name="",
                directory=self.directory,
                agent=agent or None,
                base=self.value("base") or None,
                with_repos=self._other_repositories(),
                sandbox=Backend(sandbox) if sandbox else None,
                permission_mode=self._chosen_mode(agent),
            )
            for agent in self.agents
        ]

    def take_card(self, requests: list[NewAgent], entries: list[Entry]) -> None:
        self._card_for, self._card = requests, tuple(entries)

    @property
    def _found(self) -> tuple[Entry, ...]:
        return self._card if self._card_for and self._card_for[0].directory == self.directory else ()

    @property
    def card(self) -> tuple[Entry, ...]:
        """The open entries, as they were found. Where nothing has to be asked, only the notes."""
        entries = unanswered(self._found)
        return entries if is_due(entries) else tuple(entry for entry in entries if not entry.is_question)

    def as_switched(self, entry: Entry) -> Entry:
        return entry.answered(self._switched[entry]) if entry in self._switched else entry

    def switch(self, entry: Entry) -> None:
        self._switched[entry] = not self.as_switched(entry).on

    def _chosen_mode(self, agent: str) -> str | None:
        """None leaves it to the card."""
        is_chosen = ("permissions", agent) in self._picks or self._remembered("permissions", agent)
        return self.value("permissions", agent) if is_chosen else None

    # The other fields.

    def editor(self, name: str, agent: str | None = None) -> LineEditor | None:
        if name not in _TYPED:
            return None
        key = self._key(name, agent)
        if key not in self._editors:
            kind = TextEditor if name == "task" else LineEditor
            self._editors[key] = kind(self._remembered(*key) or self._default(name))
        return self._editors[key]

    def options(self, name: str, agent: str | None = None) -> list[Option]:
        offer = self.offer
        if not offer:
            return []
        missing = () if name == "machine" or self.machine else offer.missing  # which is about this one
        if name == "machine":
            here = Option("", THIS_MACHINE, sys.platform == "linux")
            return sorted(
                (here, *(Option(each, each) for each in self.machines)), key=lambda each: not each.available
            )
        if name == "keys":
            return [
                Option("", "as last time"),
                Option("keep", "stay here"),
                Option("send", f"go to {self.machine}"),
            ]
        if name == "sandbox":
            return [Option(backend, backend, backend not in missing) for backend in map(str, Backend)]
        if name == "agent":
            in_image = self.value("sandbox") == Backend.PODMAN
            profiles = offer.agents.items()
            return [Option(key, each.title, in_image or key not in missing) for key, each in profiles]
        if name == "effort":
            return [
                Option("", "own setting"),
                *(Option(level, level) for level in self.profile(agent).efforts),
            ]
        modes = [OWN_SETTING, *self.profile(agent).permission_modes]
        unconfined = self.value("sandbox") == Backend.NONE
        return [
            Option(mode, _MODE_LABELS.get(mode, mode))
            for mode in modes
            if mode != SANDBOX_ONLY or not unconfined
        ]

    def value(self, name: str, agent: str | None = None) -> str:
        """An earlier choice that is not on offer now gives way to the default."""
        if editor := self.editor(name, agent):
            return editor.text.strip()
        key, offered = self._key(name, agent), [option.value for option in self.options(name, agent)]
        wanted = (self._picks.get(key), self._remembered(*key), self._default(name), *offered[:1])
        return next((value for value in wanted if value is not None and value in offered), "")

    def step(self, name: str, by: int) -> None:
        if entry := next((entry for entry in self.card if entry.key == name), None):
            self.switch(entry)
        elif values := [option.value for option in self.options(name)]:
            self._picks[self._key(name, None)] = values[(values.index(self.value(name)) + by) % len(values)]

    def toggle_agent(self) -> None:
        agent = self.value("agent")
        if agent in self.more_agents:
            self.more_agents.remove(agent)
        else:
            self.more_agents.append(agent)

    def requests(self) -> list[NewAgent]:
        """One for each agent. All have the name as it was typed, which may be empty: see `with_names`."""
        sandbox, branch = self.value("sandbox"), self.value("branch") or None
        is_pull_request = branch and _PULL_REQUEST.fullmatch(branch)
        return [
            NewAgent(
                name=self.value("name"),
                directory=self.directory,
                agent=agent or None,
                prompt=self.value("task"),
                base=self.value("base") or None,
                branch=None if is_pull_request else branch,
                pull_request=branch if is_pull_request else None,
                after=self.value("after") or None,
                with_repos=self._other_repositories(),
                sandbox=Backend(sandbox) if sandbox else None,
                image=self.value("image") if sandbox == Backend.PODMAN else None,
                permission_mode=self._chosen_mode(agent),
                model=self.value("model", agent),
                effort=self.value("effort", agent),
                machine=self.machine,
                send_keys={"keep": False, "send": True}.get(self.value("keys")) if self.machine else None,
            )
            for agent in self.agents
        ]

    def _other_repositories(self) -> tuple[Path, ...]:
        return tuple(Path(each.strip()) for each in self.value("also").split(",") if each.strip())

    def start(self, machine: Machine, progress: Callable[[str], None]) -> list[Agent]:
        """Blocks. After a failure the draft holds only the agents that have not started."""
        requests, started = with_names(machine, self.requests()), list[Agent]()
        if answers := with_defaults(self.as_switched(entry) for entry in self.card if entry in self.seen):
            machine.answer_card(self.directory, answers)
        try:
            for agent in machine.create(requests, progress):
                started.append(agent)
        except UserError as error:
            if not started or len(started) == len(requests):
                raise
            *self.more_agents, self._picks["agent", ""] = self.agents[len(started) :]
            names = ", ".join(agent.record.name for agent in started)
            raise UserError(f"{names} started, but not {requests[len(started)].name}. {error}") from None
        self._remember()
        return started

    def _remember(self) -> None:
        """Going without a sandbox has to be chosen each time, and leaves the permission mode as it was."""
        if not self.offer:
            return
        choices, unconfined = load_choices(), self.value("sandbox") == Backend.NONE
        for (name, agent), value in self._entered():
            if name != "keys" and not (unconfined and name in ("sandbox", "permissions")):
                table = choices.by_agent if agent else choices.by_repository
                table.setdefault(agent or self.offer.repo, {})[name] = value
        save_choices(choices)

    def _entered(self) -> Iterator[tuple[tuple[str, str], str]]:
        yield from self._picks.items()
        for key, editor in self._editors.items():
            if key[0] in ("model", "image"):
                yield key, "" if editor.text == self._default(key[0]) else editor.text.strip()

    def _key(self, name: str, agent: str | None) -> tuple[str, str]:
        if name == "keys":  # a yes is for one machine
            return name, f"@{self.machine}"
        return name, (agent or self.value("agent")) if name in _PER_AGENT else ""

    def _remembered(self, name: str, agent: str) -> str | None:
        if not self.offer:
            return None
        choices = self.remembered
        table = choices.by_agent.get(agent) if agent else choices.by_repository.get(self.offer.repo)
        return (table or {}).get(name)

    def _default(self, name: str) -> str:
        if name == "permissions":
            skips = (self.as_switched(entry).on for entry in self._found if entry.kind is EntryKind.SKIP)
            return SANDBOX_ONLY if any(skips) else OWN_SETTING
        if name == "machine":
            return "".join(option.value for option in self.options(name)[:1])
        return self.offer.defaults.get(name, "") if self.offer else ""


def with_names(machine: Machine, requests: list[NewAgent]) -> list[NewAgent]:
    """Blocks."""
    first, agents = requests[0], [request.agent for request in requests]
    subject = first.prompt or name_source(first.branch, first.pull_request)
    names = machine.names_for(first.name or None, subject, agents, first.directory)
    return [replace(request, name=name) for request, name in zip(requests, names, strict=True)]


def read_preview(machine: Machine, requests: list[NewAgent], agent: str) -> Preview:
    """Blocks. If the task goes to several agents, this is about that one."""
    requests = with_names(machine, requests)
    names = tuple(request.name for request in requests)
    try:
        found = machine.preview(next((each for each in requests if each.agent == agent), requests[0]))
    except UserError as error:
        return Preview(names, warnings=(str(error),))
    # Its long path would push the rest of that line out of sight.
    lines = {**found.lines}
    if "writes" in lines:
        for part in found.record.parts:
            lines["writes"] = lines["writes"].replace(part.worktree, "its worktree", 1)
        lines.setdefault("worktree", found.record.worktree)
    return Preview(names, tuple(lines.items()), ignored=found.warnings)
