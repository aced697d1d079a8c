"""What the new-task form offers, what the user has entered, and what comes of it."""

import os.path
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from agentdeck.api.agent import Agent, Backend
from agentdeck.api.errors import UserError
from agentdeck.api.tasks import OWN_SETTING, SANDBOX_ONLY
from agentdeck.config.profile import Profile
from agentdeck.tui.engine.line_editor import LineEditor
from agentdeck.tui.state.choices import Choices, load_choices, save_choices
from agentdeck.tui.theme import labels

if TYPE_CHECKING:
    from agentdeck.api.tasks import NewAgent

_PER_AGENT = ("permissions", "model", "effort")
_TYPED = ("task", "name", "image", "model", "base", "repository")
_MODE_LABELS = {OWN_SETTING: "own setting", SANDBOX_ONLY: "sandbox only", "accept-edits": "accept edits"}


class Option(NamedTuple):
    value: str
    label: str
    available: bool = True


class Offer(NamedTuple):
    """What a repository's configuration and this machine allow, and what is preferred."""

    repo: str
    profiles: dict[str, Profile]
    missing: frozenset[str]  # the profiles and sandboxes that are not installed
    defaults: dict[str, str]
    remembered: Choices


def read_offer(directory: Path) -> Offer:
    """Blocks."""
    from agentdeck.config.load import load_config
    from agentdeck.machine.lookup import project_of
    from agentdeck.profiles.catalog import load_profiles

    repo = project_of(directory)
    profiles, config, remembered = load_profiles(repo), load_config(repo), load_choices()
    programs = {name: "".join(profile.command[:1]) for name, profile in profiles.items()}
    missing = {
        name for name, program in (programs | {"podman": "podman"}).items() if not shutil.which(program)
    }
    defaults = {
        "agent": config.default_agent,
        "sandbox": config.sandbox.backend.value,
        "image": config.sandbox.podman.image or "",
    }
    if defaults["agent"] in missing:  # never a shell, which would run the task as a command
        usable = (name for name, profile in profiles.items() if profile.prompt_args and name not in missing)
        defaults["agent"] = next(usable, defaults["agent"])
    return Offer(str(repo), profiles, frozenset(missing), defaults, remembered)


@dataclass
class Draft:
    """It outlives the form, so that a start that fails costs no typing."""

    offer: Offer | None = None
    also: list[str] = field(default_factory=list)  # agents that get the task besides the one picked
    problem: str = ""
    _editors: dict[tuple[str, str], LineEditor] = field(default_factory=dict)  # by field and agent
    _picks: dict[tuple[str, str], str] = field(default_factory=dict)

    @classmethod
    def blank(cls, directory: Path) -> "Draft":
        return cls(_editors={("repository", ""): LineEditor(labels.home_relative(str(directory)))})

    @property
    def directory(self) -> Path:
        return Path(os.path.expanduser(self.value("repository"))).absolute()

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys((*self.also, self.value("agent"))))

    def profile(self, agent: str | None = None) -> Profile:
        return (self.offer.profiles if self.offer else {}).get(agent or self.value("agent"), Profile())

    def fields(self) -> list[str]:
        """Those that mean something for the agent and the sandbox that are picked."""
        profile = self.profile()
        optional = {
            "image": self.value("sandbox") == Backend.PODMAN,
            "permissions": len(self.options("permissions")) > 1,
            "model": profile.model_args,
            "effort": profile.efforts,
        }
        return ["task", "name", "agent", "sandbox", *filter(optional.get, optional), "base", "repository"]

    def editor(self, name: str, agent: str | None = None) -> LineEditor | None:
        if name not in _TYPED:
            return None
        key = self._key(name, agent)
        if key not in self._editors:
            self._editors[key] = LineEditor(self._remembered(*key) or self._default(name))
        return self._editors[key]

    def options(self, name: str, agent: str | None = None) -> list[Option]:
        if not (offer := self.offer):
            return []
        if name == "sandbox":
            return [Option(backend, backend, backend not in offer.missing) for backend in map(str, Backend)]
        if name == "agent":
            in_image = self.value("sandbox") == Backend.PODMAN
            profiles = offer.profiles.items()
            return [Option(key, each.title, in_image or key not in offer.missing) for key, each in profiles]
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
        if values := [option.value for option in self.options(name)]:
            self._picks[self._key(name, None)] = values[(values.index(self.value(name)) + by) % len(values)]

    def toggle_also(self) -> None:
        agent = self.value("agent")
        self.also = [other for other in self.also if other != agent] + [agent] * (agent not in self.also)

    def wishes(self) -> "Callable[[], list[NewAgent]]":
        """Takes the values as they are now. What it returns blocks, and so is for another thread."""
        shared = {name: self.value(name) for name in ("task", "name", "sandbox", "base")}
        image = self.value("image") if shared["sandbox"] == Backend.PODMAN else None
        own = {agent: [self.value(name, agent) for name in _PER_AGENT] for agent in self.agents}
        directory = self.directory

        def build() -> "list[NewAgent]":
            from agentdeck.api.tasks import NewAgent
            from agentdeck.machine.names import names_for

            names = names_for(shared["name"], shared["task"], list(own), directory)
            return [
                NewAgent(
                    name=name,
                    directory=directory,
                    agent=agent or None,
                    prompt=shared["task"],
                    base=shared["base"] or None,
                    sandbox=Backend(shared["sandbox"]) if shared["sandbox"] else None,
                    image=image,
                    permission_mode=mode,
                    model=model,
                    effort=effort,
                )
                for name, (agent, (mode, model, effort)) in zip(names, own.items(), strict=True)
            ]

        return build

    def start(self, progress: Callable[[str], Any]) -> list[Agent]:
        """Blocks. After a failure the draft holds only the agents that have not started."""
        from agentdeck.machine.create import create_agent, plan_agent

        started: list[Agent] = []
        planned = [(plan_agent(wish), wish.base) for wish in self.wishes()()]
        for number, (plan, base) in enumerate(planned):
            try:
                started.append(create_agent(plan, base, progress))
            except UserError as error:
                if not started:
                    raise
                *self.also, self._picks["agent", ""] = self.agents[number:]
                names = ", ".join(agent.record.name for agent in started)
                raise UserError(f"{names} started, but not {plan.record.name}. {error}") from None
        self._remember()
        return started

    def _remember(self) -> None:
        """Going without a sandbox has to be chosen each time, and leaves the permission mode as it was."""
        if not self.offer:
            return
        choices, unconfined = load_choices(), self.value("sandbox") == Backend.NONE
        for (name, agent), value in self._entered():
            if not (unconfined and name in ("sandbox", "permissions")):
                table = choices.by_agent if agent else choices.by_repository
                table.setdefault(agent or self.offer.repo, {})[name] = value
        save_choices(choices)

    def _entered(self) -> Iterator[tuple[tuple[str, str], str]]:
        yield from self._picks.items()
        for key, editor in self._editors.items():
            if key[0] in ("model", "image"):
                yield key, "" if editor.text == self._default(key[0]) else editor.text.strip()

    def _key(self, name: str, agent: str | None) -> tuple[str, str]:
        return name, (agent or self.value("agent")) if name in _PER_AGENT else ""

    def _remembered(self, name: str, agent: str) -> str | None:
        if not self.offer:
            return None
        choices = self.offer.remembered
        table = choices.by_agent.get(agent) if agent else choices.by_repository.get(self.offer.repo)
        return (table or {}).get(name)

    def _default(self, name: str) -> str:
        return self.offer.defaults.get(name, "") if self.offer else ""
