"""Finds the command that an agent meant in the argv that carried it out."""

import os.path
import re
import shlex
from collections.abc import Sequence

SHELLS = ("sh", "bash", "zsh", "dash", "fish")
# Claude Code runs each command at the end of a script that restores the shell's state.
_EVALUATED = re.compile(r"&& eval ('[^']*'(?:\"'\"'[^']*')*|[^\s'\"]+)")
# Claude Code and Codex save that state with scripts of their own.
_SNAPSHOT = re.compile(r"shell[-_]snapshots/|# Snapshot file|__cc_lib_")
# Ours, which hands usage to the runner. Shell built-ins only, so each update is one line of the trace.
STATUS_LINE = 'read -r json; printf "%s\\n" "$json" >"$AGENTDECK_FEED"'
USERS_STATUS_LINE = '; printf "%s\\n" "$json" | eval "$AGENTDECK_STATUS_LINE"'
_MAX_WORDS = 200


def shell_script(argv: Sequence[str]) -> str | None:
    """For `bash -c SCRIPT` and its like."""
    if len(argv) < 3 or os.path.basename(argv[0]) not in SHELLS:
        return None
    flags = argv[1:-1]
    is_script = "c" in "".join(flags) and all(re.fullmatch("-[a-z]+", flag) for flag in flags)
    return argv[-1] if is_script else None


def _evaluated(script: str) -> str | None:
    """Only within that wrapper: any other script is shown whole."""
    match = _EVALUATED.search(script) if _SNAPSHOT.search(script) else None
    return match[1].removeprefix("'").removesuffix("'").replace("'\"'\"'", "'") if match else None


def is_housekeeping(argv: Sequence[str]) -> bool:
    """For a child of an agent that hands all its commands to a shell: whether this is something else."""
    script = shell_script(argv)
    if script is None or script.removesuffix(USERS_STATUS_LINE) == STATUS_LINE:
        return True
    return bool(_SNAPSHOT.search(script) and not _evaluated(script))


def command_words(argv: Sequence[str]) -> str:
    """One line, without the shell that it was handed to and without git's `-c` settings."""
    if (script := shell_script(argv)) is not None:
        return " ↵ ".join(filter(None, map(str.strip, (_evaluated(script) or script).split("\n"))))
    program, *arguments = argv[:_MAX_WORDS] or [""]
    program = os.path.basename(program)
    if program == "git" and arguments[:1] == ["-c"]:
        while arguments[:1] == ["-c"]:
            del arguments[:2]
        arguments.insert(0, "…")
    return " ".join(shlex.quote(word) if not word or " " in word else word for word in (program, *arguments))
