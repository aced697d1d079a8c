"""Reaching an agent's work from outside: its worktree in the editor, and its servers in the browser."""

import os.path
from functools import partial

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.tui.browser import address_of, open_in_browser
from agentdeck.tui.context import Context
from agentdeck.tui.dialogs.picker import Item, Picker
from agentdeck.tui.workspace import Workspace


class WorktreeCommands:
    def __init__(self, ctx: Context, workspace: Workspace) -> None:
        self._ctx = ctx
        self._workspace = workspace

    def do_open_editor(self) -> None:
        if agent := self._workspace.require_agent():
            self._ctx.jobs.start_task(self._edit(agent))

    async def _edit(self, agent: Agent) -> None:
        """The editor is not started in the worktree, where it could find settings that the agent wrote."""
        from agentdeck.tui.external_editor import run_editor

        worktree = agent.record.worktree
        try:
            if agent.machine:
                raise UserError(f"Its worktree is on {agent.machine}, at {worktree}. Open it there.")
            if not os.path.isdir(worktree):
                raise UserError(f"There is no worktree at {worktree}.")
            await run_editor(self._ctx.display, worktree)
        except (UserError, OSError) as error:
            self._ctx.complain(str(error))
        self._ctx.update_soon()

    def do_copy_path(self) -> None:
        if agent := self._workspace.require_agent():
            # Another machine could hide a command behind a line break.
            path = printable(agent.record.worktree) if agent.machine else agent.record.worktree
            self._ctx.copy(path)
            self._ctx.inform(f"Copied {path}" + (f", which is on {agent.machine}" if agent.machine else ""))

    def do_open_port(self) -> None:
        agent = self._workspace.require_agent()
        if not agent:
            return
        addresses = {port.inside: address_of(port) for port in agent.status.ports}
        items = [Item(f"Port {inside}", url, partial(self._open, url)) for inside, url in addresses.items()]
        if not items:
            self._ctx.inform(f"{agent.label} listens on no port.")
        elif len(items) == 1:
            items[0].pick()
        else:
            self._ctx.open_dialog(Picker(self._ctx, "Open a port", items))

    def _open(self, address: str) -> None:
        ctx = self._ctx

        def tell(opened: bool) -> None:
            if not opened:
                ctx.copy(address)
            ctx.inform(f"Opened {address}" if opened else f"No browser opens here, so {address} was copied.")

        ctx.jobs.run(partial(open_in_browser, address), tell, may_abandon=True)
