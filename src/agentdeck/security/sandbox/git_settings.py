"""The user's global git configuration, rebuilt for a sandbox."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentdeck.api.home import Withheld
from agentdeck.api.text import git_quoted
from agentdeck.security.credentials.recognition import Syntax
from agentdeck.security.credentials.scrubbing import is_secret_key, scrub, scrub_urls
from agentdeck.security.policy.boundaries import within_any
from agentdeck.security.sandbox.examined_files import ExaminedFiles
from agentdeck.security.sandbox.known_paths import SYSTEM
from agentdeck.security.sandbox.mounted_files import is_text
from agentdeck.security.sandbox.scanning import entries_of
from agentdeck.security.sandbox.toolchains import needed_by_command
from agentdeck.system import paths
from agentdeck.system.programs import find_program, programs_named

# Logins come in as placeholders, signing cannot work inside, and includes have already been followed.
_DROPPED = re.compile(
    r"(credential|include|includeif|sendemail|gpg|maintenance|trace2)\..*"
    r"|http\.(.*\.)?(extraheader|cookiefile|proxy|sslkey|sslcert)"
    r"|user\.signingkey|(commit|tag|push)\.gpgsign|core\.(fsmonitor|askpass|sshcommand)"
)
_NAMING_FILES = (
    "core.excludesfile",
    "core.attributesfile",
    "core.hookspath",
    "commit.template",
    "init.templatedir",
)
_COMMAND = re.compile(
    r"filter\..+\.(clean|smudge|process)|hook\..+\.command|merge\..+\.driver|diff\..+\.textconv"
)
_HOOK_START = 8192


class GitSettings(NamedTuple):
    content: bytes
    needs: tuple[Path, ...]  # the files that it names, and the programs that hooks and filters do
    own: tuple[tuple[str, str, str], ...]  # scope, key and value; none from a file that a repository includes
    withheld: frozenset[Withheld]


def global_git_settings(repo: Path, is_closed: Callable[[str], bool] = lambda _: False) -> GitSettings:
    """One flat file. Conditional includes are decided by `repo`, since its path is not the worktree's.

    It has nothing from a file that `is_closed` to the sandbox.
    """
    command = [
        find_program("git"),
        "config",
        "--list",
        "--includes",
        "--show-scope",
        "--show-origin",
        "--null",
    ]
    listing = subprocess.run(command, cwd=repo, capture_output=True, stdin=subprocess.DEVNULL).stdout
    fields = os.fsdecode(listing).split("\0")
    lines, settings, own = [], {}, []
    first_origins: dict[str, str] = {}
    needs = [Path(command[0]).resolve().parent.parent / "etc/gitconfig"]  # of conda's git, say
    files = {each: os.path.realpath(repo / each.removeprefix("file:")) for each in set(fields[1::3])}
    closed = {origin for origin, file in files.items() if is_closed(file)}
    examined = ExaminedFiles()  # spares searching each value at each start
    withheld: set[Withheld] = set()
    for scope, origin, entry in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        key, has_value, value = entry.partition("\n")
        settings[key] = value
        is_users = scope in ("system", "global") or first_origins.setdefault(scope, origin) == origin
        if is_users and origin not in closed:
            own.append((scope, key, value if has_value else "true"))
        if scope != "global" or _DROPPED.fullmatch(key) or is_secret_key(key) or scrub_urls(key) != key:
            continue
        if origin in closed:
            continue
        findings = examined.findings(files[origin]) if is_text(files[origin]) else None
        if not findings or findings.removals:  # as in an alias that sets a token
            value = os.fsdecode(scrub("", os.fsencode(value), Syntax.SHELL).data)
        if findings:
            withheld.update(Withheld(files[origin], each.line, each.name) for each in findings.removals)
        section, _, rest = key.partition(".")
        subsection, dot, name = rest.rpartition(".")
        lines.append(f"[{section} {git_quoted(subsection)}]" if dot else f"[{section}]")
        lines.append(f"\t{name} = {git_quoted(scrub_urls(value))}" if has_value else f"\t{name}")
        if key in _NAMING_FILES and value.startswith(("/", "~/")):
            needs.append(Path(value).expanduser())
    examined.save()
    needs += _programs_run_by_git(repo, settings)
    content = os.fsencode("".join(f"{line}\n" for line in lines))
    return GitSettings(content, tuple(needs), tuple(own), frozenset(withheld))


def _programs_run_by_git(repo: Path, settings: Mapping[str, str]) -> Iterator[Path]:
    """Installers write a full path into a hook or a filter, often that of a virtual environment's Python."""
    texts = [command for key, command in settings.items() if _COMMAND.fullmatch(key)]
    hooks = settings.get("core.hookspath", ".git/hooks" if (repo / ".git").exists() else "hooks")
    for hook in entries_of(str(repo / os.path.expanduser(hooks))):
        with suppress(OSError):
            if "." not in hook.name and hook.is_file() and os.access(hook, os.X_OK):
                with open(hook, errors="replace") as file:
                    texts.append(file.read(_HOOK_START))
    for program in {path for text in texts for path in programs_named(text)}:
        if not within_any(str(program), SYSTEM):
            yield program
            yield from needed_by_command(str(program), os.environ.get("PATH", ""), paths.home())
