import os
import stat
import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdeck.security.gate import wire
from agentdeck.security.gate.nodes import Nodes
from agentdeck.security.gate.wire import Op

NAMES = st.binary(min_size=1, max_size=20).filter(lambda name: not {0, 47} & set(name) and name.strip(b"."))


def message(op, body):
    return struct.pack("IIQQIII4x", 40 + len(body), op, 7, 3, 0, 0, 99) + body


@given(NAMES, NAMES, st.integers(0, 2**64 - 1))
def test_a_rename_is_read_back(old, new, parent):
    request = wire.parse(message(Op.RENAME, struct.pack("Q", parent) + old + b"\0" + new + b"\0"))
    assert request[:5] == (Op.RENAME, 7, 3, 99, (parent, os.fsdecode(old), os.fsdecode(new)))


@given(st.binary())
def test_written_data_is_not_taken_for_names(data):
    request = wire.parse(message(Op.WRITE, struct.pack("QQI20x", 1, 2, len(data)) + data))
    assert (request.arguments, request.data) == ((1, 2, len(data), 0, 0), data)


@given(st.sampled_from(Op) | st.integers(0, 60), st.binary(max_size=100), st.integers(0, 8))
def test_garbage_is_refused_or_gives_single_names(op, body, cut):
    whole = message(op, body)
    with suppress(wire.MalformedRequest):
        request = wire.parse(whole[: len(whole) - cut])
        assert cut == 0
        names = [argument for argument in request.arguments if isinstance(argument, str)]
        assert all(name and "/" not in name for name in (names[:1] if op == Op.SYMLINK else names))


@pytest.mark.parametrize("name", [b"", b".", b"..", b"a/b"])
def test_a_name_cannot_leave_its_directory(name):
    with pytest.raises(wire.MalformedRequest):
        wire.parse(message(Op.LOOKUP, name + b"\0"))


def test_replies_have_the_kernels_sizes():
    status = os.stat("/")
    assert len(wire.entry_reply(1, status, (0, 0), 1, 1)) == len(wire.no_entry_reply(1)) == 128
    assert len(wire.attributes_reply(status, (0, 0), 1)) == 104
    assert len(wire.init_reply(0, 0)) == 64
    assert len(wire.statfs_reply(os.statvfs("/"))) == 80
    assert len(wire.listing([("abc", 1, stat.S_IFREG)])[0]) == 32


def test_nodes_follow_a_renamed_directory_and_end_with_their_lookups():
    nodes = Nodes()
    root = nodes[wire.ROOT_NODE]
    directory, other = nodes.look_up(root, "a", stat.S_IFDIR), nodes.look_up(root, "ab", 0)
    file = nodes.look_up(directory, "f", 0)
    nodes.move(directory, root, "b")
    assert [node.path for node in (directory, file, other)] == ["/b", "/b/f", "/ab"]
    assert nodes.look_up(root, "ab", stat.S_IFDIR) is not other  # another type is another file
    nodes.forget(file.number, 1)
    assert (file.path, other.path, directory.children) == (None, None, {})
