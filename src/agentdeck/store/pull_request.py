"""What is known of an agent's pull request."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from agentdeck.api.pull_requests import PullRequest, Remark
from agentdeck.system.documents import read_cache, write_cache
from agentdeck.system.files import locked

_FORMAT = 1
_NAME = "pull-request.json"


class Followed(Struct, kw_only=True):
    request: PullRequest | None = None
    project: tuple[str, str, str] = ("", "", "")  # the forge's program, the host and the path
    changed: float = 0  # when it was last pushed to, or seen to differ
    asked: float = 0
    shown: tuple[Remark, ...] = ()
    settled: set[str] = set()  # the remarks that were sent or passed over


def read_followed(directory: Path) -> Followed:
    return read_cache(directory / _NAME, Followed, version=_FORMAT)


@contextmanager
def editing_followed(directory: Path) -> Iterator[Followed]:
    with locked(directory / "pull-request.lock"):
        followed = read_followed(directory)
        yield followed
        write_cache(directory / _NAME, followed, version=_FORMAT)
