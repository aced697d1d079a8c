"""A reader who does what docs/getting-started.md says gets what it promises."""

import json

from tests.support.getting_started import Reader, practise
from tests.support.model_server import GREETING
from tests.support.waiting import DEADLINE
from tests.support.world import git


def test_the_page_leads_to_a_landed_task_and_a_real_agent(world, model):
    reader = Reader()
    listing = practise(reader)

    shop = world.home / "practice/shop"
    assert (shop / "README.md").read_text() == "# Shop\nRefunds take 14 days.\n"
    assert git(shop, "log", "--format=%s", "main") == "Explain refunds\nStart"
    assert "refunds" in listing.partition("Explain refunds")[0]
    assert [agent["name"] for agent in json.loads(world.ok("trash", "--json"))] == ["refunds"]

    reader.directory = world.repo
    with reader.run_in_terminal() as terminal:
        terminal.see("fix-flaky-test", GREETING)
        terminal.command("d")
        assert terminal.process.wait(DEADLINE) == 0
    assert "Fix the flaky test" in json.dumps(model.requests)
    assert "```" not in reader.unread
