"""Which changed files a snapshot leaves out, to spare the disk."""

import shutil
from collections.abc import Iterable
from contextlib import suppress

from agentdeck.api.errors import UserError
from agentdeck.config.load import load_config
from agentdeck.config.schema import Limits
from agentdeck.git.layout import Checkout
from agentdeck.git.repository import main_checkout

SIZE_LIMIT = 100 << 20  # or each look at a growing file would copy it
_ALWAYS_ALLOWED = 1 << 20  # so that source files can be reviewed and landed on a disk that is low
_COPIES = 2  # a checkpoint stores the snapshot's files once more


def oversized(checkout: Checkout, paths: Iterable[str]) -> list[str]:
    """Those over the size limit, and the largest of the rest if all would not leave `min_free_disk` free."""
    sizes = {}
    for path in paths:
        with suppress(OSError):
            sizes[path] = (checkout.files / path).lstat().st_size
    if sum(sizes.values()) <= _ALWAYS_ALLOWED:
        return []
    disk = shutil.disk_usage(checkout.state)
    spare = disk.free - _limits(checkout).min_free_on(disk.total)
    room, left_out = max(spare // _COPIES, _ALWAYS_ALLOWED), []
    for path in sorted(sizes, key=sizes.__getitem__):
        if sizes[path] > min(room, SIZE_LIMIT):
            left_out.append(path)
        else:
            room -= sizes[path]
    return sorted(left_out)


def _limits(checkout: Checkout) -> Limits:
    try:
        return load_config(main_checkout(checkout.top_common_dir)).sandbox.limits
    except UserError:  # a slip in the configuration is reported elsewhere, and should not stop a review
        return Limits()
