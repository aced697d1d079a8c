"""Which syscalls the runner hears of, and which a sandbox refuses."""

import errno
import socket
import termios
from collections.abc import Iterable

from agentdeck.system.linux import ptrace
from agentdeck.system.linux.libc import NUMBER
from agentdeck.system.linux.namespaces import CLONE_NEWUSER
from agentdeck.system.linux.seccomp import ALLOW, EQUALS, HAS_BITS, NOTIFY, Rule, compile_filter, refuse

_EXECS = [Rule("execve", NOTIFY), Rule("execveat", NOTIFY)]

# The families that a network namespace confines. VSOCK, for one, reaches the hypervisor from any.
_SOCKET_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)

_REFUSED = [
    # Both put keystrokes into a terminal's input.
    Rule("ioctl", refuse(errno.EPERM), (1, EQUALS, termios.TIOCSTI)),
    Rule("ioctl", refuse(errno.EPERM), (1, EQUALS, termios.TIOCLINUX)),
    # The session keyring is inherited from the user's login. ENOSYS makes libraries fall back quietly.
    *(Rule(name, refuse(errno.ENOSYS)) for name in ("add_key", "request_key", "keyctl")),
    # io_uring's operations pass no filter.
    *(Rule(f"io_uring_{name}", refuse(errno.ENOSYS)) for name in ("setup", "enter", "register")),
    Rule("bpf", refuse(errno.EPERM)),
    *(
        Rule(name, ALLOW, (0, EQUALS, family))
        for name in ("socket", "socketpair")
        for family in _SOCKET_FAMILIES
    ),
    *(Rule(name, refuse(errno.EAFNOSUPPORT)) for name in ("socket", "socketpair")),
]

# The tracer has to make way for these.
_DEBUGGERS = [
    Rule("ptrace", NOTIFY, (0, EQUALS, request)) for request in (ptrace.TRACEME, ptrace.ATTACH, ptrace.SEIZE)
]


def filter_for_programs(*, confined: bool, nested: bool) -> bytes:
    rules = list(_DEBUGGERS)
    if not confined:
        return compile_filter(rules, foreign_abi=ALLOW)
    if not nested:  # heard of only to explain the failure; it is the kernel that refuses
        rules += [Rule(name, NOTIFY, (0, HAS_BITS, CLONE_NEWUSER)) for name in ("clone", "unshare")]
    return compile_filter(rules + _REFUSED, foreign_abi=refuse(errno.ENOSYS))


def filter_for_one_owner() -> bytes:
    """Changing a file's owner succeeds and does nothing: dpkg and tar insist on it when they are root."""
    calls = [name for name in ("chown", "lchown", "fchown", "fchownat") if name in NUMBER]
    return compile_filter([Rule(name, refuse(0)) for name in calls], foreign_abi=ALLOW)


def filter_for_pod(*, nested: bool, spared: Iterable[int]) -> bytes:
    """`spared` are the pids that `kill` refuses."""
    rules = [Rule("kill", refuse(errno.EPERM), (0, EQUALS, pid & 0xFFFFFFFF)) for pid in spared]
    if not nested:
        rules += [
            Rule(name, refuse(errno.EPERM), (0, HAS_BITS, CLONE_NEWUSER)) for name in ("clone", "unshare")
        ]
        # Its flags lie in memory, where no filter sees them.
        rules.append(Rule("clone3", refuse(errno.ENOSYS)))
    return compile_filter(rules, foreign_abi=ALLOW)


def filter_for_bubblewrap() -> bytes:
    """Its processes can be traced from inside, so they must be able to do no more than the agent."""
    return compile_filter(_EXECS + _REFUSED, foreign_abi=refuse(errno.ENOSYS))
