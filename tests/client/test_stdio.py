"""The commands, through `agentdeck serve --stdio`, from a client that cannot see the state directory."""

import json
import os
import random
import socket
import subprocess
from collections.abc import Iterator
from typing import get_args, get_origin, get_type_hints

import msgspec
import pytest

from agentdeck.api.machine import Machine
from agentdeck.client import SERVE_VARIABLE
from agentdeck.system import paths
from tests.support.served import Served
from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git


@pytest.fixture
def served(world):
    with Served(world) as served:
        yield served


def test_a_task_from_start_to_trash(world, served):
    note = world.write("docs/note", "the plan\n")
    world.configure('[worktree]\ncheck = "grep plan plan.txt"\n')
    script = f"cat {note} > plan.txt; echo odd > $'caf\\xe9'; git add .; git commit -qm Plan; echo done; cat"
    assert b"Started a" in served.run("new", "a", "--", "bash", "-c", script).stderr
    unserved = subprocess.run([*served.blind, *AGENTDECK, "ls", "--json"], capture_output=True, text=True)
    assert unserved.stdout == "[]\n" and os.listdir(paths.state_dir() / "agents")

    request = eventually(lambda: json.loads(served.ok("inbox", "--json")))[0]
    assert request["target"] == str(note)
    served.ok("approve", request["id"])
    eventually(lambda: "done" in served.ok("screen", "a"))
    served.ok("send", "a", "typed", "--enter")
    eventually(lambda: "typed" in served.ok("screen", "a"))
    assert "git commit" in served.ok("trace", "a")
    data = random.Random(1).randbytes(6 << 20)
    assert served.run("shell", "a", "--", "cat", input=data).stdout == data

    assert served.ok("diff", "a") == world.ok("diff", "a") and "+odd" in served.ok("diff", "a")
    assert served.run("evidence", "a", "--check").stderr == b"the plan\n"
    served.ok("stop", "a")
    assert json.loads(served.ok("evidence", "a", "--check", "--json"))["check"]["exit_code"] == 0
    served.ok("merge", "a", "--squash")
    assert git(world.repo, "show", "main:plan.txt") == "the plan"
    assert (world.repo / os.fsdecode(b"caf\xe9")).read_text() == "odd\n"

    served.ok("rm", "a")
    assert [each["landed"] for each in json.loads(served.ok("trash", "--json"))] == [True]
    served.ok("restore", "a")
    served.ok("resume", "--all")
    assert world.agent("a")["runner_pid"]


def test_a_refusal_reads_the_same_and_keeps_its_code(world, served):
    world.new("a", "true")
    world.wait("a", "exited")
    for arguments in (("stop", "b"), ("shell", "a"), ("send", "a", "x"), ("new", "a", "--", "true")):
        direct, piped = world.run(*arguments), served.run(*arguments)
        assert (piped.returncode, piped.stderr.decode()) == (1, direct.stderr)

    next((paths.state_dir() / "agents").glob("*/agent.json")).write_text("{")
    assert b"record was damaged" in served.run("rm", "a").stderr


def test_a_client_ends_with_its_server(world, served):
    world.idle("a")
    with subprocess.Popen(
        [*served.client, "trace", "a", "--follow"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as client:
        world.inside("a", "/bin/true")
        assert client.stdout.readline()
        served.servers[0].kill()
        assert "connection to the machine was lost" in client.communicate(timeout=DEADLINE)[1]
    assert world.agent("a")["runner_pid"]


@pytest.mark.parametrize(
    ("command", "said"), [("echo Welcome", 'said "Welcome"'), ("true", "without a word")]
)
def test_a_command_that_does_not_serve_is_named(world, monkeypatch, command, said):
    monkeypatch.setenv(SERVE_VARIABLE, command)
    done = world.run("ls")
    assert done.returncode == 1 and said in done.stderr and "serve --stdio" in done.stderr


@pytest.mark.parametrize("method", [name for name in vars(Machine) if not name.startswith("_")])
def test_every_call_is_made_of_values_that_can_cross_a_pipe(method):
    seen = set()

    def strangers(info):
        if isinstance(info, msgspec.inspect.StructType):  # one may hold its own kind
            if info.cls in seen:
                return []
            seen.add(info.cls)
        if isinstance(info, msgspec.inspect.CustomType):
            return [info.cls.__name__]
        parts = msgspec.structs.astuple(info) if isinstance(info, msgspec.Struct) else info
        return [name for part in parts for name in strangers(part)] if isinstance(parts, tuple) else []

    types = get_type_hints(getattr(Machine, method))
    types.pop("progress", None)
    if get_origin(types["return"]) is Iterator:
        types["return"] = get_args(types["return"])[0]
    if types["return"] is socket.socket:  # the channel itself becomes that
        del types["return"]
    assert set(strangers(tuple(map(msgspec.inspect.type_info, types.values())))) <= {"Path"}
