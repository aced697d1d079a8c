"""`python -I like_a_mac.py ARGUMENTS`: agentdeck, without what macOS lacks. Its kernel is still Linux."""

import asyncio  # noqa: F401
import fcntl
import os
import resource
import signal
import socket
import sys
import time
from importlib.abc import MetaPathFinder

import psutil  # noqa: F401  (like asyncio, it picks its own back end by the platform)

LINUX_ONLY = {
    os: "O_PATH O_NOATIME memfd_create pidfd_open eventfd splice sched_getaffinity getxattr pipe2",
    fcntl: "F_OFD_GETLK F_OFD_SETLK F_SETPIPE_SZ",
    resource: "prlimit",
    signal: "sigtimedwait pidfd_send_signal",
    socket: "SO_PEERCRED AF_NETLINK MSG_NOSIGNAL SOCK_CLOEXEC",
    time: "CLOCK_BOOTTIME",
}


class NoLinux(MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name.startswith("agentdeck.") and "linux" in name.split("."):
            raise ImportError(f"{name} is for Linux")


if __name__ == "__main__":
    for module, names in LINUX_ONLY.items():
        for name in names.split():
            delattr(module, name)
    sys.platform = "darwin"
    sys.meta_path.insert(0, NoLinux())

    from agentdeck.cli.main import main

    main()
