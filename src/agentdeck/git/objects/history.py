"""The one copy of a repository's history that all its agents share, so that only the first has to wait.

It is a stack of layers. Each holds what its tips reach beyond the layers below. An agent gets hard links to
the packs, and keeps them whatever happens here later.

A new agent must get nothing that the user's refs no longer reach, such as a secret that was amended away.
So a layer goes as soon as one of its tips is lost, and all above it go too. To keep that cheap, what seldom
changes is laid down first: the older part of the history, then the refs that have rested for a while.
"""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from agentdeck.git.command import GitError, lines, revision_range
from agentdeck.git.layout import Checkout
from agentdeck.git.locks import exclusive
from agentdeck.git.objects.packs import Packs, present
from agentdeck.system import paths
from agentdeck.system.documents import read_cache, write_document
from agentdeck.system.files import make_private_dir
from agentdeck.system.trees import remove_tree

_FORMAT = 1
_DAY = 86400
_RECENT_COMMITS = 100
_RECENT_SECONDS = 14 * _DAY
_LAYER_LIMIT = 30
_KEPT_UNUSED_SECONDS = 30 * _DAY


class _Layer(Struct):
    tips: set[str]
    packs: list[str]


class _Stack(Struct):
    layers: list[_Layer] = []
    tips: set[str] = set()  # these reached every layer, when last looked at
    shallow: str = ""


def history_dir(checkout: Checkout) -> Path:
    return paths.state_dir() / "history" / paths.repo_key(checkout.common_dir)


def link_history(checkout: Checkout, tips: set[str], target: Packs) -> set[str]:
    """Gives `target` what these tips reach, and nothing else. Returns those of them that exist."""
    top = history_dir(checkout)
    make_private_dir(top)
    os.utime(top)
    _delete_unused(top.parent, now=top.stat().st_mtime)  # by the clock of the file system
    with exclusive(top):
        packs = Packs(checkout, top)
        packs.create()
        stack = read_cache(top / "layers.json", _Stack, version=_FORMAT)
        names = {name for layer in stack.layers for name in layer.packs}
        if stack.shallow != checkout.shallow() or not names <= set(packs.names()):
            stack = _Stack(shallow=checkout.shallow())
        if stack.tips != tips:
            _restack(packs, stack, present(checkout.repository_git, tips))
            write_document(top / "layers.json", stack, version=_FORMAT, durable=False)
        for layer in stack.layers:
            for name in layer.packs:
                target.link(name, packs)
    return stack.tips


def _restack(packs: Packs, stack: _Stack, tips: set[str]) -> None:
    layers, checkout = stack.layers, packs.checkout
    if len(layers) > _LAYER_LIMIT:
        del layers[1:]
    only_grew = bool(layers) and _reach(checkout, tips, stack.tips)
    if not only_grew:
        lost = (number for number, layer in enumerate(layers) if not _reach(checkout, tips, layer.tips))
        del layers[next(lost, len(layers)) :]
    packs.keep_only({name for layer in layers for name in layer.packs})
    known = {tip for layer in layers for tip in layer.tips}
    for group in [tips] if only_grew else _steadiest_first(checkout, tips - known):
        if names := packs.add_history(group - known, known):
            layers.append(_Layer(group - known, names))
            known |= group
    stack.tips = tips


def _reach(checkout: Checkout, tips: set[str], others: Collection[str]) -> bool:
    lost = set(others) - tips
    query = ("rev-list", "--objects", "--missing=allow-any", "--max-count=1", "--stdin")
    try:
        return not lost or not checkout.repository_git(*query, input=revision_range(lost, tips))
    except GitError:  # the user's gc has taken one
        return False


def _steadiest_first(checkout: Checkout, tips: set[str]) -> Iterator[set[str]]:
    git, start = checkout.repository_git, checkout.record.start
    if start in tips:
        older = set(git("rev-list", "--first-parent", f"--skip={_RECENT_COMMITS}", "-1", start, "--").split())
        if not older:
            yield tips  # a short history is quickly copied again
            return
        yield older
    before = f"--before={int(time.time() - _RECENT_SECONDS)}"
    yield tips.intersection(git("rev-list", "--no-walk", before, "--stdin", input=lines(tips)).split())
    yield tips


def _delete_unused(parent: Path, now: float) -> None:
    for top in parent.iterdir():
        with suppress(OSError):
            if now - top.stat().st_mtime > _KEPT_UNUSED_SECONDS:
                remove_tree(top)
