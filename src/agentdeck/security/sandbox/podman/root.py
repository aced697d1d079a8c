"""Makes a container's namespaces fit for an agent: a root that keeps its changes, and ids of its own."""

import os
import signal
from pathlib import Path, PurePath

from agentdeck.security.sandbox.linux.mounter import mount_point
from agentdeck.system.linux import mounting, namespaces
from agentdeck.system.linux.forking import Forked, Report, call_in_child
from agentdeck.system.linux.libc import syscall
from agentdeck.system.linux.namespaces import Namespaces


def lay_over_image(container: Namespaces, layer: Path) -> None:
    """Puts the root's changes in `layer`, which outlives the container.

    Podman itself thus only ever runs the untouched image. Of its mounts, /proc and /dev are kept.
    """
    for name in ("upper", "work"):
        (layer / name).mkdir(0o755, parents=True, exist_ok=True)

    def apply(report: Report) -> None:
        container.become_owner()
        syscall("unshare", namespaces.CLONE_NEWNS)  # only mounts of a namespace that we own can be cloned
        changes = mounting.clone_tree(os.open(layer, os.O_PATH), writable=True)
        container.enter("mnt")
        # Layers and roots have to be attached somewhere first, and /sys is not kept.
        mounting.attach(changes, os.open("/sys", os.O_PATH))
        layers = {"lowerdir": "/", "upperdir": "/sys/upper", "workdir": "/sys/work"}
        root = mounting.new_filesystem("overlay", {**layers, "userxattr": None})
        mounting.attach(root, os.open("/sys", os.O_PATH))
        mounts = {name: os.open(f"/{name}", os.O_PATH) for name in ("proc", "dev")}
        for name, mode in (("run", "755"), ("dev/shm", "1777")):
            mounts[name] = mounting.new_filesystem("tmpfs", {"mode": mode})
        for name, mount in mounts.items():
            mounting.attach(mount, mount_point(root, PurePath(name), True))
        mounting.become_root(root)
        report.send()

    call_in_child(apply, container.descriptors)


def inner_user_namespace(container: Namespaces, *, nested: bool) -> int:
    """One with the same ids as Podman's, which all of the user's containers share.

    From it, programs cannot trace the container's own processes, which pass no filter of ours. It also
    gives the agent its own count of processes and of nested namespaces.
    """

    def create(report: Report) -> None:
        container.become_owner()
        syscall("unshare", namespaces.CLONE_NEWUSER)
        namespaces.die_with_parent()
        if not nested:
            Path("/proc/sys/user/max_user_namespaces").write_bytes(b"0")
        report.send(None, [os.open("/proc/self/ns/user", os.O_RDONLY)])
        report.wait_until_closed()

    def map_ids(report: Report) -> None:
        container.become_owner()
        for name in ("uid_map", "gid_map"):
            ranges = map(bytes.split, Path("/proc/self", name).read_bytes().splitlines())
            same = b"".join(b"%s %s %s\n" % (first, first, count) for first, _, count in ranges)
            Path(f"/proc/{member.pid}", name).write_bytes(same)
        report.send()

    member = Forked(create, container.descriptors)
    try:
        namespace = member.receive()[1][0]
        call_in_child(map_ids, container.descriptors)
        return namespace
    finally:
        member.close()
        os.kill(member.pid, signal.SIGKILL)
        os.waitpid(member.pid, 0)
