"""Which remote a branch is pushed to, and which one its pull request goes to."""

import os
from typing import NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.git.command import LONG_TIMEOUT, Git
from agentdeck.git.settings import Settings, read_settings, without_credentials

_LISTING_TIMEOUT = 60.0


class RemoteBranch(NamedTuple):
    remote: str  # a name, or a URL
    name: str

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    @property
    def tracking_ref(self) -> str:
        return f"refs/remotes/{self.remote}/{self.name}"

    @property
    def place(self) -> str:
        return printable(without_credentials(self.remote))


class Remotes:
    def __init__(self, git: Git, overrides: Settings | None = None) -> None:
        self.git = git
        self.settings = dict([*read_settings(git), *(overrides or [])])
        self.names = git("remote").split()

    def require_one(self) -> None:
        if not self.names:
            raise UserError("The repository has no remote. Add one with `git remote add`.")

    def split(self, text: str) -> RemoteBranch | None:
        """Takes REMOTE/BRANCH apart."""
        owners = [name for name in self.names if text.startswith(f"{name}/")]
        remote = max(owners, key=len, default=None)
        return RemoteBranch(remote, text.removeprefix(f"{remote}/")) if remote else None

    def base_for(self, ref: str | None) -> RemoteBranch | None:
        """The branch that a pull request for work on `ref` goes to. None if that is no branch."""
        if ref and ref.startswith("refs/remotes/"):
            return self.split(ref.removeprefix("refs/remotes/"))
        if not ref or not ref.startswith("refs/heads/") or not self.names:
            return None
        name = ref.removeprefix("refs/heads/")
        return RemoteBranch(self.main_remote(name), name)

    def main_remote(self, base: str | None) -> str:
        """The project's own. `gh repo set-default` and its like have the first say."""
        self.require_one()
        chosen = [
            name
            for name in self.names
            for tool in ("gh", "glab")
            if self.settings.get(f"remote.{name}.{tool}-resolved") == "base"
        ]
        return self._first(*chosen, self.settings.get(f"branch.{base}.remote"), "origin", self.names[0])

    def destination(self, branch: str, base: RemoteBranch | None) -> RemoteBranch:
        """Where `git push` on that branch would go. If git could not tell, where its base would go."""
        follows = self.settings.get(f"branch.{branch}.remote")
        own = (
            self.settings.get(f"branch.{branch}.pushremote"),
            self.settings.get("remote.pushdefault"),
            follows,
        )
        remote = next((each for each in own if each and each != "."), None)
        if not remote:
            self.require_one()
            like_base = base and self.settings.get(f"branch.{base.name}.pushremote")
            remote = self._first(like_base, "origin", base and base.remote, self.names[0])
        ref = f"refs/heads/{branch}"
        listing = self.git("for-each-ref", "--format=%(refname) %(push:remoteref)", ref)
        mapped = dict(line.partition(" ")[::2] for line in listing.split("\n")).get(ref)
        if not mapped and remote == follows and self.settings.get("push.default") in ("upstream", "tracking"):
            mapped = self.settings.get(f"branch.{branch}.merge")
        # A branch often follows the base that it was started from. Its work must not land that way.
        if not mapped or not mapped.startswith("refs/heads/") or (base and mapped == base.ref):
            mapped = ref
        return RemoteBranch(remote, mapped.removeprefix("refs/heads/"))

    def urls(self, remote: str, *, push: bool = False) -> list[str]:
        """As git uses it, and then as it is written, before `insteadOf`."""
        if remote not in self.names:
            return [self.git("ls-remote", "--get-url", "--", remote), remote]
        used = self.git("remote", "get-url", *(["--push"] if push else []), "--", remote)
        written = (push and self.settings.get(f"remote.{remote}.pushurl")) or self.settings.get(
            f"remote.{remote}.url", used
        )
        return [used, written]

    def listing(self, remote: str, *patterns: str) -> dict[str, str]:
        """Its refs as they are now."""
        rows = self.git("ls-remote", "--", remote, *patterns, timeout=_LISTING_TIMEOUT).split("\n")
        return {ref: tip for tip, _, ref in (row.partition("\t") for row in rows) if ref}

    def fetch(self, remote: str, ref: str, into: str | None = None) -> str:
        """Returns its commit. With no `into`, no ref keeps that."""
        place = into or f"refs/agentdeck/fetched.{os.urandom(4).hex()}"
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-gc")
        with self.git.claiming(instructions=[f"update {place}"]):
            self.git("fetch", *options, "--no-prune", "--", remote, f"+{ref}:{place}", timeout=LONG_TIMEOUT)
        commit = self.git("rev-parse", "--verify", f"{place}^{{commit}}")
        if not into:
            self.git.update_refs([f"delete {place}"])
        return commit

    def _first(self, *candidates: str | None) -> str:
        return next(name for name in candidates if name and name in self.names)
