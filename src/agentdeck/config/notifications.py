"""Carries out the `[notify]` settings: the desktop's notification, and the user's own command."""

import logging
import os
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress

from agentdeck.api.agent import Agent
from agentdeck.api.attention import describe_need
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind
from agentdeck.api.text import printable, shorten
from agentdeck.config.schema import Notify
from agentdeck.system.programs import find_program

_MAX_BODY, _MAX_VALUE = 200, 4096

log = logging.getLogger(__name__)


def describe(agent: Agent) -> tuple[str, str]:
    """A title and a body."""
    title, body = f"agentdeck: {agent.label}", describe_need(agent.status) or ""
    return shorten(printable(title), _MAX_BODY), shorten(printable(body), _MAX_BODY)


def notify(agent: Agent, settings: Notify, *, attached: bool) -> None:
    """`attached` says whether a dashboard has been told."""
    title, body = describe(agent)
    if settings.desktop == "always" or (settings.desktop == "detached" and not attached):
        import html  # slow to load

        with suppress(UserError):
            # Notification servers read the body as markup.
            _run([find_program("notify-send"), "--app-name=agentdeck", "--", title, html.escape(body)])
    if settings.command:
        program, *arguments = settings.command
        request = next((each for each in agent.status.requests if each.held), None)
        _run(
            [os.path.expanduser(program), *arguments],
            AGENTDECK_NAME=agent.record.name,
            AGENTDECK_REPO=agent.record.repo,
            AGENTDECK_STATE=agent.status.state.value,
            AGENTDECK_MESSAGE=body,
            AGENTDECK_REQUEST=request.id if request and request.kind is not AccessKind.AGENT else "",
            AGENTDECK_MACHINE=agent.machine or "",
        )


def _run(command: Sequence[str], **variables: str) -> None:
    environment = os.environ | {name: printable(text[:_MAX_VALUE]) for name, text in variables.items()}
    quiet = subprocess.DEVNULL  # ours may be a dashboard's terminal
    output = quiet if os.isatty(1) else None
    try:
        process = subprocess.Popen(
            command,
            cwd="/",
            env=environment,
            stdin=quiet,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    except OSError as error:
        log.warning("cannot run the notification command: %s", error)
    else:
        threading.Thread(target=process.wait, daemon=True).start()
