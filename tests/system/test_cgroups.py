"""Plain files stand in for the kernel's, and a script for systemd: this shows what is asked of them."""

import os

import pytest

from agentdeck.system.linux.cgroups import Placement
from agentdeck.system.programs import find_program

TRACER = 4321
BUSCTL = """#!/bin/sh
echo "$@" > {root}/called
unit=$8; scope={root}/sys/fs/cgroup/app.slice/$unit
/bin/mkdir -p $scope; echo {controllers} > $scope/cgroup.controllers
for pid in ${{14}} ${{15}}; do
  /bin/mkdir {root}/proc/$pid; echo 0::/app.slice/$unit > {root}/proc/$pid/cgroup
done
exit {status}
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def root(tmp_path):
    write(
        tmp_path, {"sys/fs/cgroup/cgroup.controllers": "memory pids", "proc/self/cgroup": "0::/mine/leaf\n"}
    )
    find_program.cache_clear()
    yield tmp_path
    find_program.cache_clear()


def place_under_systemd(root, monkeypatch, controllers="cpu memory pids", status=0):
    script = BUSCTL.format(root=root, controllers=controllers, status=status)
    write(root, {"run/systemd/system/x": "", f"run/user/{os.getuid()}/bus": "", "bin/busctl": script})
    (root / "bin/busctl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{root}/bin:/usr/bin:/bin")
    placement = Placement(TRACER, root)
    placement.close()
    return placement.cgroup


def test_a_scope_keeps_the_runner_apart_from_the_agent(root, monkeypatch):
    scope = place_under_systemd(root, monkeypatch).path.parent
    called = (root / "called").read_text()
    assert f"{scope.name} fail 3 PIDs au 2 {os.getpid()} {TRACER} Delegate b true" in called
    assert (scope / "runner/cgroup.procs").read_text() == f"{os.getpid()}\n{TRACER}\n"
    assert (scope / "cgroup.subtree_control").read_text() == "+memory +pids"


@pytest.mark.parametrize("fault", [{"controllers": "pids"}, {"status": 1}])
def test_a_useless_scope_leaves_it_to_the_watchdog(root, monkeypatch, fault):
    assert place_under_systemd(root, monkeypatch, **fault) is None


def test_a_delegated_tree(root):
    parent = root / "sys/fs/cgroup/mine"
    write(parent, {"cgroup.subtree_control": "pids", "cgroup.procs": ""})
    assert Placement(TRACER, root).cgroup is None

    write(parent, {"cgroup.subtree_control": "memory pids"})
    for pid in (1, 2**22 + 1):  # one that runs, and one that cannot
        (parent / f"agentdeck-{pid}").mkdir()
    cgroup = Placement(TRACER, root).cgroup
    assert {path.name for path in parent.glob("agentdeck-*")} == {"agentdeck-1", cgroup.path.name}

    cgroup.limit(memory=1 << 20, tasks=0)
    assert [(cgroup.path / name).read_text() for name in ("memory.max", "pids.max")] == ["1048576", "max"]
    write(cgroup.path, {"memory.events": "low 0\nmax 12\noom 0\n", "pids.events": "max 3\n"})
    assert (cgroup.ran_out_of_memory(), cgroup.ran_out_of_tasks()) == (False, True)
