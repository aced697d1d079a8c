"""The files that differ between two trees, with their counts and their risks."""

import io
import os
import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from agentdeck.git import guard
from agentdeck.git.command import Git, GitError, fields, lines
from agentdeck.git.settings import Settings
from agentdeck.model.risk import CONTENT_LIMIT, blobs_to_read, risk_of
from agentdeck.model.work import FileChange

_DIFF = ("diff-tree", "-r", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")


def changed_paths(git: Git, old: str, new: str) -> list[str]:
    return fields(git(*_DIFF, "-z", "--name-only", "--no-renames", old, new, "--")) if old != new else []


def list_changes(git: Git, old: str, new: str, *, counted: bool = True) -> list[FileChange]:
    """Without `counted` there are no renames and no counts, and no blob is read."""
    options = ("-M", "--numstat") if counted else ("--no-renames",)
    words = iter(fields(git(*_DIFF, "-z", "--raw", *options, old, new, "--")))
    changes: dict[str, FileChange] = {}
    for word in words:
        if word.startswith(":"):
            old_mode, mode, old_blob, blob, letter = word[1:].split(" ")
            old_path = next(words) if letter.startswith("R") else None
            path = next(words)
            changes[path] = FileChange(
                path=path, old_path=old_path, old_mode=old_mode, mode=mode, old_blob=old_blob, blob=blob
            )
            continue
        added, removed, path = word.split("\t", 2)
        if not path:  # a rename: its two names follow
            _, path = next(words), next(words)
        if added != "-":
            changes[path] = replace(changes[path], added=int(added), removed=int(removed))
    return list(changes.values())


def with_risks(git: Git, changes: Sequence[FileChange], settings: Settings) -> list[FileChange]:
    texts = _read_texts(git, {blob for change in changes for blob in blobs_to_read(change) if blob})
    run_by_git = _paths_run_by_git(settings)
    return [replace(change, risk=risk_of(change, texts, run_by_git)) for change in changes]


def patch(git: Git, old: str, new: str, paths: Sequence[str] = (), prefix: str = "") -> str:
    names = (f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
    return git("-c", "core.quotePath=false", *_DIFF, "-p", "-M", *names, old, new, "--", *paths)


def merge_trees(git: Git, ours: str, theirs: str, *, may_fetch: bool = False) -> tuple[str, list[str]]:
    """The merged tree, and the files in conflict."""
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    variables = {"GIT_NO_LAZY_FETCH": "0"} if may_fetch else {}
    output = io.BytesIO()
    try:
        git("merge-tree", *options, ours, theirs, environment=variables, output=output, timeout=300)
    except GitError as error:
        if error.status != 1 or not output.tell():
            raise
        tree, *conflicts = fields(os.fsdecode(output.getvalue()))
        return tree, conflicts or ["(a renamed directory)"]  # the one conflict that has no file
    return fields(output.getvalue().decode())[0], []


def _read_texts(git: Git, blobs: Collection[str]) -> dict[str, str]:
    if not blobs:
        return {}
    rows = [row.split() for row in git("cat-file", "--batch-check", input=lines(blobs)).split("\n")]
    sizes = {row[0]: int(row[2]) for row in rows if len(row) == 3 and int(row[2]) <= CONTENT_LIMIT}
    output = io.BytesIO()
    git("cat-file", "--batch", input=lines(sizes), output=output)
    output.seek(0)
    texts = {}
    for blob, size in sizes.items():
        output.readline()
        texts[blob] = output.read(size + 1)[:size].decode(errors="replace")
    return texts


def _paths_run_by_git(settings: Settings) -> set[str]:
    """The hook directory, and whatever the user's filters and drivers name, where those are relative."""
    known = dict(settings)
    commands = " ".join(known.get(key, "") for key in guard.replaced_commands(settings))
    words = [word for word in re.findall(r"[\w./-]+", commands) if "/" in word or "." in word]
    places = [known.get("core.hookspath", ""), known.get("core.fsmonitor", ""), *words]
    return {os.path.normpath(place) for place in places if place and not os.path.isabs(place)}
