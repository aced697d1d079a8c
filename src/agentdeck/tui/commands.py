"""Carries out the actions that work everywhere."""

import asyncio
import os.path
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from agentdeck.model.agent import Agent
from agentdeck.model.errors import UserError
from agentdeck.model.layout import Axis, Content, View
from agentdeck.protocol.base import Message
from agentdeck.protocol.control import OpenShell, ShellOpened
from agentdeck.tui import labels, menus
from agentdeck.tui.dialogs.help import HelpDialog
from agentdeck.tui.dialogs.new_task import NewTaskDialog
from agentdeck.tui.dialogs.questions import Confirmation, TextQuestion
from agentdeck.tui.dialogs.task_draft import Draft
from agentdeck.tui.outer import clipboard
from agentdeck.tui.widgets.terminal_pane import TerminalPane

if TYPE_CHECKING:
    from agentdeck.tui.app import Dashboard

_WAYS = {"left": (Axis.ACROSS, -1), "right": (Axis.ACROSS, 1), "up": (Axis.DOWN, -1), "down": (Axis.DOWN, 1)}
_OFFER_REMINDER_SECONDS = 15  # or an agent could keep a message over the panes for ever
_RESIZE_STEPS = {Axis.ACROSS: 3, Axis.DOWN: 1}


class Commands:
    def __init__(self, deck: "Dashboard") -> None:
        self._deck = deck
        self._workspace = deck.workspace
        self._navigator = deck.navigator
        self._draft: Draft | None = None
        self._copy_offer: tuple[Agent, str] | None = None
        self._offer_told_at = 0.0

    def handler(self, name: str) -> Callable[[], None]:
        family, _, member = name.partition("_")
        if family == "agent":
            return partial(self._agent_by_number, int(member))
        if family in ("focus", "resize"):
            return partial(self._focus if family == "focus" else self._resize, *_WAYS[member])
        handler: Callable[[], None] = getattr(self, f"do_{name}")
        return handler

    def perform(self, name: str) -> None:
        self.handler(name)()

    def _moving(self, move: Callable[[], object]) -> None:
        origin = self._navigator.here()
        move()
        self._navigator.leaving(origin)

    def _require_agent(self) -> Agent | None:
        if not (agent := self._workspace.current_agent):
            self._deck.complain("There is no agent here.")
        return agent

    def _require_terminal(self) -> TerminalPane | None:
        if isinstance(pane := self._workspace.focused, TerminalPane):
            return pane
        self._deck.complain("This works in an agent's pane, or a shell's.")
        return None

    # Agents.

    def do_jump(self) -> None:
        self._navigator.jump()

    def do_back(self) -> None:
        self._navigator.go_back()

    def do_next_agent(self) -> None:
        self._navigator.step(1)

    def do_previous_agent(self) -> None:
        self._navigator.step(-1)

    def _agent_by_number(self, number: int) -> None:
        for agent in self._deck.roster.agents[number - 1 : number]:
            self._navigator.switch_to(agent.key)

    def do_filter_agents(self) -> None:
        self._deck.sidebar.begin_filter()

    def do_new_task(self) -> None:
        self._draft = self._draft or Draft.blank(self._deck.directory)
        self._deck.open_dialog(NewTaskDialog(self._deck, self._draft))

    def start(self, draft: Draft) -> None:
        """Neither outcome takes the keyboard from a user who has gone on typing."""
        deck, key_count = self._deck, self._deck.router.key_count
        self._draft = None

        def started(agents: list[Agent]) -> None:
            deck.roster.rescan()
            if deck.router.key_count == key_count:
                self._navigator.switch_to(agents[0].key)
            else:
                deck.inform(f"Started {', '.join(agent.record.name for agent in agents)}.")

        def failed(problem: str) -> None:
            draft.problem = problem
            self._draft = self._draft or draft
            if deck.router.key_count == key_count:
                self.do_new_task()
            else:
                deck.complain(f"{problem}\n{deck.settings.keymap.show('new_task')} brings the form back.")

        def show_progress(line: str) -> None:
            deck.progress_detail[label] = line
            deck.update_soon()

        label = f"Starting {draft.value('name') or 'the agent'}"
        deck.progress_detail.pop(label, None)
        loop = asyncio.get_running_loop()
        start = partial(draft.start, lambda line: loop.call_soon_threadsafe(show_progress, line))
        deck.in_background(start, started, failed, label)

    def do_resume_agent(self) -> None:
        from agentdeck.deck.resume import resume_agent

        if agent := self._require_agent():
            resume, label = partial(resume_agent, agent), f"Resuming {agent.record.name}"
            self._deck.in_background(resume, lambda _: self._deck.roster.rescan(), label=label)

    def do_resume_all(self) -> None:
        from agentdeck.deck.resume import resume_stopped

        deck, agents = self._deck, list(self._deck.roster.agents)

        def resumed(outcomes: list[tuple[Agent, UserError | None]]) -> None:
            deck.roster.rescan()
            if failures := [f"{agent.record.name}: {error}" for agent, error in outcomes if error]:
                deck.complain("\n".join(failures))
            else:
                deck.inform(
                    f"Resumed {labels.counted(len(outcomes), 'agent')}."
                    if outcomes
                    else "No agent is stopped."
                )

        deck.in_background(lambda: list(resume_stopped(agents)), resumed, label="Resuming")

    def do_stop_agent(self) -> None:
        from agentdeck.deck.lifecycle import stop_agent

        self._confirm(
            "Stop", "Stopping", "All that it started ends too. Its worktree and branch stay.", stop_agent
        )

    def do_remove_agent(self) -> None:
        from agentdeck.deck.trash import remove_agent

        self._confirm(
            "Remove",
            "Removing",
            "It is stopped, and its work is saved before its worktree goes.",
            remove_agent,
        )

    def do_trash(self) -> None:
        from agentdeck.tui.review.trash import open_trash

        open_trash(self._deck)

    def _confirm(self, verb: str, doing: str, consequence: str, act: Callable[[Agent], object]) -> None:
        deck = self._deck
        if agent := self._require_agent():
            name = agent.record.name
            run = partial(
                deck.in_background,
                partial(act, agent),
                lambda _: deck.roster.rescan(),
                label=f"{doing} {name}",
            )
            deck.open_dialog(Confirmation(deck, f"{verb} {name}?", consequence, verb.lower(), run))

    # Panes.

    def do_split_right(self) -> None:
        self._moving(partial(self._workspace.split, Axis.ACROSS))

    def do_split_down(self) -> None:
        self._moving(partial(self._workspace.split, Axis.DOWN))

    def _focus(self, axis: Axis, step: int) -> None:
        self._moving(partial(self._workspace.move_focus, axis, step))

    def _resize(self, axis: Axis, step: int) -> None:
        self._workspace.resize(axis, step * _RESIZE_STEPS[axis])

    def do_next_pane(self) -> None:
        self._moving(partial(self._workspace.focus, self._workspace.beside(1).id))

    def do_swap_previous(self) -> None:
        self._workspace.swap(-1)

    def do_swap_next(self) -> None:
        self._workspace.swap(1)

    def do_zoom(self) -> None:
        self._workspace.apply(zoomed=not self._workspace.layout.zoomed)

    def do_close_pane(self) -> None:
        self._workspace.close(self._workspace.focused)

    def do_next_layout(self) -> None:
        self._workspace.next_preset()

    def do_grid(self) -> None:
        self._workspace.toggle_grid(self._deck.sidebar.matching)

    # Views.

    def _toggle_tool(self, *views: View) -> None:
        """Opens it, goes to it, or closes it if the user is already there."""
        pane = self._workspace.find(*views)
        if not pane:
            self._moving(partial(self._workspace.open_tool, Content(views[0])))
        elif pane.id == self._workspace.layout.focus:
            self.do_close_pane()
        else:
            self._moving(partial(self._workspace.focus, pane.id))

    def do_inbox(self) -> None:
        came_from = self._workspace.focused_pane.content
        if came_from.view is View.INBOX:
            self.do_close_pane()
        else:
            self._moving(lambda: self._navigator.open_inbox().choose_agent(came_from.agent or ""))

    def do_trace(self) -> None:
        self._toggle_tool(View.TRACE, View.ALL_TRACES)

    def do_review(self) -> None:
        """A diff needs the whole screen."""
        self._toggle_tool(View.REVIEW)
        if self._workspace.focused_pane.content.view is View.REVIEW:
            self._workspace.apply(zoomed=True)

    def do_access(self) -> None:
        self._toggle_tool(View.ACCESS)

    def do_shell(self) -> None:
        if agent := self._require_agent():
            self.open_shell(agent, self._workspace.open_tool)

    def open_shell(self, agent: Agent, show: Callable[[Content], None]) -> None:
        """Keys typed before the shell is there are meant for it, not for the agent."""

        def opened(reply: Message) -> None:
            if isinstance(reply, ShellOpened):
                self._moving(partial(show, Content(View.SHELL, agent.key, reply.terminal)))
            self._deck.router.resume(discard=not isinstance(reply, ShellOpened))

        if self._deck.roster.send(agent.key, OpenShell(), opened):
            self._deck.router.hold(for_new_pane=True)

    def do_choose_view(self) -> None:
        self._deck.open_dialog(menus.view_picker(self._deck))

    def do_sidebar(self) -> None:
        self._workspace.apply(sidebar=not self._deck.painter.sidebar_docked, zoomed=False)

    # The rest.

    def do_scrollback(self) -> None:
        if pane := self._require_terminal():
            pane.enter_copy_mode(casual=False)

    def do_paste_file(self) -> None:
        deck, pane = self._deck, self._require_terminal()
        if not pane or not (agent := pane.agent):
            return

        def paste(path: Path | None) -> None:
            if path:
                pane.paste(os.fsencode(path))
            else:
                text = "The clipboard holds no image. Type or drop the path of a file for the agent."
                deck.open_dialog(TextQuestion(deck, "Paste a file", text, copy_file))
            deck.router.resume()

        def copy_file(typed: str) -> None:
            path = deck.directory / os.path.expanduser(_unquoted(typed))
            deck.in_background(
                partial(clipboard.import_file, agent, path), paste, label=f"Copying {path.name}"
            )

        def failed(problem: str) -> None:
            deck.complain(problem)
            deck.router.resume()

        deck.router.hold(for_new_pane=False)
        deck.in_background(partial(clipboard.import_clipboard, agent), paste, failed, "Reading the clipboard")

    def offer_copy(self, agent: Agent, text: str) -> None:
        if not self._copy_offer or time.monotonic() - self._offer_told_at > _OFFER_REMINDER_SECONDS:
            self._offer_told_at = time.monotonic()
            key = self._deck.settings.keymap.show("accept_copy")
            self._deck.inform(
                f"{agent.record.name} offers {labels.counted(len(text), 'character')} to copy: {key}"
            )
        self._copy_offer = agent, text

    def do_accept_copy(self) -> None:
        """The text is shown first, and what is shown is what is copied, whatever is offered meanwhile."""
        if not self._copy_offer:
            self._deck.inform("No agent has offered anything to copy.")
            return
        (agent, text), self._copy_offer = self._copy_offer, None
        words = (
            f"{agent.record.name} wants to put {labels.counted(len(text), 'character')} on your clipboard:"
        )
        self._deck.open_dialog(
            Confirmation(self._deck, "Copy this?", words, "copy", partial(self._deck.copy, text), text)
        )

    def do_theme(self) -> None:
        self._deck.open_dialog(menus.theme_picker(self._deck))

    def do_palette(self) -> None:
        self._deck.open_dialog(menus.palette(self._deck))

    def do_help(self) -> None:
        self._deck.open_dialog(HelpDialog(self._deck))

    def do_detach(self) -> None:
        self._deck.router.hold(for_new_pane=True)  # what follows is for the shell that we return to
        self._deck.exit()


def _unquoted(typed: str) -> str:
    """Terminals quote the path of a file that is dropped on them."""
    with suppress(ValueError):
        if len(words := shlex.split(typed)) == 1 and not os.path.exists(typed):
            return words[0]
    return typed
