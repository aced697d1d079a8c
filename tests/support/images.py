"""Container images made from this machine's Debian packages, in a Podman store of their own."""

import io
import os
import re
import shutil
import signal
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

SHELL_ONLY = ("dash", "coreutils", "base-files")
BASIC = (*SHELL_ONLY, "bash", "git", "curl", "grep", "sed", "apt", "libc-bin", "diffutils")
_LEFT_OUT = re.compile(r"/usr/share/(doc|man|info|locale)/|/usr/lib/[^/]+/(gconv|perl)/|/usr/share/perl/")
_NAMES = re.compile(r"(?:^|[,|]) *([\w.+-]+)")
_ENGINE = """[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
"""
_WRITTEN = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\n_apt:x:42:65534::/nonexistent:/bin/false\n",
    "etc/group": "root:x:0:\nmail:x:8:\n",
    "var/lib/dpkg/status": "",
}


def files_of(packages):
    """Those of the installed packages, and of all that they depend on."""
    listing = "${db:Status-Status};${Package},${Provides};${binary:Package};${Pre-Depends},${Depends}\n"
    lines = subprocess.check_output(["dpkg-query", "-Wf", listing], text=True).splitlines()
    rows = [line.split(";")[1:] for line in lines if line.startswith("installed;")]
    installed = {name: row[1:] for row in rows for name in _NAMES.findall(row[0])[1:]}
    installed |= {row[0].partition(",")[0]: row[1:] for row in rows}
    wanted, pending = set(), list(packages)
    while pending:
        if (name := pending.pop()) in installed and name not in wanted:
            wanted.add(name)
            pending += _NAMES.findall(installed[name][1])
    listed = subprocess.check_output(
        ["dpkg-query", "-L", *(installed[name][0] for name in wanted)], text=True
    )
    paths = [Path(line) for line in listed.splitlines() if line[:1] == "/" and not _LEFT_OUT.match(line)]
    return {path.parent.resolve() / path.name for path in paths if os.path.lexists(path) and path.name}


class Store:
    """Podman finds it by `variables`."""

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="pod-"))
        (self.root / "run").mkdir(0o700)
        (self.root / "storage.conf").write_text(
            f'[storage]\ndriver = "overlay"\nrootless_storage_path = "{self.root}/images"\n'
        )
        (self.root / "containers.conf").write_text(_ENGINE)
        self.variables = {
            "CONTAINERS_STORAGE_CONF": str(self.root / "storage.conf"),
            "CONTAINERS_CONF": str(self.root / "containers.conf"),
            "XDG_RUNTIME_DIR": str(self.root / "run"),
        }
        self._environment = {"PATH": "/usr/bin:/bin", "HOME": str(self.root), **self.variables}
        self._built = set()

    def podman(self, *arguments):
        done = subprocess.run(
            ["podman", *arguments], env=self._environment, cwd="/", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def containers(self):
        return self.podman("ps", "--all", "--format", "{{.Names}}").split()

    def image(self, name, packages, trees=(), path="/usr/local/bin:/usr/sbin:/usr/bin"):
        """Its reference. `trees` maps directories of the host to their places in the image."""
        reference = f"localhost/{name}:latest"
        if name not in self._built:
            archive = self.root / "image.tar"
            _pack(archive, files_of(packages), dict(trees))
            self.podman(
                "import", "--change", f"ENV PATH={path}", "--change", "ENV FROM_IMAGE=yes", archive, reference
            )
            archive.unlink()
            self._built.add(name)
        return reference

    def close(self):
        self.podman("rm", "--all", "--force", "--time", "0")
        pause = int((self.root / "run/libpod/tmp/pause.pid").read_text())  # Podman started it for this store
        self.podman("unshare", "sh", "-c", 'umount "$0/overlay"; rm -rf "$0"', self.root / "images")
        with suppress(ProcessLookupError):
            os.kill(pause, signal.SIGKILL)
        shutil.rmtree(self.root, ignore_errors=True)


def _pack(archive, files, trees):
    merged = {path for path in map(Path, ("/bin", "/sbin", "/lib", "/lib64")) if path.is_symlink()}
    with tarfile.open(archive, "w") as tar:
        for path in sorted(files | merged):
            if path.is_symlink() or (os.access(path, os.R_OK) and str(path)[1:] not in _WRITTEN):
                tar.add(path, recursive=False)
        for source, place in trees.items():
            tar.add(source, place)
        for name, text in _WRITTEN.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
        # As in Debian's own images: a directory that is closed to all but another account.
        closed = tarfile.TarInfo("var/cache/apt/archives/partial")
        closed.type, closed.mode, closed.uid = tarfile.DIRTYPE, 0o700, 42
        tar.addfile(closed)
