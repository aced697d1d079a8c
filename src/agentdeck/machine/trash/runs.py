"""What `agentdeck run` left, in the trash. It has only files: no work in git, and nothing to resume."""

import os
import time

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.work import storable
from agentdeck.machine.trash.places import trash_dir, trash_key
from agentdeck.security.workdir.search import entries_below
from agentdeck.store.agent_dir import AgentDir, announce_change
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir
from agentdeck.system.trees import move_tree, remove_tree


def move_to_trash(directory: AgentDir, summary: str) -> None:
    """The caller holds its lock."""
    remove_tree(directory.sandbox)
    remove_tree(directory.code)
    agent = directory.read()
    directory.write_status(agent.status.stopped(time.time(), summary))
    make_private_dir(trash_dir())
    directory.path.rename(trash_dir() / trash_key(agent))
    announce_change()


def repositories_left_by(directory: AgentDir) -> list[str]:
    """These never expire: the user may have made one, and worked in it, while the command ran."""
    top = str(directory.set_aside)
    found = (entry.path for entry in entries_below(top) if entry.name == ".git" and entry.is_dir())
    return [storable(f"the repository {os.path.relpath(path, top)}") for path in found]


def restore_run(agent: Agent) -> Agent:
    """Returns it with the folder as its worktree. Back in their places, the risky files would run."""
    directory = AgentDir(trash_dir() / agent.key)
    folder = paths.data_dir() / "restored" / agent.key.partition(".")[2]
    make_private_dir(folder.parent)
    if not folder.exists():  # or else an earlier try was killed
        move_tree(directory.left, folder)
    directory.delete()
    return replace(agent, record=replace(agent.record, worktree=str(folder)))
