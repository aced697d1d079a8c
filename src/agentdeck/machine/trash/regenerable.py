"""Files and directories that their tools make again, so that deleting them loses nothing.

A name that is missing here only keeps an agent in the trash for longer, while a wrong one loses work.
So add only what a tool alone writes to.
"""

import re
from collections.abc import Collection, Iterable


def any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    """Matches a path that fits a pattern, or lies below one that does. A `*` stands for part of one name."""
    choices = "|".join(re.escape(pattern).replace(r"\*", "[^/]*") for pattern in patterns)
    return re.compile(rf"(?:{choices or '(?!)'})(?:/|\Z)")


_DIRECTORIES = any_of(
    (
        *("__pycache__", ".venv", ".tox", ".nox", "*.egg-info", ".hypothesis", "htmlcov"),
        *(".pytest_cache", ".mypy_cache", ".ruff_cache"),
        *("node_modules", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".vite", ".nyc_output"),
        *(".zig-cache", ".dart_tool", ".stack-work", ".direnv"),
    )
)
_FILES = any_of(("*.pyc", ".coverage", "*.tsbuildinfo", ".eslintcache", ".DS_Store"))
# A tool puts this in a directory of its own, whatever the user calls that.
_CACHE_TAG = "CACHEDIR.TAG"
# After `python -m venv .` an environment shares its directory with the work, so only these parts go.
_VENV_CONFIG = "pyvenv.cfg"
_VENV_PARTS = frozenset(
    {"bin", "lib", "lib64", "include", "share", "etc", ".gitignore", ".lock", _VENV_CONFIG, _CACHE_TAG}
)
_GRADLE = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
# Anyone may use these names. They are build output only beside the build's own file.
_OUTPUT_OF = {
    "target": ("Cargo.toml", "pom.xml", "build.sbt"),
    "dist": ("package.json", "pyproject.toml", "setup.py"),
    "build": ("package.json", "pyproject.toml", "setup.py", "CMakeLists.txt", *_GRADLE),
    ".gradle": _GRADLE,
    "coverage": ("package.json",),
    "_build": ("mix.exs", "dune-project"),
}

# Beside the package caches, which the sandbox's own list names.
IN_HOME = (
    *(".cache", ".npm", ".local/share/virtualenv", ".local/state/pnpm", ".config/go/telemetry"),
    *(".pyenv", ".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx", ".local/pipx"),
    *(".local/share/direnv", ".local/share/vitest"),
    *(".local/lib/python*/site-packages", ".nvm", ".local/share/pnpm", ".bun/install", ".rustup"),
    *(".local/share/mise", ".local/state/mise", ".cargo/.package-cache*", ".cargo/.global-cache"),
    *(".gradle/daemon", ".gradle/native", ".gradle/.tmp", ".gradle/notifications", ".gradle/workers"),
    # The state of a shell, and of the programs that one runs in passing.
    *(".bash_history", ".zsh_history", ".zcompdump*", ".local/share/fish", ".config/fish/fish_variables"),
    *(".lesshst", ".local/state/lesshst", ".viminfo", ".wget-hsts", ".python_history", ".node_repl_history"),
)
IN_TMP = ("pytest-of-*", "node-compile-cache", "v8-compile-cache-*", "go-build*", "hsperfdata_*", "uv-*.lock")
# What a package manager writes to a container's root.
IN_CONTAINER = (
    *("usr", "bin", "sbin", "lib*", "etc", "run", "var/cache", "var/log"),
    *(f"var/lib/{name}" for name in ("apt", "dpkg", "rpm", "dnf", "ucf", "pam", "systemd")),
)


def is_regenerable_file(name: str, siblings: Collection[str]) -> bool:
    return bool(_FILES.match(name)) or _is_part_of_a_venv(name, siblings)


def is_regenerable_directory(name: str, entries: Collection[str], siblings: Collection[str]) -> bool:
    return (
        bool(_DIRECTORIES.match(name))
        or (_CACHE_TAG in entries and _VENV_CONFIG not in entries)
        or _is_part_of_a_venv(name, siblings)
        or any(file in siblings for file in _OUTPUT_OF.get(name, ()))
    )


def _is_part_of_a_venv(name: str, siblings: Collection[str]) -> bool:
    return name in _VENV_PARTS and _VENV_CONFIG in siblings
