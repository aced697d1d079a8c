"""What passes between the user's clipboard and the agents."""

import os.path
import shlex
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentdeck.api.agent import Agent
from agentdeck.tui import clipboard
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.questions import Confirmation, TextQuestion
from agentdeck.tui.router import Router
from agentdeck.tui.theme import labels
from agentdeck.tui.workspace import Workspace

_OFFER_REMINDER_SECONDS = 15  # or an agent could keep a message over the panes for ever


class ClipboardCommands:
    def __init__(self, ctx: Context, workspace: Workspace, router: Router, directory: Path) -> None:
        self._ctx = ctx
        self._workspace = workspace
        self._router = router
        self._directory = directory
        self._copy_offer: tuple[Agent, str] | None = None
        self._offer_told_at = 0.0

    def do_paste_file(self) -> None:
        ctx, pane = self._ctx, self._workspace.require_terminal()
        agent = pane.agent if pane else None
        if not pane or not agent:
            return

        def paste(path: Path | None) -> None:
            if path:
                pane.paste(os.fsencode(path))
            else:
                text = "The clipboard holds no image. Type or drop the path of a file for the agent."
                ctx.open_dialog(TextQuestion(ctx, "Paste a file", text, copy_file))
            self._router.resume(hold)

        def copy_file(typed: str) -> None:
            path = self._directory / os.path.expanduser(_unquoted(typed))
            ctx.jobs.run(
                partial(clipboard.upload_file, ctx.machine, agent, path), paste, label=f"Copying {path.name}"
            )

        def failed(problem: str) -> None:
            ctx.complain(problem)
            self._router.resume(hold)

        hold = self._router.hold(for_new_pane=False)
        ctx.jobs.run(
            partial(clipboard.upload_clipboard, ctx.machine, agent), paste, failed, "Reading the clipboard"
        )

    def offer_copy(self, agent: Agent, text: str) -> None:
        if not self._copy_offer or time.monotonic() - self._offer_told_at > _OFFER_REMINDER_SECONDS:
            self._offer_told_at = time.monotonic()
            key = self._ctx.settings.keymap.show("accept_copy")
            self._ctx.inform(f"{agent.label} offers {labels.counted(len(text), 'character')} to copy: {key}")
        self._copy_offer = agent, text

    def do_accept_copy(self) -> None:
        """The text is shown first, and what is shown is what is copied, whatever is offered meanwhile."""
        if not self._copy_offer:
            self._ctx.inform("No agent has offered anything to copy.")
            return
        (agent, text), self._copy_offer = self._copy_offer, None
        words = f"{agent.label} wants to put {labels.counted(len(text), 'character')} on your clipboard:"
        self._ctx.open_dialog(
            Confirmation(self._ctx, "Copy this?", words, "copy", partial(self._ctx.copy, text), text)
        )


def _unquoted(typed: str) -> str:
    """Terminals quote the path of a file that is dropped on them."""
    with suppress(ValueError):
        words = shlex.split(typed)
        if len(words) == 1 and not os.path.exists(typed):
            return words[0]
    return typed
