"""Compiles the seccomp profile that Podman gave a container, for programs that we start in it ourselves.

The profile names hundreds of syscalls, so this is left to libseccomp, as runc, crun and youki leave it.
"""

import ctypes
import errno
import os
from collections.abc import Mapping
from typing import Any

from agentdeck.api.errors import UserError
from agentdeck.system.linux.libc import memfd_create
from agentdeck.system.linux.seccomp import ALLOW, refuse

_COMPARISONS = ("NE", "LT", "LE", "EQ", "GE", "GT", "MASKED_EQ")  # numbered from 1
_ACTION_FOR_FOREIGN_ABI = 2
_UNKNOWN_SYSCALL = -1


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operation", ctypes.c_int),
        ("value", ctypes.c_uint64),
        ("masked_value", ctypes.c_uint64),
    )


def compile_profile(profile: Mapping[str, Any]) -> bytes:
    """Takes `linux.seccomp` of an OCI configuration."""
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        raise UserError(
            "libseccomp is not installed. Debian and Ubuntu: sudo apt install libseccomp2"
        ) from None
    library.seccomp_init.restype = ctypes.c_void_p
    default = _action(profile["defaultAction"], profile.get("defaultErrnoRet"))
    context = ctypes.c_void_p(library.seccomp_init(default))
    try:
        _check(library.seccomp_attr_set(context, _ACTION_FOR_FOREIGN_ABI, refuse(errno.ENOSYS)))
        for rule in profile.get("syscalls") or ():
            action = _action(rule["action"], rule.get("errnoRet"))
            numbers = [library.seccomp_syscall_resolve_name(name.encode()) for name in rule["names"]]
            for tests in _alternatives(rule.get("args") or []) if action != default else ():
                array = (_Comparison * len(tests))(*tests)
                for number in set(numbers) - {_UNKNOWN_SYSCALL}:
                    _check(library.seccomp_rule_add_array(context, action, number, len(tests), array))
        with open(memfd_create("filter"), "rb") as compiled:
            _check(library.seccomp_export_bpf(context, compiled.fileno()))
            compiled.seek(0)
            return compiled.read()
    finally:
        library.seccomp_release(context)


def _action(name: str, code: int | None) -> int:
    """What would kill, trap or notify is refused instead."""
    if name in ("SCMP_ACT_ALLOW", "SCMP_ACT_LOG"):
        return ALLOW
    return refuse(errno.EPERM if code is None else code)


def _alternatives(arguments: list[dict[str, Any]]) -> list[list[_Comparison]]:
    """All of a rule's tests have to hold; but where two are on one argument, any one suffices."""
    tests = [
        _Comparison(
            each["index"],
            _COMPARISONS.index(each["op"].removeprefix("SCMP_CMP_")) + 1,
            each["value"],
            each.get("valueTwo", 0),
        )
        for each in arguments
    ]
    return [tests] if len({test.argument for test in tests}) == len(tests) else [[test] for test in tests]


def _check(result: int) -> None:
    if result < 0:
        raise UserError(f"Podman's seccomp profile cannot be compiled: {os.strerror(-result)}.")
