"""Carries out a layout, from a helper process that has the sandbox's privileges and none over the host.

bubblewrap mounts only the system. All else is mounted here by descriptor, because it may land in a
directory where an earlier run of the agent has planted symlinks.
"""

import errno
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.sandbox.layout import PLACEHOLDER_MODE, Mount, MountKind, overlay_dir
from agentdeck.system.linux import mounting, namespaces
from agentdeck.system.linux.forking import Report, call_in_child
from agentdeck.system.linux.libc import syscall
from agentdeck.system.linux.namespaces import Namespaces
from agentdeck.system.nofollow import closing_fd, open_nofollow

FUSE_DEVICE = "/dev/fuse"


class Mounter:
    """Keeps a staging namespace: the host's mounts and the gate, as a source for mounts at any time."""

    def __init__(
        self, sandbox: Namespaces, directory: Path, *, writable_root: bool, meanwhile: Callable[[], None]
    ) -> None:
        self._sandbox = sandbox
        self._writable_root = writable_root
        self._directory = directory
        self._gate_root = directory / "gate"
        self._gate_root.mkdir(exist_ok=True)
        # The sandbox's ids, as its mounts know them, and the gate's descriptor if there is one.
        (self.uid, self.gid, self.gate_error), descriptors = call_in_child(
            self._stage, sandbox.descriptors, meanwhile
        )
        self._staging = descriptors[0]
        self.fuse = descriptors[1] if len(descriptors) > 1 else None

    def mount(self, mounts: Sequence[Mount], meanwhile: Callable[[], None] | None = None) -> list[str]:
        """Returns the targets that could not be made copy-on-write."""

        def apply(report: Report) -> None:
            self._enter_staging()
            degraded: list[str] = []
            trees = [(mount, self._open_tree(mount, degraded)) for mount in mounts]
            self._sandbox.enter("mnt")
            self._place_all(trees)
            report.send(degraded)

        degraded: list[str] = call_in_child(apply, self._descriptors, meanwhile)[0]
        return degraded

    def change(self, mounts: Sequence[Mount], *, instead_of: Sequence[str] = ()) -> None:
        """For a sandbox whose programs run. They never see a mount without the covers that belong on it.

        So the change is made in a copy of its namespace, and each tree is then brought over whole.
        The mounts at `instead_of` are not unmounted, but buried under what would show without them.
        """
        places = {*instead_of, *(mount.target for mount in mounts)}
        tops = [each for each in places if any(other != each and within(other, each) for other in places)]
        tops = [
            each
            for each in {*tops, *instead_of}
            if not within_any(os.path.dirname(each), {*tops, *instead_of})
        ]

        def apply(report: Report) -> None:
            own_descriptors = os.open("/proc/self/fd", os.O_PATH)  # the sandbox's /proc does not know us
            self._enter_staging()
            trees = [(mount, self._open_tree(mount, [])) for mount in mounts]
            self._enter_copy_of_sandbox()
            for target in instead_of:
                mounting.detach(open_nofollow(target, os.O_PATH), own_descriptors)
            self._place_all([each for each in trees if within_any(each[0].target, tops)])
            whole = [(Mount(MountKind.READ, top, top), _clone(top, writable=True)) for top in tops]
            self._sandbox.enter("mnt")
            self._place_all([*whole, *(each for each in trees if not within_any(each[0].target, tops))])
            report.send()

        call_in_child(apply, self._descriptors)

    def mount_apart(self, mounts: Sequence[Mount], layers: Path) -> int:
        """Returns a new mount namespace: the sandbox's as it is now, with `mounts` on top."""

        def apply(report: Report) -> None:
            own = os.open("/proc/self/ns", os.O_PATH)  # the sandbox's /proc does not know us
            self._directory = layers  # in this child only
            self._enter_staging()
            trees = [(mount, self._open_tree(mount, [])) for mount in mounts]
            self._enter_copy_of_sandbox()
            self._place_all(trees)
            report.send(None, [os.open("mnt", os.O_RDONLY, dir_fd=own)])

        return call_in_child(apply, self._descriptors)[1][0]

    def _place_all(self, trees: Sequence[tuple[Mount, int | None]]) -> None:
        root = os.open("/", os.O_PATH)
        mounting.set_read_only(root, False)
        try:
            for mount, tree in trees:
                _place(root, mount, tree)
        finally:
            mounting.set_read_only(root, not self._writable_root)

    def unmount(self, target: str) -> None:
        def apply(report: Report) -> None:
            own_descriptors = os.open("/proc/self/fd", os.O_PATH)  # the sandbox's /proc does not know us
            self._sandbox.become_owner()
            self._sandbox.enter("mnt")
            mounting.detach(open_nofollow(target, os.O_PATH), own_descriptors)
            report.send()

        call_in_child(apply, self._descriptors)

    def close(self) -> None:
        os.close(self._staging)

    @property
    def _descriptors(self) -> list[int]:
        return [*self._sandbox.descriptors, self._staging]

    def _enter_staging(self) -> None:
        self._sandbox.become_owner()
        namespaces.enter(self._staging)

    def _enter_copy_of_sandbox(self) -> None:
        self._sandbox.enter("mnt")
        syscall("unshare", namespaces.CLONE_NEWNS)
        mounting.make_private(os.open("/", os.O_PATH))

    def _stage(self, report: Report) -> None:
        self._sandbox.become_owner()
        syscall("unshare", namespaces.CLONE_NEWNS)
        descriptors, error = [os.open("/proc/self/ns/mnt", os.O_RDONLY)], None
        try:
            fuse = os.open(FUSE_DEVICE, os.O_RDWR)  # has to be opened in the namespace that mounts it
            options = {"fd": fuse, "rootmode": "40000", "user_id": os.getuid(), "group_id": os.getgid()}
            gate = mounting.new_filesystem("fuse", {key: str(value) for key, value in options.items()})
            mounting.attach(gate, open_nofollow(self._gate_root, os.O_PATH))
            descriptors.append(fuse)
        except OSError as failure:
            error = failure.strerror
        report.send([os.getuid(), os.getgid(), error], descriptors)

    def _open_tree(self, mount: Mount, degraded: list[str]) -> int | None:
        if mount.kind in (MountKind.ABSENT, MountKind.COPY, MountKind.LINK):
            return None
        try:
            if mount.kind is MountKind.ASK:
                return _clone(f"{self._gate_root}{mount.source}", writable=True)
            if mount.kind is MountKind.FIXED_LINK:
                return mounting.clone_tree(
                    open_nofollow(mount.source, os.O_PATH | os.O_NOFOLLOW), writable=False
                )
            if mount.kind is MountKind.COVER:
                return self._cover(mount.source)
            if mount.kind in (MountKind.TOOLCHAIN, MountKind.CACHE, MountKind.SEALED):
                with suppress(OSError):
                    return self._overlay(mount)
                if mount.kind is not MountKind.SEALED:
                    degraded.append(mount.target)
            if mount.kind is MountKind.CACHE:
                return None
            is_writable = mount.kind in (MountKind.WRITE, MountKind.PRIVATE)
            return _clone(mount.copy or mount.source, writable=is_writable)
        except (FileNotFoundError, PermissionError):
            if mount.kind in (MountKind.ASK, MountKind.TOOLCHAIN) and not os.access(mount.source, os.F_OK):
                return None  # gone since it was planned, or closed to the user too
            raise

    def _cover(self, source: str) -> int:
        if os.path.isdir(source):
            return mounting.new_filesystem("tmpfs", {"mode": "755", "size": "1m"})
        empty = self._directory / "empty"
        empty.touch(0o400)
        return _clone(str(empty), writable=False)

    def _overlay(self, mount: Mount) -> int:
        source = mount.copy or mount.source
        lower = f"/proc/self/fd/{open_nofollow(source, os.O_PATH)}"  # spares escaping `:` and `,`
        if mount.kind is MountKind.SEALED:  # with no upper layer, there have to be two lower ones
            layers = {"lowerdir": f"{lower}:{_make_layer(self._directory / 'no-files')}"}
        else:
            base = overlay_dir(self._directory, mount.target)
            layers = {
                "lowerdir": lower,
                **{f"{name}dir": _make_layer(base / name) for name in ("upper", "work")},
            }
        overlay = mounting.new_filesystem("overlay", {**layers, "userxattr": None})
        if "workdir" in layers:
            with suppress(OSError):  # the kernel gives it mode 000, which trips up backups, find and rm
                os.chmod(f"{layers['workdir']}/work", 0o700)
        return overlay


def _make_layer(path: Path) -> str:
    path.mkdir(parents=True, exist_ok=True)
    return f"/proc/self/fd/{open_nofollow(path, os.O_PATH)}"


def _clone(path: str, *, writable: bool) -> int:
    with closing_fd(open_nofollow(path, os.O_PATH)) as source:
        return mounting.clone_tree(source, writable=writable)


def _place(root: int, mount: Mount, tree: int | None) -> None:
    target = PurePath(mount.target)
    try:
        if mount.kind is MountKind.LINK:
            with closing_fd(mount_point(root, target.parent, True)) as parent, suppress(FileExistsError):
                os.symlink(mount.source, target.name, dir_fd=parent)
        elif mount.kind is MountKind.FIXED_LINK and tree is not None:
            with closing_fd(open_nofollow(target, os.O_PATH | os.O_NOFOLLOW, dir_fd=root)) as link:
                mounting.attach(tree, link)
        elif tree is not None:
            with closing_fd(mount_point(root, target, stat.S_ISDIR(os.fstat(tree).st_mode))) as point:
                mounting.attach(tree, point)
    except OSError as error:
        error.filename = mount.target
        raise


def mount_point(root: int, path: PurePath, is_directory: bool) -> int:
    """Makes it if it is missing. Whatever else the agent left under that name is moved aside."""
    try:
        point = open_nofollow(path, os.O_PATH, dir_fd=root)
        if stat.S_ISDIR(os.fstat(point).st_mode) == is_directory:
            return point
        os.close(point)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ELOOP, errno.ENOTDIR):
            raise
    with closing_fd(mount_point(root, path.parent, True)) as parent:
        with suppress(FileNotFoundError):
            os.lstat(path.name, dir_fd=parent)
            aside = f"{path.name}.displaced-{os.urandom(3).hex()}"
            os.rename(path.name, aside, src_dir_fd=parent, dst_dir_fd=parent)
        if is_directory:
            os.mkdir(path.name, 0o755, dir_fd=parent)
        else:
            os.mknod(path.name, stat.S_IFREG | PLACEHOLDER_MODE, dir_fd=parent)
        return open_nofollow(path.name, os.O_PATH, dir_fd=parent)
