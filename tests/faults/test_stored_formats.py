"""Files as the first release wrote them still open, and nothing in them is dropped.

Never change those in format_1. A new format gets a directory of its own.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from agentdeck.api.trace import Event, EventType
from agentdeck.config import trust
from agentdeck.git.layout import WorkspaceRecord
from agentdeck.git.snapshots.checkpoints import list_checkpoints
from agentdeck.git.sync.mirror import MirroredRefs
from agentdeck.machine.trash import losses
from agentdeck.security.sandbox.private_home import read_manifest
from agentdeck.store import event_log, last_screen
from agentdeck.store.agent_dir import AgentDir
from agentdeck.store.pane_colors import recall_colors
from agentdeck.store.review_notes import read_notes
from agentdeck.system import paths
from agentdeck.system.nofollow import closing_fd
from agentdeck.tui.state.draft import load_choices
from agentdeck.tui.state.layout import load_layout

FILES = Path(__file__).with_name("format_1")


def read_running_status(place):
    directory = AgentDir(place)
    (place / "status-running.json").replace(directory.status)
    with closing_fd(directory.take_lock()):
        return directory.read_status()


READERS = {
    "agent.json": lambda place: AgentDir(place).read_record(),
    "status.json": lambda place: AgentDir(place).read_status(),
    "status-running.json": read_running_status,
    "screen": lambda place: last_screen.read(AgentDir(place).last_screen),
    "review.json": lambda place: read_notes(AgentDir(place)),
    "workspace.json": WorkspaceRecord.read,
    "checkpoints.json": lambda place: list_checkpoints(SimpleNamespace(state=place)),
    "view.json": lambda place: MirroredRefs.read(SimpleNamespace(state=place)),
    "remains.json": losses.read_remains,
    "home.json": read_manifest,
    "layout.json": lambda place: load_layout(),
    "choices.json": lambda place: load_choices(),
    "pane-colors.json": lambda place: recall_colors(),
}


def known_part(now, then):
    """`now`, without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: known_part(value, then[key]) for key, value in now.items() if key in then}
    if isinstance(now, list) and isinstance(then, list):
        return list(map(known_part, now, then))
    return now


@pytest.mark.parametrize("name", READERS)
def test_a_document_opens_whole(name):
    place = shutil.copytree(FILES, paths.state_dir())
    stored = json.loads((FILES / name).read_bytes())["data"]
    assert known_part(json.loads(msgspec.json.encode(READERS[name](place))), stored) == stored


def test_the_trace_opens_whole_and_goes_on(home):
    path = home / "events.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript((FILES / "events.sql").read_text())
        database.row_factory = sqlite3.Row
        rows = database.execute("SELECT * FROM events")
        stored = [dict(row, argv=json.loads(row["argv"])) for row in rows]
    with closing(event_log.EventLog(path)) as log:
        log.record(Event(type=EventType.EXEC, time=0, argv=("later",)))
    with event_log.reading(path) as database:
        *old, new = map(event_log.event_from_row, database.execute(f"SELECT {event_log.COLUMNS} FROM events"))
    assert known_part(json.loads(msgspec.json.encode(old)), stored) == stored
    assert (new.id, new.argv) == (11, ("later",))


def test_a_trusted_project_file_stays_trusted(world):
    content = world.write(world.repo / ".agentdeck.toml", '[worktree]\ncheck = "echo ok"\n').read_bytes()
    assert trust.trusted_content(world.repo) is None
    record = (FILES / "trust.json").read_text().replace("/home/user", str(world.home))
    world.write(paths.state_dir() / "trust" / f"{paths.repo_key(world.repo)}.json", record)
    assert trust.trusted_content(world.repo) == content
