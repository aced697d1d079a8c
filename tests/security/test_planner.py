"""The mount planner over a real home, under any rules. Nothing is mounted."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentdeck.security.policy.rules import Rules
from agentdeck.security.sandbox.known_paths import boundaries_for, configured_grants
from agentdeck.security.sandbox.layout import MountKind
from agentdeck.security.sandbox.lent import linked_folders
from agentdeck.security.sandbox.planner import Planner
from agentdeck.security.sandbox.toolchains import linked_programs
from tests.support.security import make_spec

WORKTREE = ".local/share/agentdeck/worktrees/shop/a"
OWN = [".local/state/agentdeck/agents/shop.b/status.json", ".config/agentdeck/config.toml"]
CREDENTIALS = [".ssh/id", ".cargo/credentials.toml", "src/dotfiles/aws/credentials"]
GIT = ["src/shop/.git/config", "docs/notes/.git/config"]
ORDINARY = ["docs/a", "docs/notes/b", "docs/deep/private/c", "src/shop/README.md", ".cargo/bin/tool"]
FILES = [*OWN, *CREDENTIALS, *GIT, *ORDINARY, ".bashrc"]
PLACES = [
    "",
    "docs",
    "docs/notes",
    "docs/deep",
    "docs/deep/private",
    "src",
    "src/shop",
    ".ssh",
    ".cargo",
    ".local",
    ".config",
]

places = st.lists(st.sampled_from(PLACES), max_size=2)
narrow_places = st.lists(st.sampled_from(["docs/notes", "docs/deep/private", ".cargo/bin"]), max_size=1)
choices = st.fixed_dictionaries(
    {
        "read": places,
        "write": places,
        "deny": narrow_places,
        "read_only": narrow_places,
        "hide": narrow_places,
        "home_mode": st.sampled_from(["guarded", "casual", "bare"]),
        "gate": st.booleans(),
    }
)
quickly = settings(max_examples=100)


@pytest.fixture(autouse=True)
def furnished(home):
    for name in (*FILES, f"{WORKTREE}/main.py"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("canary")
    (home / ".aws").symlink_to("src/dotfiles/aws")


def plan(home, *, gate=True, home_mode="guarded", hide=(), **lists):
    rules = Rules(**{name: tuple(str(home / place) for place in found) for name, found in lists.items()})
    boundaries = boundaries_for([str(home / place) for place in hide])
    granted = tuple(grant for grant in configured_grants(rules, boundaries, home / WORKTREE) if grant.allowed)
    spec = make_spec(home, boundaries=boundaries, rules=rules, granted=granted, home_mode=home_mode)
    planner = Planner(spec, gate=gate)
    planner.plan()
    return planner


def shown_unasked(planner, home):
    """The files whose content can be read with no ruling."""
    closed = (MountKind.ASK, MountKind.ABSENT, MountKind.COVER, MountKind.PRIVATE)
    return {name for name in FILES if planner.layout.kind_at(str(home / name)) not in closed}


def writable(planner, home):
    return {name for name in FILES if planner.layout.kind_at(str(home / name)) is MountKind.WRITE}


def under(places):
    return {
        name for name in FILES for place in places if f"/{name}".startswith(f"/{place}/" if place else "/")
    }


def test_by_default_only_the_worktree_toolchains_and_settings_need_no_ruling(home):
    planner = plan(home)
    assert shown_unasked(planner, home) == {".cargo/bin/tool", ".bashrc"}
    assert planner.layout.kind_at(str(home / WORKTREE / "main.py")) is MountKind.WRITE
    assert planner.layout.kind_at(str(home / "docs/a")) is MountKind.ASK


def test_a_granted_directory_is_a_real_mount_only_where_there_is_no_gate(home):
    """The control for the properties below."""
    assert shown_unasked(plan(home, write=["docs/deep"], read=[".ssh"]), home) == shown_unasked(
        plan(home), home
    )
    assert writable(plan(home, write=["docs"], gate=False), home) == under(["docs"]) - set(GIT)
    assert ".ssh/id" in shown_unasked(plan(home, read=[".ssh"], gate=False), home)


@quickly
@given(choices)
def test_no_real_mount_shows_what_is_hidden_or_denied(home, chosen):
    assert not shown_unasked(plan(home, **chosen), home) & {*OWN, *under(chosen["hide"] + chosen["deny"])}


@quickly
@given(choices)
def test_credentials_show_only_by_a_grant_of_their_own(home, chosen):
    named = under({".ssh"} & {*chosen["read"], *chosen["write"]})
    assert shown_unasked(plan(home, **chosen), home) & set(CREDENTIALS) <= named


@quickly
@given(choices)
def test_only_what_was_granted_for_writing_is_writable_and_never_git(home, chosen):
    protected = {*GIT, ".bashrc", *under(chosen["read_only"])}
    assert writable(plan(home, **chosen), home) <= under(chosen["write"]) - protected


@quickly
@given(choices)
def test_what_is_protected_in_a_writable_mount_cannot_be_moved_aside(home, chosen):
    """Only a mount point cannot be renamed."""
    layout = plan(home, **chosen).layout
    for mount in layout.mounts.values():
        parent = os.path.dirname(mount.target)
        if mount.kind is not MountKind.WRITE and layout.kind_at(parent) is MountKind.WRITE:
            assert parent in layout.mounts


@quickly
@given(choices, st.sampled_from(PLACES), st.booleans())
def test_a_later_grant_crosses_no_boundary_and_revoking_takes_it_back(home, chosen, place, for_writing):
    planner = plan(home, **chosen)
    shown, open_to_writes = shown_unasked(planner, home), writable(planner, home)
    planner.grant(str(home / place), writable=for_writing)
    assert not shown_unasked(planner, home) & {*OWN, *under(chosen["hide"] + chosen["deny"])}
    assert not writable(planner, home) & set(GIT)
    planner.revoke(str(home / place))
    assert shown_unasked(planner, home) <= shown and writable(planner, home) <= open_to_writes


def test_a_symlink_that_an_agent_left_on_the_search_path_is_not_followed(home):
    def shows_docs_through(link):
        link.symlink_to(home / "docs")
        planner = Planner(make_spec(home, environment={"PATH": str(link)}), gate=True)
        planner.plan()
        return "docs/a" in shown_unasked(planner, home)

    assert not shows_docs_through(home / WORKTREE / "tools")
    assert shows_docs_through(home / "tools")  # the control: the user's own link


@pytest.mark.parametrize("read_only", ["docs", "docs/deep"])
def test_read_only_beats_a_write_grant_at_or_below_it(home, read_only):
    planner = plan(home, write=["docs/deep"], read_only=[read_only], gate=False)
    assert planner.layout.kind_at(str(home / "docs/deep/private/c")) is MountKind.READ


@pytest.mark.parametrize("rule", ["hide", "deny"])
def test_without_the_gate_a_repository_does_not_show_through_a_cover(home, rule):
    planner = plan(home, write=["docs"], gate=False, **{rule: ["docs/notes"]})
    assert shown_unasked(planner, home) & under(["docs"]) == {"docs/a", "docs/deep/private/c"}


def test_without_the_gate_a_grant_of_the_home_leaves_start_up_files_read_only(home):
    found = writable(plan(home, write=[""], home_mode="bare", gate=False), home)
    assert "docs/a" in found and ".bashrc" not in found


@pytest.mark.parametrize("named_by", ["PATH", "needs"])
def test_a_path_may_begin_with_two_slashes(home, named_by):
    written = f"/{home}/docs/notes"
    fields = {"environment": {"PATH": written}} if named_by == "PATH" else {"needs": (Path(written),)}
    layout = Planner(make_spec(home, **fields), gate=True).plan()
    assert layout.kind_at(f"{home}/docs/notes/b") is MountKind.READ


def test_a_link_that_leads_to_itself_costs_only_its_own_entry(home):
    links, tools = home / "docs/notes", [home / f"src/tool{number}" for number in range(20)]
    for tool in tools:
        tool.touch(0o755)
        (links / tool.name).symlink_to(tool)
        (links / f"loop-{tool.name}").symlink_to(links / f"loop-{tool.name}")
    assert set(linked_programs(links)) == set(tools)
    assert linked_folders(make_spec(home, borrowed={links: links})) == []
