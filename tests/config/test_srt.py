import json
from pathlib import Path

import pytest

from agentdeck.api.errors import UserError
from agentdeck.config.schema import Config
from agentdeck.config.srt import apply_srt_settings

RULES = {"network": {"allowedDomains": []}}


def apply(home, settings):
    (home / "shop").mkdir(exist_ok=True)
    text = settings if isinstance(settings, str) else json.dumps(settings, indent=1)
    (home / "shop/srt.json").write_text(text, "utf-8-sig", newline="\r\n")
    return apply_srt_settings(Config(), Path("~/shop/srt.json"), home / "shop")


def test_rules_are_carried_over_and_other_settings_are_pointed_out(home):
    policy = apply(
        home,
        {
            "network": {
                "allowedDomains": ["*.Example.test"],
                "deniedDomains": ["*:22"],
                "allowUnixSockets": ["/s"],
            },
            "filesystem": {
                "denyRead": ["~/.ssh"],
                "allowRead": ["../büro"],
                "allowWrite": [".", "out/**"],
                "denyWrite": [".env"],
            },
            "enableWeakerNestedSandbox": False,
        },
    )
    network, files = policy.config.sandbox.network, policy.config.sandbox.files
    assert (network.allow, network.deny) == (("*.example.test",), ("*:22",))
    assert (files.hide, files.read) == ((f"{home}/.ssh",), (f"{home}/büro",))
    assert (files.write, files.read_only) == ((f"{home}/shop", f"{home}/shop/out"), (f"{home}/shop/.env",))
    assert [notice.rpartition(": ")[2] for notice in policy.notices] == ["network.allowUnixSockets"]


def test_an_allowed_path_shows_through_a_denied_directory(home):
    for name in ("data/open", "data/closed", "data/open/key"):
        (home / name).mkdir(parents=True)
    rules = {"denyRead": ["~", "~/data/open/key"], "allowRead": ["~/data/open"]}
    hidden = apply(home, {"filesystem": rules}).config.sandbox.files.hide
    assert set(hidden) == {f"{home}/.gitconfig", f"{home}/data/closed", f"{home}/data/open/key"}


def test_patterns_stand_for_what_exists(home):
    (home / "shop/.deep").mkdir(parents=True)
    for name in ("a.pem", ".deep/b.pem", "c.txt"):
        (home / "shop" / name).touch()
    hidden = apply(home, {"filesystem": {"denyRead": ["**/*.pem"]}}).config.sandbox.files.hide
    assert hidden == (f"{home}/shop/.deep/b.pem", f"{home}/shop/a.pem")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("", "it is empty"),
        ("{}", "holds no rules"),
        ("[]", "expected a JSON object"),
        ('{\n"network": {,}}', ":2: this is not valid JSON"),
        ('{\n// mine\n"network": {}}', ":2: .* no comments"),
        ('{"network": {"allowedDomains": ["a.test",\n]}}', ":[12]: .* no comma"),
        ("{\n“network”: {}}", ":2: .* typographic quote"),
        ({"network": []}, ":2: network: expected an object"),
        ({"network": {"allowedDomains": "a.test"}}, ":3: network.allowedDomains: expected a list"),
        ({"network": {"allowedDomains": ["a.test", "http://b.test"]}}, ":5: .* is not a host"),
        ({"network": {"denyDomains": ["a.test"]}}, "Did you mean deniedDomains"),
        ({"denyRead": ["~/.ssh"]}, "Did you mean filesystem.denyRead"),
        ('{"filesystem": {"denyRead": ["a"], "denyRead": []}}', "given twice"),
        ({"filesystem": {"denyRead": ["/**/*.pem"]}}, "whole machine"),
        ({"filesystem": {"denyRead": ["~/.ssh "]}}, ":4: .* ends with a space"),
        ({**RULES, "credentials": {"files": [{"path": " ~/.netrc"}]}}, ":8: .* ends with a space"),
        ({**RULES, "credentials": {"envVars": [{"name": "TOKEN "}]}}, ":8: .* just the name of a variable"),
        ({**RULES, "credentials": {"envVars": ["TOKEN"]}}, 'objects with a "name"'),
        ({**RULES, "credentials": {"envvars": [{"name": "TOKEN"}]}}, "Did you mean envVars"),
        ({**RULES, "credential": {"envVars": [{"name": "TOKEN"}]}}, "Did you mean credentials"),
    ],
)
def test_an_empty_or_invalid_file_is_refused(home, settings, message):
    with pytest.raises(UserError, match=message):
        apply(home, settings)
