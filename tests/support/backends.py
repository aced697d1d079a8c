"""Runs the guard suite and the end-to-end tests a second time, in Podman containers."""

import os
from glob import glob
from pathlib import Path

import pytest
import tomlkit

from agentdeck.system.trees import remove_tree
from tests.support import images, real_agents
from tests.support.waiting import eventually
from tests.support.world import World

_TOOLS = (
    "python3",
    "findutils",
    "util-linux",
    "procps",
    "bubblewrap",
    "strace",
    "gdb",
    "zsh",
    "openssh-client",
)
_AGENTS = real_agents.BIN.parent
_IMAGES = {
    "basic": {"packages": images.BASIC},
    "complete": {
        "packages": (*images.BASIC, *_TOOLS, "hostname", "nodejs"),
        "trees": {_AGENTS: "opt/node_modules"},
        "path": "/opt/node_modules/.bin:/usr/sbin:/usr/bin",
    },
}
_WITH_CLIENTS = {
    "test_maven_waits_and_then_downloads",
    "test_redis_cli_waits_for_the_users_redis",
    "test_psql_waits_for_postgresql_by_socket_by_port_and_by_name",
}
_SUITES = (
    "sandbox_guards",
    "gate",
    "gate_guards",
    "grants",
    "network",
    "any_program",
    "local_services",
    "trace",
    "runner",
    "story",
    "limits",
    "probe",
    "checkout_path",
)

_BUBBLEWRAP_ONLY = {
    # Root in a container may change any file there. test_podman.py has the counterparts.
    "test_it_has_namespaces_of_its_own_and_no_privileges",
    "test_the_system_is_read_only",
    "test_a_worktree_that_cannot_be_written_fails",
    # These use a program in the host's ~/bin.
    "test_a_failed_docker_command_gets_a_hint",
    "test_a_script_is_recorded_as_it_was_called",
    "test_a_secret_in_a_toolchain_is_withheld_again_when_its_grant_goes",
    "test_a_hidden_file_on_the_path_is_covered_when_it_is_made_or_replaced",
    "test_doctor_reports_a_sandbox_that_does_not_start",
    # It hides /dev/fuse from within a user namespace, where Podman cannot run.
    "test_without_fuse_paths_stay_hidden_and_allow_still_works",
    "test_without_the_gate_no_change_of_a_mount_lays_anything_open",
    "test_without_the_gate_a_grant_of_a_missing_file_is_said_to_have_no_effect",
    # PostgreSQL refuses to run as root.
    "test_its_own_postgresql_takes_the_socket_and_the_port_with_no_prompt",
    # `run` has no container.
    "test_run_cannot_write_a_linked_configuration_even_once_an_editor_has_replaced_it",
}


def postgresql_programs():
    return max(glob("/usr/lib/postgresql/*/bin"))


def _clients_image():
    """It is large, and only the full suite installs what goes into it."""
    java, postgresql = Path("/usr/bin/java").resolve().parent, Path(postgresql_programs())
    jdk = f"openjdk-{java.parent.name.split('-')[1]}-jre-headless"
    return {
        "packages": (
            *images.BASIC,
            jdk,
            "maven",
            "redis-tools",
            f"postgresql-client-{postgresql.parent.name}",
        ),
        "path": f"{java}:/usr/share/maven/bin:{postgresql}:/usr/bin",
    }


class PodmanWorld(World):
    """Whatever a test configures, agents get a container."""

    def __init__(self, home, store, image):
        super().__init__(home)
        self.store = store
        self.image = store.image(image, **(_clients_image() if image == "clients" else _IMAGES[image]))
        os.environ.update(store.variables)
        self.configure("")

    def configure(self, text):
        document = tomlkit.parse(text)
        sandbox = document.setdefault("sandbox", {})
        sandbox["backend"] = "podman"
        sandbox.setdefault("podman", {}).setdefault("image", self.image)
        super().configure(tomlkit.dumps(document))

    def close(self):
        super().close()
        eventually(lambda: not self.store.containers(), "every container to be gone")
        remove_tree(self.home / ".local/state/agentdeck")
        for name in self.store.variables:
            del os.environ[name]


def add_podman_runs(metafunc):
    """Not as root, whose Podman is refused."""
    wanted = metafunc.module.__name__.rpartition(".test_")[2] in _SUITES and "world" in metafunc.fixturenames
    if wanted and os.getuid() and metafunc.function.__name__ not in _BUBBLEWRAP_ONLY:
        image = "clients" if metafunc.function.__name__ in _WITH_CLIENTS else "complete"
        podman = pytest.param(image, id="podman", marks=pytest.mark.full)
        metafunc.parametrize("world", [pytest.param(None, id="bwrap"), podman], indirect=True)
