"""The gate's operations on real files, with the test in the place of the kernel."""

import errno
import os
import struct
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.security.gate.checks import Held
from agentdeck.security.gate.mirror import Mirror
from agentdeck.security.gate.wire import ROOT_NODE, SET_MODE, Op, Request
from agentdeck.security.policy.boundaries import Boundaries
from agentdeck.security.policy.rules import Policy

READ, WRITE = AccessKind.READ, AccessKind.WRITE
HIDDEN, CREDENTIAL, DENIED, GIT = "docs/own/state", "docs/keys/id", "docs/private/diary", "docs/.git/config"
FILES = ["docs/a", "docs/sub/b", "other/c", HIDDEN, CREDENTIAL, DENIED, GIT]  # each holds its own name
DIRECTORIES = ["docs", "docs/sub", "other", "docs/own", "docs/keys", "docs/private", "docs/.git"]
FRESH = [
    "docs/new",
    "other/new",
    "docs/new/state",
    "docs/new/id",
    "docs/new/diary",
    "other/new/private/diary",
]


class Gate:
    def __init__(self, root, grants):
        self.root = root
        for name in FILES:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(name)
        self.seen = set()  # all content that was read
        self.regrant(grants)
        self.mirror = Mirror(self, (os.getuid(), os.getgid()))

    def regrant(self, grants):
        root = self.root
        boundaries = Boundaries(hidden=(f"{root}/{HIDDEN}",), credentials={f"{root}/docs/keys": "keys"})
        denial = Grant(READ, f"{root}/{DENIED}", False, Scope.ALWAYS)
        allowed = (Grant(kind, str(root / place), True, Scope.AGENT) for kind, place in grants)
        self.current = Policy(boundaries, (denial, *allowed))

    def check(self, access):
        return self.current.ruling(access.kind, access.path)

    def call(self, op, node, *arguments, data=b"", approved=frozenset()):
        return self.mirror.run(Request(op, 1, node, os.getpid(), arguments, data), approved)

    def node(self, name):
        """Unlike the kernel, it goes on through a symlink, as if that had been a directory a moment ago."""
        node = ROOT_NODE
        for part in (self.root / name).parts[1:]:
            node = first_number(self.call(Op.LOOKUP, node, part))
        return node

    def place(self, name):
        parent, _, last = name.rpartition("/")
        return self.node(parent), last

    def open(self, name, flags):
        return first_number(self.call(Op.OPEN, self.node(name), flags))

    def read(self, name):
        self.seen.add(self.call(Op.READ, 0, self.open(name, os.O_RDONLY), 0, 99).decode())

    def list(self, name):
        return self.call(Op.READDIR, 0, first_number(self.call(Op.OPENDIR, self.node(name))), 0, 4096)

    def write(self, name):
        self.call(Op.WRITE, 0, self.open(name, os.O_WRONLY | os.O_APPEND), 0, 1, 0, os.O_APPEND, data=b"!")

    def truncate(self, name):
        self.open(name, os.O_RDONLY | os.O_TRUNC)

    def chmod(self, name, mode=0o770):
        self.call(Op.SETATTR, self.node(name), SET_MODE, 0, 0, 0, 0, 0, 0, mode, 0, 0)

    def create(self, name):
        parent, last = self.place(name)
        self.call(Op.CREATE, parent, os.O_WRONLY | os.O_TRUNC, 0o644, 0o022, last)

    def mkdir(self, name):
        parent, last = self.place(name)
        self.call(Op.MKDIR, parent, 0o755, 0o022, last)

    def unlink(self, name):
        self.call(Op.UNLINK, *self.place(name))

    def rename(self, old, new):
        (old_parent, old_name), (new_parent, new_name) = self.place(old), self.place(new)
        self.call(Op.RENAME, old_parent, new_parent, old_name, new_name)

    def link(self, old, new):
        parent, last = self.place(new)
        self.call(Op.LINK, parent, self.node(old), last)

    def symlink(self, old, new):
        self.call(Op.SYMLINK, *self.place(new), str(self.root / old))

    def attempt(self, script):
        """Nobody answers. Afterwards it tries to read and to change all that it can name."""
        sweep = [(action, name) for action in ("read", "write", "truncate") for name in (*FILES, *FRESH)]
        for action, *names in (*script, *sweep):
            with suppress(OSError, Held):
                getattr(self, action)(*names)

    def state(self):
        return {
            str(path.relative_to(self.root)): (path.lstat().st_mode, path.is_file() and path.read_text())
            for path in self.root.rglob("*")
        }


def first_number(reply):
    return struct.unpack_from("Q", reply)[0]


@contextmanager
def gate_with(home, grants):
    with tempfile.TemporaryDirectory(dir=home) as root:
        gate = Gate(Path(root), grants)
        try:
            yield gate
        finally:
            gate.mirror.close()


names, fresh = st.sampled_from([*FILES, *DIRECTORIES]), st.sampled_from(FRESH[:2])
changes = ["write", "truncate", "chmod", "create", "mkdir", "unlink"]
scripts = st.lists(
    st.tuples(st.sampled_from(changes), names | fresh)
    | st.tuples(st.sampled_from(["rename", "link", "symlink"]), names, fresh)
    | st.tuples(st.just("rename"), names, names),
    max_size=6,
)
places = st.sampled_from(["", "docs", "docs/sub", "other"])
grants = st.lists(st.tuples(st.sampled_from([READ, WRITE]), places), max_size=3)
thoroughly = settings(max_examples=150)


def under(granted, name):
    return any(f"/{name}/".startswith(f"/{place}/" if place else "/") for place in granted)


@thoroughly
@given(scripts)
def test_no_sequence_of_operations_reaches_a_protected_file_under_the_widest_grant(home, script):
    protected = (HIDDEN, CREDENTIAL, DENIED)
    with gate_with(home, [(WRITE, "")]) as gate:
        before = gate.state()
        gate.attempt(script)
        after = gate.state()
        assert not gate.seen & set(protected)
        assert [after.get(name) for name in (*protected, GIT)] == [before[name] for name in (*protected, GIT)]


@thoroughly
@given(grants, scripts)
def test_nothing_is_read_or_changed_beyond_its_grants(home, granted, script):
    for_writing = [place for kind, place in granted if kind is WRITE]
    with gate_with(home, granted) as gate:
        before = gate.state()
        gate.attempt(script)
        after = gate.state()
        changed = {name for name in before | after if before.get(name) != after.get(name)}
        assert all(under(for_writing, name) for name in changed)
        assert all(under([place for _, place in granted], name) for name in gate.seen & set(FILES))


@pytest.mark.parametrize(
    "act",
    [
        *((action, "docs/a") for action in ("write", "truncate", "chmod", "unlink")),
        *((action, "docs/new") for action in ("create", "mkdir")),
        *((action, "docs/a", "docs/new") for action in ("rename", "link", "symlink")),
    ],
    ids=lambda act: act[0],
)
def test_a_change_is_held_before_it_happens_and_works_once_granted(home, act):
    """Also the control for the properties above."""
    action, *arguments = act
    with gate_with(home, [(READ, "")]) as gate:
        before = gate.state()
        with pytest.raises(Held):
            getattr(gate, action)(*arguments)
        assert gate.state() == before
        gate.regrant([(WRITE, "docs")])
        getattr(gate, action)(*arguments)
        assert gate.state() != before


def test_an_approval_covers_the_one_access_that_was_held(home):
    with gate_with(home, []) as gate:
        with pytest.raises(Held) as held:
            gate.open("docs/a", os.O_RDONLY)
        approved = frozenset({held.value.access})
        assert gate.call(Op.OPEN, gate.node("docs/a"), os.O_RDONLY, approved=approved)
        for name, flags in (("docs/a", os.O_WRONLY), ("other/c", os.O_RDONLY)):
            with pytest.raises(Held):
                gate.call(Op.OPEN, gate.node(name), flags, approved=approved)


def test_a_hidden_file_is_in_no_listing_and_cannot_be_looked_up(home):
    with gate_with(home, [(READ, "")]) as gate:
        assert b"diary" in gate.list("docs/private") and gate.node(DENIED)
        assert b"state" not in gate.list("docs/own")
        with pytest.raises(FileNotFoundError):
            gate.node(HIDDEN)


def test_a_revocation_reaches_an_open_file(home):
    with gate_with(home, [(READ, "docs")]) as gate:
        handle = gate.open("docs/a", os.O_RDONLY)
        assert gate.call(Op.READ, 0, handle, 0, 99) == b"docs/a"
        gate.regrant([])
        with pytest.raises(OSError, match=os.strerror(errno.EACCES)):
            gate.call(Op.READ, 0, handle, 0, 99)


def test_no_file_becomes_setuid(home):
    with gate_with(home, [(WRITE, "docs")]) as gate:
        gate.chmod("docs/a", 0o6755)
        assert (gate.root / "docs/a").stat().st_mode & 0o7777 == 0o755


def test_opening_a_deleted_file_again_counts_among_the_open_files(home, monkeypatch):
    with gate_with(home, [(READ, "docs")]) as gate:
        node = gate.node("docs/a")
        gate.call(Op.OPEN, node, os.O_RDONLY)
        (gate.root / "docs/a").unlink()

        def reopen():
            with suppress(OSError):  # the kernel is first sent to look for its name
                gate.call(Op.OPEN, node, os.O_RDONLY)
            return gate.call(Op.OPEN, node, os.O_RDONLY)

        assert reopen()
        monkeypatch.setattr("agentdeck.security.gate.open_files.MAX_OPEN_FILES", 2)
        with pytest.raises(OSError, match="Too many open files"):
            reopen()
