"""A process that is killed restores nothing, so a shell waits on a pipe to do it in that case."""

import faulthandler
import subprocess
from pathlib import Path

from agentdeck.system.programs import SYSTEM_PATH

CRASHED = "The dashboard crashed, but the agents go on;"

# It reads "done" after an orderly end, Python's report after a fatal signal, and nothing after a kill.
_SCRIPT = """
read -r first; [ "$first" = done ] && exit
report=$(echo "$first"; cat)
exec <&1; printf %s "$1"; stty -a | grep -q -e -isig && stty sane
[ -n "$first" ] && [ -n "$2" ] || exit
umask 077; where="are in"
mkdir -p "${2%/*}" && printf '%s\\n%s\\n' "$(date)" "$report" >>"$2" || where="could not be written to"
printf 'agentdeck: %s the details %s %s.\\n' "$3" "$where" "$2"
"""


class Restorer:
    def __init__(self, sequence: str, log: Path | None) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "agentdeck-restore", sequence, log or "", CRASHED],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": SYSTEM_PATH},
            start_new_session=True,
        )
        assert self._shell.stdin
        faulthandler.enable(self._shell.stdin)

    def dismiss(self) -> None:
        faulthandler.disable()
        self._shell.communicate(b"done\n")
