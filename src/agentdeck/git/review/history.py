"""What a merge would put into the target's history, beyond the change that a diff shows.

A file that one commit adds and the next removes is in no diff, yet anyone who gets the branch can read
it. The same holds for a key that was pasted into a file and taken out again, or into a commit's message.
A squash leaves all of these behind.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from agentdeck.api.work import ABSENT, GITLINK, FileChange
from agentdeck.git.blobs import BlobCache
from agentdeck.git.command import Git, fields
from agentdeck.git.review.changes import changes_by_commit, measured
from agentdeck.git.review.secret_search import SecretSearch, secrets_in

_secrets = BlobCache(SecretSearch)


def versions_in(git: Git, tip: str, known: str) -> list[FileChange]:
    """Every version of a file that the commits from `known` to `tip` bring, oldest first."""
    commits = git("rev-list", "--reverse", "--topo-order", tip, "--not", known, "--")
    # With -c, a merge lists only what it has that none of its parents has.
    changes = changes_by_commit(git, commits, "-c")
    return [version for versions in changes.values() for version in versions if version.mode != ABSENT]


def vanished_files(
    git: Git, versions: Sequence[FileChange], files: Sequence[FileChange], result: str
) -> list[FileChange]:
    """The last version of each file that was added and is gone again, unless it was only renamed."""
    versions = [version for version in versions if version.mode != GITLINK]  # those have no content
    added = {version.path for version in versions if version.old_mode == ABSENT}
    gone = added - {path for change in files for path in (change.path, change.old_path)}
    if gone:
        gone -= set(fields(git("ls-tree", "-r", "-z", "--name-only", result)))
    shown = {blob for change in files for blob in (change.blob, change.old_blob)}
    last = {each.path: each for each in versions if each.path in gone and each.blob not in shown}
    return measured(
        git, [_only_in_history(each, f"added and removed; see {each.commit[:12]}") for each in last.values()]
    )


def with_secrets(git: Git, versions: Sequence[FileChange], files: Sequence[FileChange]) -> list[FileChange]:
    """Flags each file that a commit has put a secret in, and adds those that `files` lacks."""
    brought = {version.blob for version in versions if version.mode != GITLINK}
    if not any(_secrets.of(git, brought).values()):
        return list(files)
    found = _secrets.of(git, {blob for change in (*versions, *files) for blob in change.blobs})
    by_path = {change.path: change for change in files}
    # Those that the target has already are not news, wherever they move.
    had = {change.old_blob for change in files} | ({each.old_blob for each in versions} - brought)
    old = {secret.text for blob in had for secret in found.get(blob, ())}
    staying = {
        secret.text for change in files if not change.only_in_history for secret in found.get(change.blob, ())
    }
    for version in reversed(versions):
        for secret in (each for each in found.get(version.blob, ()) if each.text not in old):
            change, risk = by_path.get(version.path), f"looks like a secret ({secret.kind})"
            past = f"{risk} on line {secret.line}; see {version.commit[:12]}"
            if not change or change.only_in_history:
                by_path[version.path] = _only_in_history(version, past)
            elif secret.text in staying:
                by_path[version.path] = replace(change, risk=change.risk or risk)
            else:
                by_path[version.path] = replace(change, history_risk=past, commit=version.commit)
    return measured(git, list(by_path.values()))


def messages_with_secrets(git: Git, tip: str, known: str) -> list[FileChange]:
    """Each is stored and listed as if it were a file, so that it is shown and accepted like one."""
    listing = git("log", "--no-show-signature", "-z", "--format=%H%n%B", tip, "--not", known, "--")
    found = []
    for entry in fields(listing):
        commit, _, message = entry.partition("\n")
        if secrets := secrets_in(message):
            blob = git("hash-object", "-w", "--stdin", input=message)
            version = FileChange(path=f"(message of {commit[:12]})", mode="100644", blob=blob, commit=commit)
            risk = f"looks like a secret ({secrets[0].kind}) on line {secrets[0].line}"
            found.append(_only_in_history(version, risk))
    return measured(git, found)


def _only_in_history(version: FileChange, risk: str) -> FileChange:
    return replace(version, old_mode=ABSENT, old_blob="", only_in_history=True, history_risk=risk)
