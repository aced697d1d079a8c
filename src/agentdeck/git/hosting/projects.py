"""Tells from a remote's URL which forge it is on, and which project it is there.

A host counts only if `gh` or `glab` is set up for it, so that neither takes a token to some other server.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.git.command import host_environment, run
from agentdeck.git.hosting.forge import Forge, Project
from agentdeck.git.hosting.github import GitHub
from agentdeck.git.hosting.gitlab import GitLab
from agentdeck.git.hosting.remotes import Remotes
from agentdeck.git.settings import without_credentials
from agentdeck.security.forges.formats import yaml_tables
from agentdeck.system.programs import find_program

_URL = re.compile(r"(?P<scheme>[\w+]+)://(?:[^/]*@)?(?P<host>\w[\w.-]*(?::\d+)?)/(?P<path>.+)")
_SCP_LIKE = re.compile(r"(?P<scheme>)(?:[^/:]*@)?(?P<host>\w[\w.-]*):(?!/{2}|:)(?P<path>.+)")
_SSH_ON_PORT_443 = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}


class Address(NamedTuple):
    host: str  # with its port, unless it is reached over ssh
    path: str
    over_ssh: bool


def address_of(url: str) -> Address | None:
    match = _URL.fullmatch(url) or _SCP_LIKE.fullmatch(url)
    if not match:
        return None
    over_ssh = not match["scheme"] or "ssh" in match["scheme"]
    host = match["host"].partition(":")[0] if over_ssh else match["host"]
    return Address(host, match["path"].strip("/").removesuffix(".git"), over_ssh)


def addresses_of(remotes: Remotes, remote: str, *, push: bool = False) -> Iterator[Address]:
    """Each that the remote may be known by."""
    for address in filter(None, map(address_of, dict.fromkeys(remotes.urls(remote, push=push)))):
        yield address._replace(host=address.host.lower())
        if address.over_ssh and (real := _behind_alias(remotes, address.host)):
            yield address._replace(host=_SSH_ON_PORT_443.get(real, real))


def is_on(address: Address, host: str) -> bool:
    return address.host == (host.partition(":")[0] if address.over_ssh else host)


def project_of(remotes: Remotes, remote: str, *, push: bool = False) -> Project | None:
    """None on any other forge."""
    known = _known_hosts()
    for address in addresses_of(remotes, remote, push=push):
        for host, program in known.items():
            if is_on(address, host):
                return Project(program, host, address.path)
    return None


def remote_for(remotes: Remotes, project: Project, like: str) -> str:
    """The user's remote for that project, or else a URL in the style of the remote `like`."""
    for name in (like, *remotes.names):
        if project.is_same(project_of(remotes, name)):
            return name
    url, address = next((url, found) for url in reversed(remotes.urls(like)) if (found := address_of(url)))
    start, _, end = without_credentials(url).rpartition(address.path)
    return start + project.path + end


def forge_of(project: Project, timeout: float = 120.0) -> Forge:
    return (GitHub if project.program == "gh" else GitLab)(project, timeout)


def is_installed(project: Project) -> bool:
    with suppress(UserError):
        return bool(find_program(project.program))
    return False


def _behind_alias(remotes: Remotes, host: str) -> str | None:
    """`ssh -G` prints its settings for a host, and connects to nothing."""
    with suppress(UserError, OSError):
        command = os.environ.get("GIT_SSH_COMMAND") or remotes.settings.get("core.sshcommand")
        command = command or shlex.quote(os.environ.get("GIT_SSH") or find_program("ssh"))
        said = run(["/bin/sh", "-c", f'{command} -G "$0"', host], host_environment(), Path("/"))
        if match := re.search(r"(?m)^hostname (\S+)$", said):
            return match[1].lower()
    return None


def _known_hosts() -> dict[str, str]:
    """With the program for each."""
    on_github = [*_settings("GH_CONFIG_DIR", "gh", "hosts.yml"), os.environ.get("GH_HOST")]
    glab = _settings("GLAB_CONFIG_DIR", "glab-cli", "config.yml")
    on_gitlab = [glab.get("host"), *map(os.environ.get, ("GITLAB_HOST", "GITLAB_URI", "GL_HOST"))]
    if isinstance(hosts := glab.get("hosts"), dict):
        on_gitlab += hosts
    return {
        host.rpartition("://")[2].rstrip("/").lower(): program
        for program, names in (("gh", ["github.com", *on_github]), ("glab", ["gitlab.com", *on_gitlab]))
        for host in names
        if host and isinstance(host, str)
    }


def _settings(variable: str, directory: str, name: str) -> dict[str, object]:
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / directory
    with suppress(OSError):
        return yaml_tables(Path(os.environ.get(variable) or usual, name).read_text("utf-8-sig", "replace"))
    return {}
