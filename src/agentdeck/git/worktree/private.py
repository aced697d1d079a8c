"""The agent's half of a checkout: a git directory of its own, which borrows the objects that it is lent."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from agentdeck.api.mounts import Bind
from agentdeck.git.command import ENVIRONMENT, OPTIONS, OWN_IDENTITY, Git
from agentdeck.git.hooks.discovery import UsersHooks
from agentdeck.git.hooks.filters import filters_in
from agentdeck.git.layout import INSIDE, Checkout
from agentdeck.git.objects.lent import object_stores
from agentdeck.git.settings import Settings, carried_over, guessed_identity, read_settings, render
from agentdeck.security.sandbox.confine import confined
from agentdeck.system.nofollow import read_regular, replace_file
from agentdeck.system.programs import find_program

OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")

_FILTERS = "filters.config"
_FIXED = [
    ("core.bare", "false"),
    ("core.logallrefupdates", "true"),
    # Keys stay outside the sandbox.
    ("commit.gpgsign", "false"),
    ("tag.gpgsign", "false"),
    # A gc inside would drop its copies of objects that the host has too, and may later prune.
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("extensions.preciousobjects", "true"),
]


class PrivateGit(Git):
    """Git in the private directory. The config is the agent's, so it is confined and its output suspect."""

    def __init__(self, checkout: Checkout) -> None:
        super().__init__(checkout.inside)
        self._checkout = checkout

    @cached_property
    def _binds(self) -> list[Bind]:
        return git_binds(self._checkout)

    def prepare(
        self, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        command = [find_program("git"), *OPTIONS, f"--git-dir={self.git_dir}", "--work-tree=/tmp", *arguments]
        return confined(command, self._binds, {**ENVIRONMENT, **OWN_IDENTITY, **environment}), {}

    def path_of(self, name: str) -> Path:
        return self._checkout.private / name

    def refs(self, *prefixes: str) -> dict[str, str]:
        return {ref: tip for ref, tip in super().refs(*prefixes).items() if OBJECT_ID.fullmatch(tip)}

    def head(self) -> str:
        """A ref's name, an object id, or nothing."""
        try:
            text = os.fsdecode(read_regular(self._checkout.private / "HEAD", 4096)).strip()
        except OSError:
            return ""
        if text.startswith("ref: refs/"):
            return text.removeprefix("ref: ")
        return text if OBJECT_ID.fullmatch(text) else ""


def create_private_dir(checkout: Checkout, settings: Settings, hooks: UsersHooks) -> None:
    """Runs after the files are checked out, and before the agent can write anything."""
    private = checkout.private
    for directory in ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks"):
        (private / directory).mkdir(parents=True, exist_ok=True)
    files = {
        private / "HEAD": f"ref: {checkout.ref}\n",
        private / "config": render(_config(checkout, settings, hooks.path_inside())),
        checkout.pointer: f"gitdir: {checkout.inside}\n",
    }
    for path, text in files.items():
        path.write_bytes(os.fsencode(text))
    write_alternates(checkout)
    (private / _FILTERS).write_bytes(_filters(settings))
    hooks.copy_to(private)
    with suppress(FileNotFoundError):  # with its times, so the first `git status` inside reads no file
        shutil.copy2(checkout.admin / "index", private / "index")
    with suppress(FileNotFoundError):
        shutil.copyfile(checkout.admin / "info/sparse-checkout", private / "info/sparse-checkout")
    with suppress(OSError):
        shutil.copyfile(checkout.common_dir / "info/attributes", private / "info/attributes")
    (private / "info/exclude").write_bytes(excludes_of(checkout))
    for name, key, path in users_rule_files(settings):
        shutil.copyfile(path, private / "info" / f"user-{name}")
        with (private / "config").open("a") as config:
            config.write(render([(key, f"{checkout.inside}/info/user-{name}")]))


def update_filters(checkout: Checkout, settings: Settings) -> None:
    """Without a filter that the user has set up since, the agent would commit those files as they are."""
    wanted, present = _filters(settings), b""
    with suppress(OSError):
        present = read_regular(checkout.private / _FILTERS, len(wanted) + 1)
    if present != wanted:
        PrivateGit(checkout)("config", "--replace-all", "--fixed-value", "include.path", _FILTERS, _FILTERS)
        replace_file(checkout.private / _FILTERS, wanted, 0o644)


def _filters(settings: Settings) -> bytes:
    entries = (entry for each in filters_in(settings) for entry in each.in_sandboxed_worktree(has_key=False))
    return os.fsencode(render(entries))


def excludes_of(checkout: Checkout) -> bytes:
    """The content of `info/exclude`."""
    rules = b""
    for path in (checkout.common_dir / "info/exclude", checkout.own_excludes):
        with suppress(OSError):
            rules += path.read_bytes().removesuffix(b"\n") + b"\n"
    return rules


def users_rule_files(settings: Settings) -> Iterator[tuple[str, str, Path]]:
    """The global ignore and attribute files: a name for each, the key that points to it, and its path."""
    config_home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    for name, key, default in (
        ("exclude", "core.excludesfile", "ignore"),
        ("attributes", "core.attributesfile", "attributes"),
    ):
        path = Path(os.path.expanduser(dict(settings).get(key, f"{config_home}/git/{default}")))
        if path.is_absolute() and path.is_file():
            yield name, key, path


def write_alternates(checkout: Checkout) -> None:
    replace_file(
        checkout.private / "objects/info/alternates", b"%s/objects\n" % bytes(lent_inside(checkout)), 0o644
    )


def git_binds(checkout: Checkout) -> list[Bind]:
    """The private directory and what it borrows."""
    own = Bind(checkout.private, checkout.inside, writable=True)
    if not checkout.reads_repository.exists():
        return [own, Bind(checkout.lent, lent_inside(checkout))]
    binds = [own]
    for number, store in enumerate(object_stores(checkout)):
        binds.append(Bind(store, lent_inside(checkout, number) / "objects"))
    return binds


def lent_inside(checkout: Checkout, store: int = 0) -> Path:
    return INSIDE / "borrowed" / f"{checkout.inside.name}.{store}"


def _config(checkout: Checkout, settings: Settings, hooks: str) -> Settings:
    config = [entry for entry in carried_over(settings) if not entry[0].startswith("core.sparse")]
    if checkout.record.sparse:
        config += [
            entry for entry in read_settings(checkout.worktree_git) if entry[0].startswith("core.sparse")
        ]
    # Resolved here: the environment stays outside, and `includeIf "gitdir:..."` stops matching inside.
    for role in ("author", "committer"):
        for field in ("name", "email"):
            if value := os.environ.get(f"GIT_{role}_{field}".upper()):
                config.append((f"{role}.{field}", value))
    known = dict(config)
    if not {"user.name", "user.email"} <= known.keys():
        config += guessed_identity(checkout.repository_git)
    # Some libraries refuse version 1 with an extension they do not know, so use it only where needed.
    version = "1" if "extensions.objectformat" in known else "0"
    own = [*_FIXED, ("core.hookspath", hooks), ("include.path", _FILTERS)]
    return [("core.repositoryformatversion", version), *config, *own]
