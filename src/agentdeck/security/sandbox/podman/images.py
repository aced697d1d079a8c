"""Looks images up, here or where they are published, and pulls them."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.security.sandbox.podman.command import PodmanFailed, command_line, environment, run
from agentdeck.system import tty
from agentdeck.system.programs import find_program

_TRANSPORTS = ("docker://", "oci:/", "oci-archive:/", "docker-archive:/", "dir:/")
_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(os.uname().machine)
_LOOKUP_SECONDS = 30
_PROGRESS_SECONDS = 1.0
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Image(NamedTuple):
    digest: str
    size: int  # unpacked if it is here, else as it would be downloaded
    id: str | None = None  # None if it is not here


def find_local(reference: str) -> Image | None:
    if reference.startswith(_TRANSPORTS):
        return None
    try:
        found = json.loads(run(command_line("image", "inspect", "--", reference)))[0]
    except PodmanFailed as error:
        if "image not known" in str(error):
            return None
        raise UserError(f"Podman cannot look for {reference}: {error}.\nSee `agentdeck doctor`.") from None
    return Image(found["Digest"], found["Size"], found["Id"])


def find_published(reference: str) -> Image:
    """Fetches only manifests."""
    import hashlib  # slow to import, and only a form gets here

    source = reference if reference.startswith(_TRANSPORTS) else f"docker://{reference}"

    def fetch(name: str) -> bytes:
        return run([find_program("skopeo"), "inspect", "--raw", "--", name], timeout=_LOOKUP_SECONDS)

    try:
        manifest = json.loads(raw := fetch(source))
        if "manifests" in manifest:  # a list, with an image for each platform
            wanted = {"os": "linux", "architecture": _ARCHITECTURE}.items()
            ours = [each for each in manifest["manifests"] if wanted <= each.get("platform", {}).items()]
            if not ours:
                raise UserError(f"{reference} is not published for Linux on {_ARCHITECTURE}.")
            repository = re.sub(r"(:[\w.-]+)?(@.*)?$", "", source, count=1)
            manifest = json.loads(fetch(f"{repository}@{ours[0]['digest']}"))
        size = sum(int(layer["size"]) for layer in manifest["layers"])
    except PodmanFailed as error:
        raise UserError(f"Cannot look up {reference}: {str(error).rpartition('msg=')[2]}.") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"The manifest of {reference} does not say how large it is.") from None
    return Image(f"sha256:{hashlib.sha256(raw).hexdigest()}", size)


def pull(reference: str, progress: Callable[[str], None]) -> str:
    """Returns the image's id. Podman counts bytes only on a terminal, so it is given one."""
    line = command_line("pull", "--", reference)
    master, slave = tty.open_pty()
    tty.set_size(master, 120, 50)
    with open(master, "rb", buffering=0) as terminal:
        with open(slave, "wb", buffering=0) as errors:
            puller = subprocess.Popen(
                line,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd="/",
                env=environment(),
            )
        with puller:
            try:
                said = _relay(terminal.fileno(), progress)
                output = puller.communicate()[0].split()
            finally:
                puller.terminate()
    if puller.returncode or not output:
        raise UserError(f"Cannot pull {reference}: {PodmanFailed(said)}.")
    return output[-1].decode()


def _relay(terminal: int, progress: Callable[[str], None]) -> str:
    """Passes on each new line, and each bar at most once a second. Returns the last line."""
    shown: dict[str, tuple[str, float]] = {}
    line = ""
    for line in _lines(terminal):
        topic, is_bar = " ".join(line.split()[:3]), " [" in line
        before, when = shown.get(topic, ("", -_PROGRESS_SECONDS))
        due = not is_bar or time.monotonic() - when >= _PROGRESS_SECONDS
        if line != before and due and not line.startswith("Error: "):
            shown[topic] = line, time.monotonic()
            progress(line)
    return line


def _lines(terminal: int) -> Iterator[str]:
    rest = b""
    with suppress(OSError):  # how a pty says that its other end has closed
        while data := os.read(terminal, 1 << 16):
            *lines, rest = (rest + data).split(b"\n")
            texts = (_ESCAPE.sub("", line.decode(errors="replace")).strip() for line in lines)
            yield from map(printable, filter(None, texts))
