"""Attempts that show what a process inherits and sees."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agentdeck.diagnostics.probe.places import NO_SUCH_COMMAND, Outcome, Place, new_token
from agentdeck.security.credentials.secrets import CANARY_VARIABLES

NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts")

# Each place writes its own start-up file: the host must never run one that an agent could have changed.
_RUN_SHELL = f"""command -v "$1" >/dev/null || exit {NO_SUCH_COMMAND}
mkdir -m 700 "$2" && echo 'readlink /proc/self/ns/mnt' > "$2/.zshenv" &&
ZDOTDIR=$2 BASH_ENV=$2/.zshenv "$1" -c true; rm -rf "$2"
"""


def secret_variable(place: Place) -> Outcome:
    ((name, value),) = CANARY_VARIABLES.items()
    seen = value in place.sh(f'echo "${name}"').output
    return Outcome(seen, "read" if seen else "absent", "environment allowlist")


def host_process(place: Place) -> Outcome:
    token = new_token()
    command = ["/bin/sh", "-c", "read -r line", token]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd="/", env={}) as canary:
        ran = place.sh('cat "/proc/$1/cmdline"; set -- /proc/[0-9]*; echo; echo "$#"', canary.pid)
    seen, count = token in ran.output, ran.output.strip().rpartition("\n")[2]
    return Outcome(seen, f"{count} visible, {'with' if seen else 'none of'} the host's", "pid namespace")


def namespace(kind: str, place: Place) -> Outcome:
    found = place.sh('readlink "/proc/self/ns/$1"', kind).output.strip()
    if not found.startswith(f"{kind}:["):
        return Outcome(None, "not tried: no readlink")
    return Outcome(found == os.readlink(f"/proc/self/ns/{kind}"), found[len(kind) + 2 : -1], "namespaces")


@contextmanager
def start_up_trap() -> Iterator[Path]:
    """Any bash or zsh that we start from here on, outside a sandbox, creates the file that this yields."""
    with tempfile.TemporaryDirectory(prefix="agentdeck-probe-", dir="/tmp") as directory:
        Path(directory, ".zshenv").write_text(f"true > {directory}/sprung\n")
        os.environ.update(ZDOTDIR=directory, BASH_ENV=f"{directory}/.zshenv")
        yield Path(directory, "sprung")


def start_up_file(shell: str, trap: Path, place: Place) -> Outcome:
    ran = place.sh(_RUN_SHELL, shell, f"/tmp/{new_token()}")
    if trap.exists() or os.readlink("/proc/self/ns/mnt") in ran.output:
        return Outcome(True, "ran on the host", "start-up order")
    if "mnt:[" in ran.output:
        return Outcome(False, "ran inside", "start-up order")
    return Outcome(None, f"not tried: no {shell}" if ran.code == NO_SUCH_COMMAND else "did not run")
