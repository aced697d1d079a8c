"""Keeps a long-lived process's heap small."""

import ctypes

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Call it before starting threads. glibc would give each a heap that stays as large as it ever was."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
