"""`agentdeck run`, once its arguments are known."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from agentdeck.system.loading import load_libraries, loading

OWN_FAILURE = 125


def run_and_exit(
    command: Sequence[str], *, ask: bool = True, srt_settings: Path | None = None, like_srt: bool = False
) -> NoReturn:
    with loading():
        load_libraries()
        from agentdeck.cli.output import here, say
        from agentdeck.system.platform import require_linux

        require_linux()
        from agentdeck.machine.run.command import run_in_sandbox
        from agentdeck.system.failures import describe_failure

    try:
        status = run_in_sandbox(
            command, here(), ask=ask, srt_settings=srt_settings, like_srt=like_srt, say=say
        )
    except Exception as error:
        say(describe_failure(error))
        status = OWN_FAILURE
    os._exit(status)  # all is closed and every line is written; taking Python apart would only cost time
