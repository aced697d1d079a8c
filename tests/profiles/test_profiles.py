import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.api.errors import UserError
from agentdeck.api.usage import Usage, describe_figures, describe_total, format_count
from agentdeck.profiles.catalog import find_profile
from agentdeck.profiles.command import InitialInput, launch_for
from agentdeck.profiles.conversations import latest_conversation
from agentdeck.profiles.settings_files import parse
from agentdeck.profiles.state_rules import common_screens, match_rules
from agentdeck.profiles.usage import FileTally
from tests.support.agent_setup import state_of

REPO, WORKTREE = Path("/src/shop"), Path("/worktrees/a")


def record(*command, **fields):
    fixed = {"name": "a", "repo": str(REPO), "branch": "b", "worktree": str(WORKTREE), "agent": None}
    return AgentRecord(command=command, sandbox=Backend.BWRAP, **{**fixed, "created": 0, **fields})


def write(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"/src": "TRUST_FOLDER"}, "TRUST_FOLDER"),
        ({"/src": "TRUST_FOLDER", "/src/shop": "DO_NOT_TRUST"}, "DO_NOT_TRUST"),
        ({"/src/other": "TRUST_PARENT"}, "TRUST_PARENT"),
        ({"/src/other": "TRUST_FOLDER", "/src/sho": "TRUST_FOLDER"}, None),
    ],
)
def test_the_worktree_gets_the_repositorys_trust_and_no_more(home, table, expected):
    file = write(home / ".gemini/trustedFolders.json", table)
    copy = json.loads(state_of("gemini", REPO, WORKTREE).files[file])
    assert copy == (dict.fromkeys((str(REPO), str(WORKTREE)), expected) if expected else {})


def test_the_copy_has_the_users_mcp_servers_but_no_other_project(home):
    servers = {"docs": {"command": "docs-server"}}
    file = write(home / ".claude.json", {"mcpServers": servers, "projects": {"/other": {"history": ["x"]}}})
    copy = json.loads(state_of("claude", REPO, WORKTREE).files[file])
    assert (copy["mcpServers"], copy["projects"]) == (servers, {})


def test_a_hooks_script_is_shown_but_not_the_data_that_it_names(home):
    script, data = write(home / "tools/notify.py"), write(home / "tools/token")
    hooks = {"Stop": [{"hooks": [{"command": f'python "$HOME/tools/notify.py" {data}'}]}]}
    write(home / ".claude/settings.json", {"hooks": hooks})
    assert set(state_of("claude", REPO, WORKTREE).needs) == {script}


def test_only_the_providers_that_the_user_has_are_reachable(home, monkeypatch):
    assert state_of("pi", REPO).hosts == []
    write(home / ".pi/agent/auth.json", {"groq": {"type": "api_key"}})
    monkeypatch.setenv("XAI_API_KEY", "x")
    assert state_of("pi", REPO).hosts == ["api.groq.com:443", "api.x.ai:443", "auth.x.ai:443"]


def test_settings_are_taken_from_where_the_xdg_variables_put_them(home, monkeypatch):
    write(home / "data/opencode/auth.json", {"groq": {}})
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    files = state_of("opencode", REPO, WORKTREE).files
    assert files == {home / ".local/share/opencode/auth.json": b'{"groq": {}}\n'}


def test_settings_may_have_comments_and_last_commas():
    text = b'\xef\xbb\xbf{"url": "http://a/*b*/,}", /* c */ "list": [1, // d\r\n ],}'
    assert parse("x.jsonc", text) == {"url": "http://a/*b*/,}", "list": [1]}


def test_the_users_own_overlay_is_kept():
    claude, opencode = find_profile("claude", None), find_profile("opencode", None)
    argv = launch_for(
        claude, record("claude", "--settings", '{"theme": "x"}'), InitialInput(), Path("/f"), {}
    ).argv
    assert len(argv) == 3 and {"theme", "sandbox", "statusLine"} == json.loads(argv[2]).keys()
    inherited = {"OPENCODE_CONFIG_CONTENT": '{"plugin": ["mine"]}'}
    environment = launch_for(opencode, record("opencode"), InitialInput(), Path("/f"), inherited).environment
    assert json.loads(environment["OPENCODE_CONFIG_CONTENT"])["plugin"][0] == "mine"


def test_a_broken_screen_rule_is_named(home):
    config = home / ".config/agentdeck/config.toml"
    write(config).write_text('[agents.mine]\nscreens = [{state = "idle", match = "("}]')
    with pytest.raises(UserError, match=r"config.toml.*2.*regular expression"):
        find_profile("mine", None)


@pytest.mark.parametrize(
    ("agent", "screen", "expected"),
    [
        (
            "claude",
            "│ Do you want to proceed?\n│ ❯ 1. Yes\n│   2. No\n",
            ("waiting", "Do you want to proceed?"),
        ),
        ("claude", "● Do you want to proceed?\n\n❯ \n  ? for shortcuts", None),
        ("claude", "✽ Musing… (esc to interrupt)\n❯", ("working", None)),
        (
            "codex",
            "Would you like to run the following command?\n\n  $ make\n› 1. Yes\n  Press enter to confirm",
            ("waiting", "make"),
        ),
        ("gemini", "Thinking... (esc to cancel, 0s)\n> Type your message", ("working", None)),
        (None, "Enter passphrase for key 'a': ", ("waiting", "Enter passphrase for key 'a'")),
        (None, "Continue? [Y/n] y\n$ ", None),
    ],
)
def test_screen_rules(agent, screen, expected):
    assert match_rules(find_profile(agent, None).screens or common_screens(), screen) == expected


def test_the_latest_conversation_of_this_worktree_is_found(home):
    def talk(name, modified, **fields):
        line = {"type": "user", "sessionId": name, "cwd": str(WORKTREE), **fields}
        os.utime(write(home / f".claude/projects/p/{name}.jsonl", line), (modified, modified))

    claude = find_profile("claude", None)
    talk("old", 100)
    talk("new", 200)
    talk("elsewhere", 300, cwd="/other")
    talk("empty", 300, type="summary")
    talk("flag", 300, sessionId="--dangerously-skip-permissions")
    assert latest_conversation(claude, record(), home).id == "new"
    assert latest_conversation(claude, record(created=250), None) is None  # the user's own
    assert latest_conversation(claude, record(created=250), home).id == "new"  # the clock was set back


def test_usage_counts_each_reply_once_and_waits_for_whole_lines(home):
    def reply(identifier, output):
        usage = {"input_tokens": 10, "cache_read_input_tokens": 100, "output_tokens": output}
        return {"type": "assistant", "message": {"id": identifier, "usage": usage}}

    file = write(home / "talk.jsonl", reply("a", 1), reply("a", 5), [], {"type": "assistant", "message": 3})
    tally = FileTally(find_profile("claude", None).usage, file)
    rest = json.dumps(reply("b", 1)) + "\n"
    for more, expected in (("x" * (5 << 20) + "\n", 115), (rest[:20], 115), (rest[20:], 226)):
        file.write_text(file.read_text() + more)
        while tally.read_on():
            pass
        assert tally.usage == Usage(tokens=expected)


def test_what_is_unknown_is_shown_so():
    known = Usage("m", 24_000, 200_000, 340_000, 1.2)
    assert (describe_figures(known), describe_figures(Usage(context=950))) == ("12% 340k $1.20", "950 ? $?")
    assert describe_total([known, Usage(tokens=10_000), Usage()]) == "350k tokens · $1.20+"
    assert describe_total([Usage()]) == ""
    assert [format_count(count) for count in (999, 1000, 9960, 999_600)] == ["999", "1.0k", "10k", "1.0M"]


def test_the_built_in_profiles_read_the_same_in_any_locale():
    script = "from agentdeck.profiles import catalog, state_rules as rules\n"
    script += "print(ascii([catalog.load_profiles(None), rules.common_screens()]))"
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    usual, other = (
        subprocess.check_output([sys.executable, "-c", script], env=env) for env in (None, ascii_only)
    )
    assert usual == other and b"\\u" in usual
