"""Finds agentdeck on a machine that ssh reaches, installs this very version there, and runs its `doctor`."""

import base64
import hashlib
import io
import shlex
import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.api.fleet import Address
from agentdeck.api.text import printable, shorten
from agentdeck.client.ssh import ssh_command

PLACE = ".local/share/agentdeck/programs"  # in the home there
_MAX_OUTPUT = 1 << 20
_MARK = "agentdeck-found "

# ssh starts no interactive shell, and so its PATH lacks what pipx, uv or nvm have added.
_SURVEY = f"""
added=$(timeout 10 "${{SHELL:-sh}}" -lic 'echo; printenv PATH' </dev/null 2>/dev/null | grep '^/' | tail -n 1)
PATH=${{added:+$added:}}$PATH:$HOME/.local/bin
echo; echo "{_MARK}$PATH"
for each in "$HOME/{PLACE}/$1/bin/agentdeck" "$(command -v agentdeck)"; do
  [ ! -x "$each" ] || echo "{_MARK}$each"
done
"""

# Each version has a directory of its own, since running agents and git hooks go on using theirs.
_INSTALL = f"""
set -e
place=$HOME/{PLACE}/$1 PATH=$3 scratch=$(mktemp -d)
trap '[ -e "$scratch/done" ] || rm -rf "$place"; rm -rf "$scratch"' EXIT
unpack >"$scratch/$2"
cd "$scratch"
rm -rf "$place"
if command -v uv >/dev/null; then
  uv venv --quiet --python '>=3.11' "$place"
  uv pip install --quiet --compile-bytecode --python "$place/bin/python" "./$2"
else
  for python in python3 python3.14 python3.13 python3.12 python3.11 ''; do
    "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
  done
  [ -n "$python" ] || {{ echo "It needs uv, or Python 3.11 or later with venv (python3-venv)."; exit 1; }}
  "$python" -m venv "$place"
  "$place/bin/python" -m pip install --quiet --disable-pip-version-check "./$2"
fi
touch done
link=$HOME/.local/bin/agentdeck
case $(readlink "$link") in "$HOME/{PLACE}"/*) rm "$link" ;; esac
[ -e "$link" ] || {{ mkdir -p "$HOME/.local/bin" && ln -s "$place/bin/agentdeck" "$link"; }} || true
"""


class Wheel(NamedTuple):
    name: str
    content: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:12]


class Found(NamedTuple):
    path: str  # the PATH of someone who logs in there
    programs: list[str]  # the likeliest first

    def addresses(self, destination: str) -> list[Address]:
        return [
            Address(ssh=destination, program=shlex.join(["env", f"PATH={self.path}", program]))
            for program in self.programs
        ]


def own_wheel() -> Wheel:
    """Made from the files that run now, since no registry need have this version."""
    installed = metadata.distribution("agentdeck")
    stem = f"agentdeck-{installed.version}"
    files = {name: path.read_bytes() for name, path in sorted(_own_files())}
    for name in ("METADATA", "entry_points.txt"):
        files[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{stem}.dist-info/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in (*files, record)).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return Wheel(f"{stem}-py3-none-any.whl", packed.getvalue())


def _own_files() -> Iterator[tuple[str, Path]]:
    package = Path(__file__).parent.parent
    places = {"agentdeck": package}
    if not (package / "themes").is_dir():  # in a checkout
        places["agentdeck/themes"] = package.parent.parent / "themes"
    for prefix, place in places.items():
        for path in place.rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                yield f"{prefix}/{path.relative_to(place)}", path


def survey(destination: str, wheel: Wheel) -> Found:
    """ssh may ask the user, as about a new host key."""
    code, output = _run(Address(ssh=destination), f"sh -s {wheel.digest}", _SURVEY)
    found = [line.removeprefix(_MARK) for line in output.splitlines() if line.startswith(_MARK)]
    if code or not found or "\0" in "".join(found):
        raise UserError(
            f"`ssh {printable(destination)}` gives no shell there.\n{_last_lines(output)}".strip()
        )
    return Found(":".join(dict.fromkeys(found[0].split(":"))), found[1:3])


def install(destination: str, wheel: Wheel, found: Found) -> None:
    """Its dependencies come from wherever pip or uv gets packages on that machine."""
    unpack = f"unpack() {{ base64 -d <<'END_'\n{base64.encodebytes(wheel.content).decode()}END_\n}}\n"
    command = shlex.join(["sh", "-s", wheel.digest, wheel.name, found.path])
    code, output = _run(Address(ssh=destination), command, f"{unpack}{{{_INSTALL}}} </dev/null\n")
    if code:
        raise UserError(f"The installation failed, and left nothing behind.\n{_last_lines(output)}")


def doctor(address: Address) -> tuple[bool, str]:
    """Whether agents can start there, and the report."""
    code, output = _run(address, f"{address.program} doctor", "")
    return not code, output


def _run(address: Address, command: str, script: str) -> tuple[int, str]:
    with tempfile.TemporaryFile() as given:
        given.write(script.encode())
        given.seek(0)
        try:
            process = subprocess.Popen(
                ssh_command(address, command, may_ask=True),
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except FileNotFoundError:
            raise UserError("ssh was not found. Install OpenSSH's client, or put it on PATH.") from None
    with process:
        assert process.stdout
        output = process.stdout.read(_MAX_OUTPUT)
        if len(output) == _MAX_OUTPUT:
            process.kill()
    return process.returncode, output.decode(errors="replace")


def _last_lines(output: str) -> str:
    return "\n".join(shorten(line, 300) for line in output.strip().splitlines()[-8:])
