"""A file may go between the listing of its directory and the look at it. That costs nothing else."""

import os
from contextlib import nullcontext

import pytest

from agentdeck.machine.run.guards import guard_for
from agentdeck.security.sandbox.layout import MountKind
from agentdeck.security.sandbox.linux.bubblewrap import _system_secrets
from agentdeck.security.sandbox.planner import Planner
from agentdeck.security.workdir.search import Kind
from agentdeck.system.symlinks import resolve_noting_links
from tests.support.security import make_spec


@pytest.fixture(autouse=True)
def delete_after_listing(home, monkeypatch):
    """A file named `gone` comes first in its listing, and is deleted before anybody sees that."""
    scandir = os.scandir

    def listing(directory):
        if not os.path.lexists(f"{directory}/gone"):
            return scandir(directory)
        entries = sorted(scandir(directory), key=lambda entry: entry.name != "gone")
        os.unlink(entries[0].path)
        return nullcontext(entries)

    monkeypatch.setattr(os, "scandir", listing)


def test_the_search_of_a_directory_still_finds_its_risky_files(home):
    (home / "project").mkdir()
    (home / "project/.envrc").touch()
    os.mkfifo(home / "project/gone")
    assert guard_for(f"{home}/project").search.run() == {f"{home}/project/.envrc": Kind.RISKY}


def test_what_only_root_may_read_is_still_found(home, monkeypatch):
    (home / "etc").mkdir(0o755)
    (home / "etc/gone").touch()
    (home / "etc/shadow").touch(0o600)
    monkeypatch.setattr(os, "getuid", lambda: 0)
    assert list(_system_secrets(f"{home}/etc")) == [f"{home}/etc/shadow"]


def test_a_casual_home_is_still_planned(home):
    (home / ".config").mkdir(exist_ok=True)
    (home / ".config/gone").touch()
    (home / ".config/notes").touch()
    layout = Planner(make_spec(home, home_mode="casual"), gate=True).plan()
    assert layout.kind_at(f"{home}/.config/notes") is MountKind.COPY


def test_a_path_is_still_followed(home, monkeypatch):
    readlink = os.readlink
    (home / "link").symlink_to("elsewhere")

    def too_late(path):
        if path == f"{home}/link":
            os.unlink(path)
        return readlink(path)

    monkeypatch.setattr(os, "readlink", too_late)
    assert resolve_noting_links(f"{home}/link", {}) == f"{home}/link"
