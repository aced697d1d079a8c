"""What a sandbox gets unasked, but through the gate, since a real mount of it would open too much."""

import os
from pathlib import Path

from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.sandbox import known_paths
from agentdeck.security.sandbox.scanning import entries_of
from agentdeck.security.spec import SandboxSpec
from agentdeck.system import paths


def lent_grants(spec: SandboxSpec) -> list[Grant]:
    return [
        *(Grant(AccessKind.READ, path, True, Scope.ALWAYS) for path in linked_folders(spec)),
        *(Grant(AccessKind.WRITE, path, True, Scope.ALWAYS) for path in around_configuration(spec)),
    ]


def linked_folders(spec: SandboxSpec) -> list[str]:
    """Skills and the like that are links to the user's folders. Such a folder is often a whole project."""
    home = paths.home()
    entries = (entry for source in spec.borrowed.values() for entry in entries_of(str(source)))
    folders = {os.path.realpath(entry) for entry in entries if entry.is_symlink() and os.path.isdir(entry)}
    if not folders:
        return []
    wide = (home, spec.repo, "/tmp", "/var/tmp", *(home / name for name in known_paths.home_rules().split))
    not_lent = (*spec.workdirs, *spec.tops, *spec.rules.write, *known_paths.SYSTEM)
    return sorted(
        folder
        for folder in folders
        if Path(folder) in spec.needs
        and folder not in spec.boundaries.credentials
        and not any(within(str(place), folder) for place in wide)
        and not within_any(folder, not_lent)
        and not (spec.home_mode == "bare" and within(folder, str(home)))
    )


def around_configuration(spec: SandboxSpec) -> list[str]:
    """The parts of the working directory that hold a file of agentdeck's configuration, or a link to one.

    A mount over that file would not do: it falls off as soon as the user's editor replaces the file.
    """
    workdir, found = str(spec.workdir), set()
    if not spec.workdir_is_writable:
        return []
    places = known_paths.configuration_places()
    for path in (*places.links, *(path for path in places.real if not os.path.isdir(path))):
        parent = next(str(parent) for parent in Path(path).parents if parent.is_dir())
        if within(parent, workdir) and not spec.boundaries.is_hidden(parent):
            found.add(parent)
    return sorted(found)
