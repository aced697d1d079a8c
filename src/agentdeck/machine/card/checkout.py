"""Card entries for what the checkout has and a worktree lacks: ignored files and uncommitted changes."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import PurePath

from agentdeck.api.card import Change, Effect, Entry, EntryKind, note_entry, path_entry
from agentdeck.api.work import name_list
from agentdeck.git.checkout_state import left_behind
from agentdeck.git.worktree.ignored_files import copied_names, users_checkout
from agentdeck.git.worktree.local_files import local_files
from agentdeck.machine.card.project import Project
from agentdeck.profiles.catalog import load_profiles
from agentdeck.security.policy.boundaries import within_any

UNCOMMITTED = "uncommitted changes"

# Settings that are kept out of git. That is usually done because they hold a secret, so all count as one.
_SETTINGS = (
    *(".env", ".env.*", "*.env", ".envrc", ".flaskenv", ".dev.vars", ".npmrc", ".pypirc", ".yarnrc*"),
    *("*.local", "*.local.*", "*-local.*", "local.*", "local_settings.*", "*.override.*", "*.tfvars"),
    *("*secret*", "*credential*", "*.key", "*.pem", "database.yml", "config.*", "settings.*"),
)
_VERSIONS = (".tool-versions", ".nvmrc", ".*-version")
_LITTER = ("*.py[co]", "*.[oa]", "*.so", "*.class", "*.log", "*.sw?", "*~", "*.bak", "*.orig", ".DS_Store")
_MAX_FILES = 8


def find_left_behind(project: Project) -> Iterator[Entry]:
    if not (checkout := users_checkout(project.repository)):
        return
    source = checkout.files
    uncommitted, ignored = left_behind(checkout.git)
    if not (uncommitted or ignored):
        return
    copied = copied_names(checkout, project.config.worktree.copy) + local_files(
        checkout, project.profile.local
    )
    if not project.base and (changed := [name for name in uncommitted if not within_any(name, copied)]):
        yield note_entry(UNCOMMITTED, f"left behind in your checkout: {name_list(changed)}")
    files = [
        name
        for name in sorted(ignored, key=lambda name: name.count("/"))
        if not name.endswith("/") and not _is_named(name, _LITTER) and not within_any(name, copied)
    ]
    settings = [name for name in files if _is_named(name, (*_SETTINGS, *_VERSIONS))]
    offered = [name for name in settings if not _is_another_agents(name, project)][:_MAX_FILES]
    for name in offered:
        reason, secret = "ignored by git", not _is_named(name, _VERSIONS)
        if project.record.at_checkout:
            yield path_entry(str(source / name), reason, secret=secret)
        else:  # nothing lies under the worktree that a grant could show
            yield Entry(
                kind=EntryKind.COPY,
                target=str(source / name),
                reason=reason,
                changes=(Change(("worktree", "copy"), (name,)),),
                effect=Effect.NEXT_TASK,
                secret=secret,
            )
    if others := [name for name in files if name not in offered]:
        yield note_entry("other ignored files", f"left behind, unless in worktree.copy: {name_list(others)}")


def _is_another_agents(name: str, project: Project) -> bool:
    """Such as CLAUDE.local.md, which means nothing to Codex."""
    if name.startswith(".env"):  # the usual case, without reading every profile
        return False
    profiles = load_profiles(project.repository.root).values()
    places = (PurePath(name), *PurePath(name).parents[:-1])
    return any(place.match(pattern) for each in profiles for pattern in each.local for place in places)


def _is_named(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(PurePath(name).name, pattern) for pattern in patterns)
