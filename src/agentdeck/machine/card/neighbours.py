"""Card entries for the directories beside a checkout that it depends on, such as `../lib`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from agentdeck.api.card import Entry, path_entry
from agentdeck.git.command import fields
from agentdeck.git.worktree.ignored_files import users_checkout
from agentdeck.machine.card.project import Project
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.system.nofollow import read_regular

_TOML_PATH = r"""\bpath\s*=\s*["'](\.\./[^"']+)"""
_GO_PATH = r"(?m)(?:=>|^\s*use|^)\s+(\.\./\S+)"
_PATHS_IN = {
    "Cargo.toml": _TOML_PATH,
    "pyproject.toml": _TOML_PATH,
    "package.json": r'"(?:file|link|portal):(\.\./[^"]+)',
    "requirements.txt": r"(?m)^(?:-e\s+)?(\.\./[^\s\[]+)",
    "go.mod": _GO_PATH,
    "go.work": _GO_PATH,
}
_MAX_MANIFESTS = 200


def find_neighbours(project: Project) -> Iterator[Entry]:
    if not (project.record.at_checkout and (checkout := users_checkout(project.repository))):
        return
    source = checkout.files
    own = [str(source), *(each.checkout for each in project.record.others)]
    manifests = fields(checkout.git("ls-files", "-z", "--", *(f":(glob)**/{name}" for name in _PATHS_IN)))
    for name in sorted(manifests, key=lambda name: name.count("/"))[:_MAX_MANIFESTS]:
        file = source / name
        with suppress(OSError, ValueError):
            for relative in re.findall(_PATHS_IN[file.name], os.fsdecode(read_regular(file, 1 << 20))):
                real = os.path.realpath(file.parent / relative)
                if os.path.exists(real) and not within_any(real, own) and not within(str(source), real):
                    # A stranger's repository can name anything, so Enter alone must not allow it.
                    yield replace(path_entry(real, f"{name} depends on it"), suggested=False)
