"""The detached process of one agent: `python -I -m agentdeck.runner NAME CHANNEL`.

It loads while its starter checks the request and prepares the worktree. Then the channel brings the agent's
directory and its lock, which the runner holds for life. It answers with an error, or a NUL once the agent
runs. NAME is only there for `ps` to show.
"""

import os
import sys

if os.fork():  # nobody has to wait for the runner, and it can never get a controlling terminal
    os._exit(0)

from agentdeck.system.loading import load_asyncio, load_libraries, loading

with loading():
    load_libraries()
    from agentdeck.security.tracing.follower_process import fork_follower_early

    fork_follower_early()
    load_asyncio()
    import asyncio
    import faulthandler
    import logging
    import socket
    import traceback
    from contextlib import suppress
    from pathlib import Path

    from agentdeck.api.errors import UserError
    from agentdeck.profiles.carried import carried_variables
    from agentdeck.runner.agent import AgentRunner
    from agentdeck.store.agent_dir import AgentDir, announce_change
    from agentdeck.system.causes import cause_of
    from agentdeck.system.loading import share_one_heap
    from agentdeck.system.log_file import save_crash


_PATH_MAX = 4096


def _adopt(directory: AgentDir) -> None:
    with directory.log.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    record = directory.read_record()
    if record.ticket:
        os.environ.update(carried_variables(Path(record.repo), record.agent))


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
        _adopt(directory)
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


starter = socket.socket(fileno=int(sys.argv[2]))
path, locks, _, _ = socket.recv_fds(starter, _PATH_MAX, 1)
if path:  # or the starter was killed
    main(AgentDir(Path(os.fsdecode(path))), locks[0], starter)
