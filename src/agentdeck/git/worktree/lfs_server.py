"""Points Git LFS in agents' worktrees at the server that the user's own checkout uses.

Git LFS takes its server from the worktree's `.lfsconfig`, which the agent can write, and nothing switches
that file off. Git's own config beats it, though, and `lfs.url` and `lfs.pushurl` beat every other key. So
both are always set, to what Git LFS would work out in the user's checkout.
"""

import os
from contextlib import suppress
from pathlib import Path

from agentdeck.git.command import Git, GitError
from agentdeck.git.repository import main_checkout_by
from agentdeck.git.settings import Settings, is_true, read_settings, without_credentials

NO_SERVER = "file:///dev/null"


def pinned_servers(common_dir: Path, settings: Settings) -> dict[str, str]:
    """A key that the user has set in git's config is left alone."""
    own = dict(settings)
    files = main_checkout_by(common_dir, own)
    known = {**_lfsconfig(common_dir, files, is_bare=is_true(own.get("core.bare"))), **own}
    remotes = [key.removesuffix(".url") for key in own if key.startswith("remote.") and key.endswith(".url")]
    remote = remotes[0] if len(remotes) == 1 else f"remote.{own.get('remote.lfsdefault', 'origin')}"

    def first(*keys: str) -> str:
        return next((known[key] for key in keys if known.get(key)), "")

    download = first("lfs.url", f"{remote}.lfsurl") or _server_of(first(f"{remote}.url"), settings, files)
    upload = first("lfs.pushurl", "lfs.url")
    if not upload and len(remotes) == 1:  # with more, an upload meant for one would go to another
        upload = first(f"{remote}.lfspushurl", f"{remote}.lfsurl")
        upload = upload or _server_of(first(f"{remote}.pushurl", f"{remote}.url"), settings, files)
    servers = {"lfs.url": download, "lfs.pushurl": upload}
    return {key: without_credentials(url) or NO_SERVER for key, url in servers.items() if key not in own}


def _lfsconfig(common_dir: Path, files: Path, *, is_bare: bool) -> dict[str, str]:
    with suppress(GitError):
        if is_bare:
            return dict(read_settings(Git(common_dir), "--blob", "HEAD:.lfsconfig"))
        if os.path.isfile(files / ".lfsconfig"):
            return dict(read_settings(Git(common_dir), "--file", str(files / ".lfsconfig")))
    return {}


def _server_of(remote_url: str, settings: Settings, files: Path) -> str:
    """Git LFS applies `insteadOf` to the result, so a short form stays short."""
    aliases = {
        short: key.removeprefix("url.").removesuffix(".insteadof")
        for key, short in settings
        if key.startswith("url.") and key.endswith(".insteadof") and remote_url.startswith(short)
    }
    start = aliases[max(aliases, key=len)] if aliases else remote_url
    if start.startswith(("http://", "https://", "git://")):
        return remote_url.removesuffix("/").removesuffix(".git") + ".git/info/lfs"
    if remote_url and not aliases and ":" not in remote_url.partition("/")[0]:
        return os.path.normpath(files / remote_url)
    return remote_url
