"""The user's own account, wherever the machine keeps it."""

import grp
import os
import pwd
from contextlib import suppress
from pathlib import Path


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def completed_account_files() -> dict[str, bytes]:
    """/etc/passwd and /etc/group with the user's entries added, of those two that lack them.

    They do for an account in LDAP, SSSD or systemd-homed, whose services a sandbox cannot reach.
    """
    wanted: dict[str, tuple[int, tuple[object, ...]]] = {}
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid())
        wanted["/etc/passwd"] = user.pw_uid, (user.pw_name, "x", *user[2:])
    with suppress(KeyError):
        group = grp.getgrgid(os.getgid())
        wanted["/etc/group"] = group.gr_gid, (group.gr_name, "x", group.gr_gid, "")
    completed = {}
    for path, (number, fields) in wanted.items():
        with suppress(OSError):
            lines = Path(path).read_bytes().splitlines()
            if not any(line.split(b":")[2:3] == [b"%d" % number] for line in lines):
                entry = os.fsencode(":".join(str(field).replace(":", " ") for field in fields))
                completed[path] = b"\n".join([entry, *lines, b""])
    return completed
