"""Has the program start quickly, and stay small."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Call it before starting threads. glibc would give each a heap that stays as large as it ever was."""
    if mallopt := _of_glibc("mallopt"):
        mallopt(_M_ARENA_MAX, 1)


def trim_heap() -> None:
    """By itself glibc gives back only the heap's top, so the gaps below it would add up over hours."""
    if malloc_trim := _of_glibc("malloc_trim"):
        malloc_trim(0)


@cache
def _of_glibc(function: str) -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None), function, None)


@contextmanager
def loading() -> Iterator[None]:
    """Imports make no garbage, yet looking for it takes a tenth of their time, and again at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def without(*modules: str) -> Iterator[None]:
    """For optional parts of libraries: what is imported meanwhile finds these missing, unless loaded."""
    hidden = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def load_libraries() -> None:
    """Those that nearly every command needs, without the optional parts that we never use."""
    with without("bz2", "lzma", "typing_extensions"):
        import_module("shutil")
        import_module("msgspec")


def load_asyncio() -> None:
    """Without OpenSSL. TLS is spoken only to a token's host, and loaded then."""
    with without("ssl"):
        import_module("asyncio")
