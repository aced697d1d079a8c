"""Python environments outside the checkout, for a test to tamper with."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from tests.support.world import AGENTDECK

_CHECKOUT = Path(__file__).resolve().parents[2]
_PACKAGES = ("agentdeck", "click", "h11", "idna", "msgspec", "psutil", "pyghostty", "tomlkit")
_SHIFTED_CLOCK = """
import time
def shifted_ns(real=time.time_ns):
    try:
        with open({file!r}) as file:
            return real() + int(file.read()) * 10**9
    except OSError:
        return real()
time.time_ns, time.time = shifted_ns, lambda: shifted_ns() / 1e9
"""


class Environment:
    def __init__(self, path):
        venv.create(path, symlinks=True)
        self.python = path / "bin/python"
        self.packages = next(path.glob("lib/*/site-packages"))

    @contextmanager
    def in_use(self):
        """The world's commands, and the runners that they start, come from here meanwhile."""
        AGENTDECK[0] = str(self.python)
        try:
            yield
        finally:
            AGENTDECK[0] = sys.executable


class Installation(Environment):
    """A copy of agentdeck, and of all that a runner needs."""

    def __init__(self, path):
        super().__init__(path)
        for name in _PACKAGES:
            shutil.copytree(Path(find_spec(name).origin).parent, self.packages / name)
        where = "import agentdeck; print(agentdeck.__file__)"
        assert str(path) in subprocess.check_output([self.python, "-I", "-c", where], text=True)

    def become_unrecognisable(self):
        """The worst that an upgrade can do: no module and no data file is what it was."""
        for name in _PACKAGES[1:]:
            shutil.rmtree(self.packages / name)
        for file in [file for file in self.packages.rglob("*") if file.is_file()]:
            if file.suffix == ".pyc" or file.parent.name == "network":
                file.unlink()
            else:
                file.write_text("raise SystemError('this is the next release')\n")


class Release(Environment):
    """The agentdeck of an earlier commit, with the checkout's dependencies."""

    def __init__(self, path, commit):
        super().__init__(path)
        git = ["git", "-c", "safe.directory=*", "-C", _CHECKOUT]  # the checkout may be another user's
        exported = subprocess.run([*git, "archive", f"{commit}:src", "agentdeck"], capture_output=True)
        assert exported.returncode == 0, (
            f"Commit {commit} could not be exported: {exported.stderr.decode().strip()}\n"
            "In a shallow clone, run `git fetch --unshallow`."
        )
        subprocess.run(["tar", "-x", "-C", self.packages], input=exported.stdout, check=True)
        ours = sysconfig.get_path("purelib")
        (self.packages / "checkout.pth").write_text(f"import site; site.addsitedir({ours!r})\n")
        assert self._source().is_relative_to(path)

    def run(self, code, *arguments):
        return subprocess.check_output([self.python, "-I", "-c", code, *arguments], text=True)

    def upgrade(self):
        """From now on the same interpreter runs the checkout's agentdeck."""
        shutil.rmtree(self.packages / "agentdeck")
        assert self._source().is_relative_to(_CHECKOUT)

    def _source(self):
        return Path(self.run("import agentdeck; print(agentdeck.__file__)").strip())


class SteppedClock(Environment):
    """The checkout's agentdeck, with a wall clock that the test sets. The machine's own is not touched."""

    def __init__(self, path):
        super().__init__(path)
        self._offset = path / "offset"
        (self.packages / "shifted_clock.py").write_text(_SHIFTED_CLOCK.format(file=str(self._offset)))
        ours = sysconfig.get_path("purelib")
        (self.packages / "clock.pth").write_text(f"import site, shifted_clock; site.addsitedir({ours!r})\n")

    def set(self, *, days):
        """From the true time."""
        new = self._offset.with_suffix(".new")
        new.write_text(str(days * 86400))
        new.replace(self._offset)
