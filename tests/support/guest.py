"""A stock Debian machine in QEMU, made by scripts/build-guest. What a test changes on it is thrown away."""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.waiting import eventually

CHECKOUT = Path(__file__).parents[2]
PATIENCE = 600  # every instruction is emulated

_X86 = ("qemu-system-x86_64", "-cpu", "qemu64")
_ARM = ("qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72")
_KINDS = {
    "debian-12": (_X86, "3.11", "console=ttyS0"),
    "debian-13": (_X86, "3.13", "console=ttyS0"),
    "debian-13-arm64": (_ARM, "3.13", "console=ttyAMA0"),
}
_KERNEL_OPTIONS = "root=/dev/vda rw quiet mitigations=off net.ifnames=0 cryptomgr.notests"


class Guest:
    """`dev` is an ordinary user on it, and root is for its administrator."""

    def __init__(self, name):
        assert [each for _, each in socket.if_nameindex() if not each.endswith("0")] == ["lo"], (
            "guests run only in a private network namespace: start scripts/test --guests as root"
        )
        self.name = name
        emulator, self._python, console = _KINDS[name]
        image = CHECKOUT / ".tools/guests" / name
        self._scratch = Path(tempfile.mkdtemp(prefix="guest-"))
        shutil.copy(image / "key", self._scratch)
        (self._scratch / "key").chmod(0o600)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._qemu = subprocess.Popen(
            [
                *(*emulator, "-accel", "tcg", "-m", "2048", "-smp", "2", "-nodefaults", "-display", "none"),
                *("-kernel", image / "kernel", "-initrd", image / "initrd"),
                *("-append", f"{_KERNEL_OPTIONS} {console}", "-serial", f"file:{self._scratch}/console"),
                *("-drive", f"file={image}/disk.img,format=raw,if=virtio,snapshot=on"),
                *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{self._port}-:22"),
                *("-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"),
            ],
            stdin=subprocess.DEVNULL,
        )
        try:
            self._wait_for_boot(None)
            self._install_checkout()
        except BaseException:
            self.close()
            raise

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        shutil.rmtree(self._scratch)

    def ssh(self, script, user="dev", options=()):
        """The command line of a login that runs the script."""
        settings = (
            *("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR", "BatchMode=yes"),
            *("ConnectTimeout=60", "ServerAliveInterval=10", "ServerAliveCountMax=12"),
        )
        return [
            *("ssh", "-F", os.devnull, "-i", str(self._scratch / "key"), "-p", str(self._port), *options),
            *(f"-o{setting}" for setting in settings),
            f"{user}@127.0.0.1",
            f"PATH=/usr/local/bin:/usr/bin:/usr/sbin LANG=C.UTF-8 bash -ec {shlex.quote(script)}",
        ]

    def run(self, script, user="dev", timeout=PATIENCE):
        """Its errors come with its output."""
        return subprocess.run(
            self.ssh(script, user),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
        )

    def ok(self, script, user="dev", timeout=PATIENCE):
        done = self.run(script, user, timeout)
        assert done.returncode == 0, f"{script}\n{done.stdout}"
        return done.stdout

    def admin(self, script):
        return self.ok(script, "root")

    def until(self, script, user="dev"):
        eventually(lambda: self.run(script, user).returncode == 0, script, PATIENCE)

    def reboot(self, *, cleanly):
        before = self._boot_id()
        power_cut = "sync; echo b > /proc/sysrq-trigger"
        command = self.ssh("systemctl reboot" if cleanly else power_cut, "root")
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as login:
            self._wait_for_boot(before)
            login.kill()

    def _boot_id(self):
        done = self.run("test ! -e /run/nologin; cat /proc/sys/kernel/random/boot_id", "root")
        return done.stdout if done.returncode == 0 else None

    def _wait_for_boot(self, before):
        def booted():
            assert self._qemu.poll() is None, "QEMU has ended"
            return self._boot_id() not in (None, before)

        console = self._scratch / "console"
        eventually(booted, lambda: f"a boot:\n{console.read_text(errors='replace')[-3000:]}", PATIENCE)

    def _install_checkout(self):
        """agentdeck goes into its virtual environment, and its tests into /opt/checkout."""
        tree, no_caches = self._scratch / "tree", shutil.ignore_patterns("__pycache__", "*.svg")
        package = tree / f"agentdeck/lib/python{self._python}/site-packages/agentdeck"
        shutil.copytree(CHECKOUT / "src/agentdeck", package, ignore=no_caches)
        shutil.copytree(CHECKOUT / "themes", package / "themes")
        shutil.copytree(CHECKOUT / "tests", tree / "checkout/tests", ignore=no_caches)
        shutil.copy(CHECKOUT / "pyproject.toml", tree / "checkout")
        compiler = CHECKOUT / ".tools/pythons" / self._python
        subprocess.run([compiler, "-I", "-m", "compileall", "-q", "-s", tree, "-p", "/opt", tree], check=True)
        archive = subprocess.check_output(["tar", "--create", "--owner=0", "--group=0", "-C", tree, "."])
        subprocess.run(self.ssh("tar --extract -C /opt", "root"), input=archive, check=True)
