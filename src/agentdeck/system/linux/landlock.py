"""Landlock, for the one thing that mounts cannot do: closing sockets that do not exist yet."""

import os
import struct
from collections.abc import Iterable
from contextlib import suppress

from agentdeck.system.linux.libc import syscall
from agentdeck.system.nofollow import closing_fd

_REFER = 1 << 13  # moving a file to another directory, which any ruleset forbids unless it says otherwise
_RESOLVE_UNIX = 1 << 16
_PATH_BENEATH = 1
_RULESET = struct.Struct("Q")  # the handled accesses
_RULE = struct.Struct("=Qi")  # the allowed accesses, and a directory


def close_others_sockets(but_below: Iterable[str]) -> None:
    """From now on, this process and its children connect only to Unix sockets that they have made.

    Does nothing before Linux 7.1, or with Landlock off. It also rules out mounting. Needs no_new_privs.
    """
    try:
        ruleset = syscall("landlock_create_ruleset", _RULESET.pack(_REFER | _RESOLVE_UNIX), _RULESET.size, 0)
    except OSError:
        return
    with closing_fd(ruleset):
        for path, access in (("/", _REFER), *((path, _RESOLVE_UNIX) for path in but_below)):
            with suppress(FileNotFoundError), closing_fd(os.open(path, os.O_PATH)) as place:
                syscall("landlock_add_rule", ruleset, _PATH_BENEATH, _RULE.pack(access, place), 0)
        syscall("landlock_restrict_self", ruleset, 0)
