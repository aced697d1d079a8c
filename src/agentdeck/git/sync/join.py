"""Joins commits that the user and the agent made at the same time. A rebase cannot: the files are shared."""

import hashlib
from collections.abc import Iterable

from agentdeck.git.command import OWN_IDENTITY, fields
from agentdeck.git.layout import Checkout
from agentdeck.git.sync.advance import changed_entries, load_tree, set_entries
from agentdeck.system.linux.nofollow import read_regular

_COMPARE_LIMIT = 64 << 20


def join(checkout: Checkout, synced: str, users: str, agents: str) -> tuple[str, list[str]]:
    """Returns a merge commit of the two, and the paths where their changes overlapped."""
    git = checkout.repository_git
    scratch = checkout.state / "join.index"
    for leftover in (scratch, scratch.with_suffix(".index.lock")):
        leftover.unlink(missing_ok=True)
    index = {"GIT_INDEX_FILE": str(scratch)}

    def commit(tree: str, parents: Iterable[str], message: str) -> str:
        options = [word for parent in parents for word in ("-p", parent)]
        return git("commit-tree", "--no-gpg-sign", *options, "-m", message, tree, environment=OWN_IDENTITY)

    # Stand-ins make `synced` the merge base even if one side rewrote its history.
    sides = [commit(f"{tip}^{{tree}}", [synced], "stand-in") for tip in (agents, users)]
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    # With no rename detection, every conflict stays at a path that one of the sides has.
    merge = ("-c", "merge.renames=false", "-c", "merge.directoryRenames=false", "merge-tree", *options)
    tree, *conflicts = fields(git(*merge, *sides, environment=index, ok=(0, 1)))
    if conflicts:
        merged = changed_entries(git, agents, tree)
        theirs = changed_entries(git, agents, users)
        entries = {path: entry for path, entry in merged.items() if path not in conflicts}
        # Whoever committed last saw the other's edit in the file, so the version on disk has both.
        entries |= {
            path: theirs[path]
            for path in conflicts
            if path in theirs and _on_disk(checkout, path, theirs[path])
        }
        load_tree(git, index, agents)
        set_entries(git, index, entries)
        tree = git("write-tree", "--missing-ok", environment=index)
        scratch.unlink()
    return commit(tree, [agents, users], f"Merge concurrent commits on {checkout.branch}"), conflicts


def _on_disk(checkout: Checkout, path: str, entry: str) -> bool:
    mode, blob = entry.split()
    try:
        content = read_regular(checkout.files / path, _COMPARE_LIMIT)
    except FileNotFoundError:
        return int(mode) == 0
    except OSError:
        return False
    algorithm = "sha1" if len(blob) == 40 else "sha256"
    return hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content)).hexdigest() == blob
