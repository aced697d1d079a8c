"""Card entries for where a project fetches from: its package indexes and its git remotes."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from agentdeck.api.card import Entry, host_entry, path_entry
from agentdeck.git.checkout_state import fetch_urls, tracked_names
from agentdeck.git.command import Git
from agentdeck.git.worktree.ignored_files import users_checkout
from agentdeck.machine.card.project import Project
from agentdeck.security.network.indexes import Indexes
from agentdeck.security.policy.hosts import join_target, normalise_host
from agentdeck.system import paths

_MANIFEST_DEPTH = 2  # deeper ones are mostly fixtures and examples
_PORTS = {"https": 443, "http": 80, "ssh": 22, "git": 9418}
_SCP_FORM = re.compile(r"[^/]+?:(?!//)")


def find_indexes(project: Project) -> Iterator[Entry]:
    if project.confined and (checkout := users_checkout(project.repository)):
        names = tracked_names(checkout.git, _MANIFEST_DEPTH)
        for host, tools in Indexes(os.environ, paths.home()).needed_for(names).items():
            yield host_entry(host, f"the package index of {' and '.join(tools)}")


def find_remotes(project: Project) -> Iterator[Entry]:
    if not project.confined:
        return
    for name, written in fetch_urls(Git(project.repository.common_dir)).items():
        url = f"ssh://{written.partition(':')[0]}" if _SCP_FORM.match(written) else written
        if url.startswith("file://") or "://" not in url:
            path = unquote(url.removeprefix("file://")) if "://" in url else os.path.expanduser(url)
            if directory := _git_directory(os.path.join(project.repository.root, path)):
                yield path_entry(directory, f"the git remote {name}")
        elif host := _host_of(url):  # off by default, since a forge also takes uploads from anyone
            yield replace(host_entry(host, f"the git remote {name}"), suggested=False, needed=False)


def _git_directory(path: str) -> str | None:
    """As git looks for it. The work tree around it stays closed."""
    places = (f"{path}/.git", path, f"{path}.git/.git", f"{path}.git")
    return next((os.path.realpath(place) for place in places if os.path.isfile(f"{place}/HEAD")), None)


def _host_of(url: str) -> str | None:
    with suppress(ValueError, KeyError):
        parts = urlsplit(url)
        return join_target(normalise_host(parts.hostname or ""), parts.port or _PORTS[parts.scheme])
    return None
