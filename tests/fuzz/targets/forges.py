"""What a sandbox sends with a login: a push, a GraphQL document or any request. And the files of logins."""

import hashlib
import zlib
from contextlib import suppress

from agentdeck.security.forges import formats
from agentdeck.security.forges.acts import Call, act_of
from agentdeck.security.forges.graphql import mutations_in
from agentdeck.security.forges.pushes import read_push
from agentdeck.security.policy.logins import PUSH, READ

_COMMIT = b"tree %s\nparent %s\n\nSubject\n" % (b"1" * 40, b"2" * 40)
_ID = hashlib.sha1(b"commit %d\0%s" % (len(_COMMIT), _COMMIT)).hexdigest().encode()
_LINE = b"%s %s refs/heads/own\0 report-status" % (b"2" * 40, _ID)
_DELTA = bytes([len(_COMMIT), 9, 0x90, 8, 1]) + b"x"
_PACK = b"PACK\0\0\0\2\0\0\0\2\x10%s\x70%s%s" % (
    zlib.compress(_COMMIT, 0),
    bytes.fromhex(_ID.decode()),
    zlib.compress(_DELTA, 0),
)
SEEDS = [
    b"%04x%s0000%s" % (len(_LINE) + 4, _LINE, _PACK),
    b'query A($a: B = {c: "}"}) { d } # e\nmutation { f: g(h: """i""") @j { k } }',
    b'/graphql\n{"query": "mutation { addComment { id } }"}',
    b'/api/v4/projects/a%2Fb/merge_requests/1/notes\n{"body": "/merge"}',
    b'machine a login b password "c d"\nmacdef e\nf\n\nhosts:\n  g:\n    token: h # i\n//j/:_auth=${K}',
]
WORDS = [
    b"0000",
    b"PACK",
    b" push-options",
    b"shallow ",
    b"mutation",
    b"...",
    b'"""',
    b"/git-receive-pack",
    b"%2e",
]


def check(data: bytes) -> None:
    text = data.decode(errors="replace")
    act = act_of(Call("POST", "/a/b.git/git-receive-pack", body=data), "own", is_forge=True)
    if not act.warning and data != b"0000":
        push = read_push(data)
        assert act.action == PUSH and not push.options
        for update in push.updates:
            assert update.ref == "refs/heads/own" and update.new
            assert not update.old or update.new in push.commits

    with suppress(ValueError):
        found = mutations_in(text)
        assert mutations_in(text + "\nmutation { last }") == [*found, "last"]

    path, _, body = data.partition(b"\n")
    call = Call("DELETE", path.decode("latin-1"), "", {"content-type": "application/json"}, body)
    assert act_of(call, "own", is_forge=False).warning
    assert act_of(Call("PUT", call.path, "", call.headers, body), "own", is_forge=True).action != READ
    act_of(Call("POST", call.path, "", call.headers, body), "own", is_forge=True)

    assert all(host for host, _, _ in formats.netrc_logins(text))
    formats.yaml_tables(text)
    formats.npm_settings(text, {})
