from pathlib import Path

from agentdeck.store.agent_dir import list_agents
from tests.support.git_lab import PRELUDE
from tests.support.waiting import eventually


def test_a_runner_with_no_token_to_swap_never_loads_openssl(world):
    world.new("a", f"{PRELUDE}save a; sleep infinity")
    eventually(lambda: (work := list_agents()[0][0].status.work) and work.ahead)
    mapped = Path(f"/proc/{list_agents()[0][0].status.runner_pid}/maps").read_text()
    assert "msgspec" in mapped
    assert "/_ssl." not in mapped
    assert "/_hashlib." not in mapped
