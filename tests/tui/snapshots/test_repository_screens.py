"""A request that offers a worktree of another repository."""

import pytest
from msgspec.structs import replace

from agentdeck.api.requests import AccessKind, Choice
from tests.tui.snapshots.test_inbox_screens import PHONE, stage, waiting
from tests.tui.snapshots.test_screens import matches  # noqa: F401


@pytest.mark.parametrize("size", [(80, 24), PHONE], ids=["80x24", "phone"])
def test_offer_of_a_worktree(matches, monkeypatch, size):  # noqa: F811
    status = waiting(AccessKind.WRITE, "/srv/lib/src", 9)
    choices = (
        Choice("file", "/srv/lib/src/tax.py"),
        Choice("directory", "/srv/lib/src"),
        Choice("repository", "/srv/lib"),
    )
    request = replace(status.requests[0], intent="change tax.py", choices=choices, repository="/srv/lib")
    stage(monkeypatch, ("refunds", replace(status, requests=(request,)), ""))
    assert matches("^i", size)
