"""An agent's settings and login, where one of its variables has moved them."""

import json

from agentdeck.profiles.catalog import load_profiles
from agentdeck.profiles.settings_files import own_path
from agentdeck.security.sandbox.known_paths import boundaries_for
from tests.support.agent_setup import state_of


def test_gemini_gets_the_settings_below_its_own_home(world, monkeypatch):
    world.write(".gemini/settings.json", '{"whose": "private"}')
    world.write("job/.gemini/settings.json", '{"whose": "job"}')

    def whose():
        return json.loads(state_of("gemini", world.repo).files[world.home / ".gemini/settings.json"])["whose"]

    assert whose() == "private"
    monkeypatch.setenv("GEMINI_CLI_HOME", str(world.home / "job"))
    assert whose() == "job"


def test_every_state_that_can_be_moved_still_counts_as_credentials(home, monkeypatch):
    movable = {name: each for name, each in load_profiles(None).items() if each.state_variable}
    assert movable
    for name, profile in movable.items():
        before = boundaries_for().credentials
        monkeypatch.setenv(profile.state_variable.partition("/")[0], str(home / "moved" / name))
        place = str(own_path(profile, profile.state[0]))
        assert place not in before and place in boundaries_for().credentials, name
