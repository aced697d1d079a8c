import fcntl
import os
from types import SimpleNamespace

import pytest

from agentdeck.store import agent_dir
from agentdeck.store.agent_dir import AgentDir


def test_a_look_at_the_lock_does_not_pass_for_a_holder(home, monkeypatch):
    directory = AgentDir(home)
    with directory.lock.open("w") as look:
        fcntl.flock(look, fcntl.LOCK_SH)  # as another process has it in the middle of `is_locked`
        monkeypatch.setattr(agent_dir, "time", SimpleNamespace(sleep=lambda _: look.close()))
        lock = directory.take_lock(wait=False)
    with pytest.raises(BlockingIOError):
        directory.take_lock(wait=False)
    os.close(lock)
