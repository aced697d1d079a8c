"""On recorded system files. None of this has run on Windows."""

import pytest

from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.security.policy.rules import Policy
from agentdeck.security.policy.warnings import file_warning
from agentdeck.security.sandbox import environment, known_paths, toolchains
from agentdeck.system.wsl import find_windows
from tests.support.machines import lay_out

pytestmark = pytest.mark.guard

PROFILE = "/mnt/c/Users/Dev"
STARTUP = f"{PROFILE}/AppData/Roaming/Microsoft/Windows/Start Menu/Programs/Startup/run.bat"


@pytest.fixture
def on(tmp_path, monkeypatch):
    """Makes this a recorded machine. Returns the policy of an agent that was granted everything."""

    def become(machine):
        root = lay_out(machine, tmp_path / machine, {f"{PROFILE}/": "", "/mnt/c/Users/Public/": ""})
        for module in (known_paths, toolchains):
            monkeypatch.setattr(module, "find_windows", lambda: find_windows(root))
        return Policy(known_paths.boundaries_for(), (Grant(AccessKind.WRITE, "/", True, Scope.AGENT),))

    return become


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        (AccessKind.READ, f"{PROFILE}/.ssh/known_hosts"),
        (AccessKind.READ, "/mnt/c/USERS/dev/.SSH/known_hosts"),
        (AccessKind.READ, f"{PROFILE}/AppData/Local/Microsoft/Edge/Cookies"),
        (AccessKind.WRITE, STARTUP),
    ],
)
def test_a_wide_grant_opens_no_more_of_a_windows_profile_than_of_the_home(on, kind, path):
    assert on("debian").ruling(kind, path).allowed
    policy = on("wsl2")
    assert policy.ruling(kind, path) is None
    assert file_warning(kind, path, policy.boundaries, [])
    assert policy.is_pinned("/mnt/c/users/DEV")
    assert policy.ruling(kind, f"{PROFILE}/Documents/notes.txt").allowed


@pytest.mark.parametrize("path", ["/init", "/run/WSL/9_interop", "/mnt/wslg/.X11-unix/X0"])
def test_no_grant_opens_a_way_to_windows(on, path):
    assert on("debian").ruling(AccessKind.READ, path).allowed
    assert not on("wsl2").ruling(AccessKind.READ, path).allowed


def test_windows_stays_out_of_the_environment(on):
    given = {
        "PATH": "/usr/bin:/mnt/c/Windows:/mnt/my drive/bin",
        "WSL_INTEROP": "/run/WSL/9_interop",
        "WSLENV": "A",
    }
    on("debian")
    assert "my drive" in environment.harmless_variables(given)["PATH"]
    on("wsl2")
    kept = environment.harmless_variables(given)
    assert {name: kept[name] for name in given if name in kept} == {"PATH": "/usr/bin"}


def test_an_entry_that_cannot_be_looked_at_hides_no_profile(tmp_path):
    root = lay_out("wsl2", tmp_path, {f"{PROFILE}/": ""})
    (root / "mnt/c/Users/Loop").symlink_to("Loop")
    assert find_windows(root).profiles == (PROFILE,)
