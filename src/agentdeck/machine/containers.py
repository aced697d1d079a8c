"""Which image and runtime a container gets, and what to tell the user about them."""

import os
import re
import shutil
from collections.abc import Callable

from msgspec.structs import replace

from agentdeck.api.agent import Container
from agentdeck.api.errors import UserError
from agentdeck.api.text import format_size, printable, shorten
from agentdeck.config.schema import PodmanConfig
from agentdeck.security.sandbox.podman import images
from agentdeck.security.sandbox.podman.command import command_line

DIFFERENCES = (
    "The agent, its tools and the system come from the image, not from your machine."
    " It is root there, and what it installs lasts until you remove it. Prompts and grants work as usual."
)


def check_podman() -> None:
    command_line()  # refuses root, and says how to install it


def choose_container(config: PodmanConfig, image: str | None = None, runtime: str | None = None) -> Container:
    """Checks what can be checked without running Podman."""
    image, runtime = image or config.image, runtime or config.runtime
    if not image:
        raise UserError("--sandbox podman needs an image. Pass --image, or set image under [sandbox.podman].")
    _check_reference(image)
    if runtime:
        runtime = os.path.expanduser(runtime)
        is_name = re.fullmatch(r"\w[\w.-]*", runtime)
        if not is_name and not (runtime.isprintable() and os.path.isabs(runtime) and shutil.which(runtime)):
            raise UserError(
                f'"{printable(shorten(runtime, 200))}" is no OCI runtime.'
                " Give a name such as crun, runc or youki, or the absolute path of a program."
            )
    return Container(image=image, runtime=runtime)


def with_image(container: Container, progress: Callable[[str], None] | None) -> Container:
    """Fills in the image's id. A missing image is pulled, or refused if there is nobody to show that to."""
    if (local := images.find_local(container.image)) and local.id:
        return replace(container, image_id=local.id)
    if not progress:
        raise UserError(f"The image {container.image} is not here yet.\npodman pull {container.image}")
    return replace(container, image_id=images.pull(container.image, progress))


def describe_image(reference: str) -> str:
    """Its digest and size. Blocks, and asks its registry if it is not here yet."""
    _check_reference(reference)
    image = images.find_local(reference) or images.find_published(reference)
    return f"{printable(image.digest[:19])}, {format_size(image.size)}{'' if image.id else ' to download'}"


def _check_reference(reference: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.:/@+-]{0,511}", reference, re.ASCII):
        raise UserError(
            f'"{printable(shorten(reference, 80))}" is not the name of an image,'
            " such as registry.example.test/team/toolchain:1."
        )
