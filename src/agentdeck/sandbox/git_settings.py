"""The user's global git configuration, rebuilt for a sandbox."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from agentdeck.model.scrubbing import is_secret_key, scrub_urls
from agentdeck.system.programs import find_program

# Logins and signing cannot work inside, and includes have already been followed.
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


class GitSettings(NamedTuple):
    content: bytes
    needs: tuple[Path, ...]  # the files that it names


def global_git_settings(repo: Path) -> GitSettings:
    """One flat file. Conditional includes are decided by `repo`, since its path is not the worktree's."""
    command = [find_program("git"), "config", "--list", "--includes", "--show-scope", "--null"]
    listing = subprocess.run(command, cwd=repo, capture_output=True, stdin=subprocess.DEVNULL).stdout
    fields = os.fsdecode(listing).split("\0")
    lines, needs = [], []
    for scope, entry in zip(fields[0::2], fields[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        if scope != "global" or _DROPPED.fullmatch(key) or is_secret_key(key) or scrub_urls(key) != key:
            continue
        section, _, rest = key.partition(".")
        subsection, dot, name = rest.rpartition(".")
        lines.append(f"[{section} {_quoted(subsection)}]" if dot else f"[{section}]")
        lines.append(f"\t{name} = {_quoted(scrub_urls(value))}" if has_value else f"\t{name}")
        if key in _NAMING_FILES and value.startswith(("/", "~/")):
            needs.append(Path(value).expanduser())
    return GitSettings(os.fsencode("".join(f"{line}\n" for line in lines)), tuple(needs))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
