"""What the palette and the other pickers offer."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.groups import group_title, groups
from agentdeck.config.edit import set_value
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.keys.actions import ACTIONS, Action, Group
from agentdeck.tui.state.layout import Content, PaneKind
from agentdeck.tui.theme import labels
from agentdeck.tui.theme.files import Theme, load_theme, theme_files

Show = Callable[[Content], None]


def _agent_aside(ctx: Context, agent: Agent) -> str:
    marks = "".join(f"{text.strip()} · " for text, _ in labels.marks(agent, ctx.styles))
    return f"{marks}{agent.record.repo_name} · {labels.state_words(agent, ctx.now())}"


def _keep_theme(ctx: Context, theme: Theme) -> None:
    ctx.settings.theme = theme
    ctx.jobs.run(partial(set_value, ("theme",), theme.name), lambda _: ctx.settings.reload())


def _theme_items(ctx: Context, lead: str) -> list[Item]:
    items = []
    for name, path in theme_files().items():
        try:
            theme = load_theme(path)
            items.append(Item(lead + name, theme.description, partial(_keep_theme, ctx, theme), theme))
        except UserError as error:
            items.append(Item(lead + name, "cannot be read", partial(ctx.complain, str(error))))
    return items


def theme_picker(ctx: Context) -> Picker:
    items, selected = _theme_items(ctx, ""), 0
    with suppress(ValueError):
        selected = [item.title for item in items].index(ctx.settings.theme.name)
    return Picker(ctx, "Theme", items, selected)


def palette(ctx: Context, perform: Callable[[Action], None], switch_to: Callable[[str], None]) -> Picker:
    keymap = ctx.settings.keymap
    own = set(ctx.keyboard_owner.key_groups) - {Group.LISTS, Group.DIALOGS}
    actions = [
        Item(
            action.title if action.group.everywhere else f"{action.group}: {action.title}",
            keymap.show(action.name),
            partial(perform, action),
        )
        for action in ACTIONS.values()
        if (action.group.everywhere or action.group in own)
        and not action.name.startswith(("agent_", "palette"))
    ]
    agents = [
        Item(
            f"Go to {agent.label}",
            _agent_aside(ctx, agent),
            partial(switch_to, agent.key),
        )
        for agent in ctx.roster.agents
    ]
    return Picker(ctx, "Commands", [*actions, *agents, *_theme_items(ctx, "Theme: ")])


def view_picker(ctx: Context, show: Show, open_shell: Callable[[Agent, Show], None]) -> Picker:
    agents = [(agent, agent.label, _agent_aside(ctx, agent)) for agent in ctx.roster.agents]
    items = [Item(name, aside, partial(show, Content(agent=agent.key))) for agent, name, aside in agents]
    items += [
        Item("Inbox", "", partial(show, Content(PaneKind.INBOX))),
        Item("Trace of all agents", "", partial(show, Content(PaneKind.ALL_TRACES))),
    ]
    for agent, name, aside in agents:
        items += [
            Item(f"Trace of {name}", aside, partial(show, Content(PaneKind.TRACE, agent.key))),
            Item(f"Review of {name}", aside, partial(show, Content(PaneKind.REVIEW, agent.key))),
            Item(f"Shell in {name}", aside, partial(open_shell, agent, show)),
            Item(f"Access of {name}", aside, partial(show, Content(PaneKind.ACCESS, agent.key))),
        ]
    items += [
        Item(f"Compare: {group_title(group)}", "", partial(show, Content(PaneKind.COMPARE, group[0].key)))
        for group in groups(ctx.roster.agents)
        if len(group) > 1
    ]
    return Picker(ctx, "Show in this pane", items)
