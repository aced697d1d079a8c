import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.security.policy.boundaries import Boundaries, named_like_credentials, within
from agentdeck.security.policy.rules import Policy
from agentdeck.security.policy.warnings import file_warning

BOUNDARIES = Boundaries(
    hidden=("/h/state",), read_only=("/h/app",), credentials={"/h/.ssh": "SSH keys"}, start_up=("/h/rc",)
)
NAMES = st.sampled_from(["a", "ab", "state", "app", ".ssh", ".git", ".GIT", "rc", ".env"])
PATHS = st.just("/") | st.lists(NAMES, max_size=3).map(lambda parts: "/".join(["/h", *parts]))
KINDS = st.sampled_from([AccessKind.READ, AccessKind.WRITE])
GRANTS = st.lists(st.builds(Grant, KINDS, PATHS, st.booleans(), st.sampled_from(Scope)), max_size=6).map(
    tuple
)


def allows(grants, kind, target):
    ruling = Policy(BOUNDARIES, tuple(grants)).ruling(kind, target)
    return ruling and ruling.allowed


def grant(kind, target, allowed=True, scope=Scope.AGENT):
    return Grant(kind, target, allowed, scope)


@given(GRANTS, KINDS, PATHS)
def test_no_grant_crosses_a_boundary(grants, kind, path):
    parts = path.lower().split("/")
    if parts[2:3] == ["state"] or (kind is AccessKind.WRITE and (".git" in parts or parts[2:3] == ["app"])):
        assert allows(grants, kind, path) is False


@given(GRANTS, PATHS)
def test_a_read_grant_never_becomes_a_write(grants, path):
    assert not allows([each for each in grants if each.kind is AccessKind.READ], AccessKind.WRITE, path)


@given(GRANTS, KINDS, PATHS)
def test_whatever_is_allowed_lies_in_a_granted_path(grants, kind, path):
    if allows(grants, kind, path):
        prefixes = [each.target.rstrip("/") + "/" for each in grants if each.allowed]
        assert (path.rstrip("/") + "/").startswith(tuple(prefixes))


@given(GRANTS, KINDS, PATHS)
def test_a_configured_denial_beats_every_grant(grants, kind, path):
    assert allows([*grants, grant(AccessKind.READ, path, False, Scope.ALWAYS)], kind, path) is False


@given(GRANTS.flatmap(lambda grants: st.tuples(st.just(grants), st.permutations(grants))), KINDS, PATHS)
def test_the_order_of_answers_does_not_matter(orders, kind, path):
    assert allows(orders[0], kind, path) == allows(orders[1], kind, path)


@given(GRANTS, KINDS, PATHS)
def test_a_file_named_like_credentials_opens_only_to_a_grant_of_its_own(grants, kind, directory):
    path = f"{directory.rstrip('/')}/.env"
    assert not allows([each for each in grants if each.target != path], kind, path)


@given(st.lists(PATHS, max_size=3), KINDS, PATHS)
def test_a_listing_opens_no_file(listed, kind, path):
    policy = Policy(
        BOUNDARIES, tuple(Grant(AccessKind.READ, each, True, Scope.AGENT, True) for each in listed)
    )
    assert not allows(policy.grants, kind, path)
    assert not getattr(policy.ruling(AccessKind.WRITE, path, directory=True), "allowed", False)


@given(GRANTS, GRANTS, KINDS, PATHS)
def test_an_open_file_is_cut_off_exactly_when_its_grant_goes(before, after, kind, path):
    old, new = Policy(BOUNDARIES, before), Policy(BOUNDARIES, after)
    if allows(before, kind, path) and all(each.scope is not Scope.ONCE for each in after):
        assert new.takes_back(old, kind, path) is not bool(allows(after, kind, path))


def test_a_grant_that_an_earlier_version_stored_still_opens_files():
    stored = b'{"kind": "read", "target": "/h/a", "allowed": true, "scope": "agent"}'
    assert allows([msgspec.json.decode(stored, type=Grant)], AccessKind.READ, "/h/a/x")


def test_which_names_count_as_credentials():
    secret = (
        ".env .env.local prod.env .envrc id_rsa tls.KEY site.pem credentials secrets.yaml .npmrc a.tfvars"
    )
    harmless = ".env.example id_rsa.pub cacert.pem secrets.py credentials.d.ts environment keys.md"
    names = f"{secret} {harmless}".split()
    assert list(filter(named_like_credentials, names)) == secret.split()


def test_credentials_and_start_up_files_need_a_grant_of_their_own():
    wide = [grant(AccessKind.WRITE, "/h")]
    assert allows(wide, AccessKind.WRITE, "/h/a") and allows(wide, AccessKind.READ, "/h/rc")
    assert allows(wide, AccessKind.READ, "/h/.ssh/id") is None
    assert allows(wide, AccessKind.WRITE, "/h/rc") is None
    assert allows([*wide, grant(AccessKind.READ, "/h/.ssh")], AccessKind.READ, "/h/.ssh/id")


def test_among_the_users_answers_the_narrowest_wins():
    grants = [grant(AccessKind.READ, "/h", False), grant(AccessKind.READ, "/h/a")]
    assert allows(grants, AccessKind.READ, "/h/a/x")
    assert allows(grants, AccessKind.READ, "/h/ab") is False


def test_a_denied_write_leaves_reading_open():
    assert allows([grant(AccessKind.WRITE, "/h/a", False)], AccessKind.READ, "/h/a") is None


def test_among_hosts_any_denial_wins():
    grants = [
        grant(AccessKind.NETWORK, "docs.example.test:443"),
        grant(AccessKind.NETWORK, "*.example.test", False),
    ]
    assert allows(grants[:1], AccessKind.NETWORK, "docs.example.test:443")
    assert allows(grants, AccessKind.NETWORK, "docs.example.test:443") is False


def test_the_parents_of_protected_paths_are_pinned():
    policy = Policy(BOUNDARIES, (grant(AccessKind.READ, "/x/y/z", False),))
    assert [policy.is_pinned(path) for path in ("/h", "/x/y", "/h/a", "/x/yy")] == [True, True, False, False]


def test_within_compares_whole_names():
    assert within("/a/b", "/a") and within("/a", "/a") and within("/a", "/")
    assert not within("/ab", "/a")


@pytest.mark.parametrize(
    ("kind", "path", "word"),
    [
        (AccessKind.READ, "/h/.ssh/id", "SSH keys"),
        (AccessKind.READ, "/h/a/.env.local", "credentials"),
        (AccessKind.WRITE, "/h/rc", "runs later"),
        (AccessKind.WRITE, "/h/a/.vscode/tasks.json", "runs later"),
        (AccessKind.WRITE, "/h/tools/ls", "runs later"),
        (AccessKind.READ, "/h/rc", None),
        (AccessKind.READ, "/h/a/.env.example", None),
        (AccessKind.WRITE, "/h/a/notes.txt", None),
    ],
)
def test_warnings(kind, path, word):
    warning = file_warning(kind, path, BOUNDARIES, ["/h/tools"])
    assert word in warning if word else warning is None
