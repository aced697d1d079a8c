"""The detached process of one agent: `python -I -m agentdeck.runner DIRECTORY LOCK CHANNEL`.

It inherits the agent's lock, and holds it for life. It loads while its starter prepares the worktree,
then waits on the channel for a byte that says go. It answers with an error, or a NUL once the agent runs.
"""

import os
import sys

if os.fork():  # nobody has to wait for the runner, and it can never get a controlling terminal
    os._exit(0)

from agentdeck.system.loading import load_asyncio, load_libraries, loading

with loading():
    load_libraries()
    load_asyncio()
    import asyncio
    import faulthandler
    import logging
    import socket
    import traceback
    from contextlib import suppress
    from pathlib import Path

    from agentdeck.api.errors import UserError
    from agentdeck.runner.agent import AgentRunner
    from agentdeck.store.agent_dir import AgentDir, announce_change
    from agentdeck.system.causes import cause_of
    from agentdeck.system.loading import share_one_heap
    from agentdeck.system.log_file import save_crash


def main(directory: AgentDir, lock: int, channel: socket.socket) -> None:
    def tell_starter(outcome: str) -> None:
        with channel, suppress(OSError):  # the starter may have been killed, which changes nothing
            channel.sendall(outcome.encode(errors="replace"))

    async def run() -> None:
        await AgentRunner(directory).run(lambda: tell_starter("\0"))

    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    faulthandler.enable()
    share_one_heap()
    os.set_inheritable(lock, False)
    channel.set_inheritable(False)
    try:
        if channel.recv(1):
            asyncio.run(run())
    except UserError as error:
        tell_starter(str(error))
    except OSError as error:
        logging.exception("the runner failed")
        tell_starter(f"The agent could not start: {cause_of(error)}.")
    except Exception as error:
        logging.exception("the runner failed")
        tell_starter(f"The runner failed: {error!r}. {save_crash(traceback.format_exc())}")
    finally:
        os.close(lock)
        announce_change()


main(AgentDir(Path(sys.argv[1])), int(sys.argv[2]), socket.socket(fileno=int(sys.argv[3])))
