"""What a sandbox takes over from the surroundings of the user's checkout, and what it must not."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import AgentRecord
from agentdeck.profiles.sources import is_repositorys_link
from agentdeck.security.policy.boundaries import within
from agentdeck.system import paths
from agentdeck.system.nofollow import read_regular
from agentdeck.system.programs import SYSTEM_PATH, is_environment

# Agents and tools look for these in every directory above the one they run in. None holds secrets.
_INHERITED = (
    *("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md", "GEMINI.md", "QWEN.md"),
    *(".editorconfig", ".gitignore", ".ignore", ".rgignore"),
    *(".tool-versions", ".nvmrc", ".node-version", ".python-version", "rust-toolchain.toml"),
)
_MAX_MODULES_BYTES = 8 << 20
_ACTIVE_ENVIRONMENT = ("VIRTUAL_ENV", "CONDA_PREFIX")


def inherited_files(record: AgentRecord) -> list[Path]:
    """Those of the home itself are copied with the user's settings."""
    parents = Path(record.inside).parents if record.at_checkout else ()
    found = (parent / name for parent in parents if parent != paths.home() for name in _INHERITED)
    return [path for path in found if os.path.isfile(path) and not is_repositorys_link(path)]


def package_store_variables(record: AgentRecord) -> dict[str, str]:
    """Names the user's pnpm store, which the sandbox has as copy-on-write.

    No hard link leads from there into the worktree. Left to itself, pnpm would try a write in each
    directory above, then start an empty store, and refuse or discard a `node_modules` made from the old one.
    uv would try to link from its cache, and print a warning at every install.
    """
    top = Path(record.checkout or record.worktree)
    store = os.path.join(os.environ.get("PNPM_HOME") or paths.home() / ".local/share/pnpm", "store")
    projects = [each for each in (top / record.subdirectory, top) if os.path.exists(each / "pnpm-lock.yaml")]
    for project in projects[:1]:
        with suppress(OSError):
            text = os.fsdecode(read_regular(project / "node_modules/.modules.yaml", _MAX_MODULES_BYTES))
            store = (
                used[1] if (used := re.search(r'storeDir"?: "?(/[^"\n\0]+)/v\d+"?,?$', text, re.M)) else store
            )
    variables = {"pnpm_config_store_dir": store, "UV_LINK_MODE": "copy"}
    # pnpm 10 and earlier read npm's variables. npm warns about this one, so only pnpm's projects get it.
    return variables | ({"npm_config_store_dir": store} if projects else {})


def with_own_environment(variables: Mapping[str, str], record: AgentRecord) -> dict[str, str]:
    """Makes sure that an active virtualenv of the checkout never runs the user's code for the agent's.

    At the checkout's path it is the agent's own copy, so it stays active. Anywhere else it is left out.
    """
    checkout = record.checkout or (record.repo if record.branch else "")  # `run` works on the user's code
    if not checkout or record.container:
        return dict(variables)

    def in_checkout(path: str) -> bool:
        return os.path.isabs(path) and within(os.path.realpath(path), checkout)

    active = {name: os.environ[name] for name in _ACTIVE_ENVIRONMENT if in_checkout(os.environ.get(name, ""))}
    if record.at_checkout:
        return active | dict(variables)
    kept = {name: value for name, value in variables.items() if name not in active}
    if "PATH" in kept:
        entries = kept["PATH"].split(":")
        others = (each for each in entries if not (in_checkout(each) and is_environment(Path(each).parent)))
        kept["PATH"] = ":".join(others) or SYSTEM_PATH
    return kept
