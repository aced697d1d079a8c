"""docs/commands.md names the fields that the commands really print, and no others."""

import json
import os
import re
from collections import defaultdict

from tests.support.manual import code_in, table
from tests.support.waiting import eventually
from tests.support.world import requests_of

WORK = (
    "echo {0} > README.md && git commit -qam {0} && mkdir ~/.mine && echo x > ~/.mine/a.md;"
    " python3 -m unittest; echo READY;"
)

# The real one is only in the full suite.
GH = """#!/bin/sh
pull='{"number": 1, "headRepository": {"name": "b"}, "headRepositoryOwner": {"login": "a"},
"comments": [{"body": "Why?"}]}'
case $2 in list) echo "[$pull]";; view) echo "$pull";; *) echo '{"nodes": []}';; esac
"""


def listed_fields():
    return {
        code_in(output)[0]: set(code_in(re.sub(r"\(.*?\)", "", fields)))
        for output, fields in table("commands.md", "Output", "Fields")
    }


def test_the_reference_has_every_field(world, other, monkeypatch):
    seen = defaultdict(set)

    def note(place, value):
        for item in value if isinstance(value, list) else ():
            note(place, item)
        for name, item in value.items() if isinstance(value, dict) else ():
            seen[place].add(name)
            note(f"{place}.{name}", item)

    def ask(command, *arguments):
        done = world.run(*command.split(), *arguments, "--json")
        assert done.stdout, done.stderr
        for line in done.stdout.splitlines():
            note(command, json.loads(line))

    world.configure('worktree.check = "true"\nagents.mine = { command = ["bash"], memory = [".mine/*.md"] }')
    world.write(".bashrc", "export SHOP_TOKEN=canary\n")
    held = world.write("notes/plan.md", "")
    listen = "import socket, time; s = socket.create_server(('127.0.0.1', 8123)); time.sleep(999)"
    world.new("a", WORK.format("a") + f'python3 -c "{listen}" & cat {held}', "--agent", "mine")
    world.request()
    eventually(lambda: (world.agent("a")["work"] or {}).get("ahead"), "its commit, for b to clash with")
    world.new("b", WORK.format("b") + f"cat {held} & read; kill $!; wait")
    eventually(lambda: requests_of("b"), "its request")
    world.ok("send", "b", "", "--enter")  # so that it gives up, and is left blocked
    world.finish("b")
    world.ok("allow", "a", "--host", "example.test")
    monkeypatch.setenv("PATH", f"{world.write('bin/gh', GH, 0o755).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("GH_HOST", "example.test")
    world.outside("git remote add origin https://example.test/a/b")
    ask("feedback", "a")
    eventually(lambda: ask("ls") or {"ls.ports", "ls.work.clashes"} <= set(seen), "a port and a clash")
    for arguments in (
        "inbox",
        "recap",
        "trace a",
        "home a",
        "diff a",
        "evidence a --check",
        "checkpoints b",
        "memory a",
    ):
        ask(*arguments.split())
    for each in json.loads(world.ok("compare", "a", "b", "--json")):  # its parts are listed under their own
        note("compare", dict.fromkeys(each))
        note("diff.files", each["files"])
        note("evidence", each["evidence"])
    world.ok("rm", "b")
    ask("trash")
    ask("set-up")
    ask("doctor")
    ask("machine ls")

    assert seen == listed_fields()
    with_json = next(row[0] for row in table("commands.md", "Of", "Option") if row[1] == "`--json`")
    assert {place for place in seen if "." not in place} == set(code_in(with_json))
