"""What the palette and the other pickers offer."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.config.edit import set_value
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.keys.actions import ACTIONS, Group
from agentdeck.tui.state.layout import Content, PaneKind
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.files import Theme, load_theme, theme_files

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard


def _agent_aside(deck: "Dashboard", agent: Agent) -> str:
    marks = "".join(f"{text.strip()} · " for text, _ in labels.marks(agent, deck.look))
    return f"{marks}{agent.record.repo_name} · {labels.state_words(agent, deck.now())}"


def _keep_theme(deck: "Dashboard", theme: Theme) -> None:
    deck.settings.theme = theme
    deck.jobs.run(partial(set_value, ("theme",), theme.name), lambda _: deck.settings.reload())


def _theme_items(deck: "Dashboard", lead: str) -> list[Item]:
    items = []
    for name, path in theme_files().items():
        try:
            theme = load_theme(path)
            items.append(Item(lead + name, theme.description, partial(_keep_theme, deck, theme), theme))
        except UserError as error:
            items.append(Item(lead + name, "cannot be read", partial(deck.complain, str(error))))
    return items


def theme_picker(deck: "Dashboard") -> Picker:
    items, selected = _theme_items(deck, ""), 0
    with suppress(ValueError):
        selected = [item.title for item in items].index(deck.settings.theme.name)
    return Picker(deck, "Theme", items, selected)


def palette(deck: "Dashboard") -> Picker:
    keymap = deck.settings.keymap
    own = set(deck.keyboard_owner.key_groups) - {Group.LISTS, Group.DIALOGS}
    actions = [
        Item(
            action.title if action.group.everywhere else f"{action.group}: {action.title}",
            keymap.show(action.name),
            partial(deck.router.perform, action),
        )
        for action in ACTIONS.values()
        if (action.group.everywhere or action.group in own)
        and not action.name.startswith(("agent_", "palette"))
    ]
    agents = [
        Item(
            f"Go to {agent.record.name}",
            _agent_aside(deck, agent),
            partial(deck.navigator.switch_to, agent.key),
        )
        for agent in deck.roster.agents
    ]
    return Picker(deck, "Commands", [*actions, *agents, *_theme_items(deck, "Theme: ")])


def view_picker(deck: "Dashboard") -> Picker:
    show = deck.workspace.show_here
    agents = [(agent, agent.record.name, _agent_aside(deck, agent)) for agent in deck.roster.agents]
    items = [Item(name, aside, partial(show, Content(agent=agent.key))) for agent, name, aside in agents]
    items += [
        Item("Inbox", "", partial(show, Content(PaneKind.INBOX))),
        Item("Trace of all agents", "", partial(show, Content(PaneKind.ALL_TRACES))),
    ]
    for agent, name, aside in agents:
        items += [
            Item(f"Trace of {name}", aside, partial(show, Content(PaneKind.TRACE, agent.key))),
            Item(f"Review of {name}", aside, partial(show, Content(PaneKind.REVIEW, agent.key))),
            Item(f"Shell in {name}", aside, partial(deck.commands.open_shell, agent, show)),
            Item(f"Access of {name}", aside, partial(show, Content(PaneKind.ACCESS, agent.key))),
        ]
    return Picker(deck, "Show in this pane", items)
