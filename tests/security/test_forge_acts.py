"""What a request would do with a login."""

import gzip
import json
import subprocess

import pytest

from agentdeck.security.forges.acts import Call, act_of
from agentdeck.security.forges.pushes import read_push
from tests.support.world import git

JSON = {"content-type": "application/json"}
REPO = "/repos/team/shop"


def verdict(call, is_forge=True):
    act = act_of(call, "own", is_forge=is_forge)
    return "risky" if act.warning else act.action.split()[0]


@pytest.mark.parametrize(
    ("line", "body", "expected"),
    [
        ("GET /team/shop.git/info/refs?service=git-receive-pack", "", "read"),
        ("POST /team/shop.git/git-upload-pack", "", "read"),
        ("POST /team/shop.git/git-receive-pack", "0000", "read"),
        ("POST /team/shop.git/git-receive-pack", "0000more", "risky"),
        ("POST /team/shop.git/git-receive-pac%6b", "", "risky"),
        ("POST /team/shop.git/info/lfs/objects/batch", '{"operation": "download"}', "read"),
        ("POST /team/shop.git/info/lfs/objects/batch", '{"operation": "upload"}', "push"),
        ("POST /a/b.git/info/lfs/objects/batch", '{"operation": "download", "Operation": "upload"}', "risky"),
        ("POST /-/npm/v1/security/advisories/bulk", "{}", "read"),
        (f"POST {REPO}/pulls", "{}", "write"),
        (f"PATCH /api/v1{REPO}/issues/comments/3", "{}", "write"),
        ("POST /api/v4/projects/team%2Fshop/merge_requests", "{}", "write"),
        ("POST /api/v4/projects/1/merge_requests/2/notes", '{"body": "ok\\n\\u002fmerge"}', "risky"),
        (f"PUT {REPO}/pulls/1/merge", "{}", "risky"),
        (f"PATCH {REPO}/git/refs/heads/main", "{}", "risky"),
        (f"DELETE {REPO}/issues/1", "", "risky"),
        (f"POST {REPO}/issues/../merges", "{}", "risky"),
        (f"POST {REPO}/issues?_method=DELETE", "{}", "risky"),
        (f"POST /api/v1{REPO}/contents/git-upload-pack", "{}", "risky"),
        (f"POST /api/v1{REPO}/contents/-/npm/v1/security/audits", "{}", "risky"),
        (f"POST /api/v1{REPO}/contents/api/v1{REPO}/issues", "{}", "risky"),
        ("POST /user/keys", "{}", "risky"),
        ("PUT /@team%2flib", "{}", "risky"),
        ("GET /v2/token?scope=repository:a:pull,push", "", "risky"),
        ("GET /graphql?query=mutation{a}", "", "risky"),
    ],
)
def test_a_request_to_a_forge(line, body, expected):
    method, target = line.split()
    path, _, query = target.partition("?")
    assert verdict(Call(method, path, query, JSON, body.encode())) == expected


def test_another_service_takes_posts_as_routine_but_no_upload_or_disguise():
    assert verdict(Call("POST", "/v1/events", "", JSON, b"{}"), is_forge=False) == "write"
    upload = Call("POST", "/", "", {"content-type": "multipart/form-data"}, b'name=":action"')
    for call in (upload, Call("PUT", "/lib"), Call("GET", "/a", "", {"x-http-method-override": "DELETE"})):
        assert verdict(call, is_forge=False) == "risky"


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        ('{ search(query: "mutation { a }") { id } } # mutation', "read"),
        ("mutation Open($a: B = {c: 1}) { createPullRequest(input: $a) { id } }", "write"),
        ("mutation { addComment: deleteRef(input: {}) { id } }", "risky"),
        ("query A { a } mutation B { addComment { id } mergePullRequest { id } }", "risky"),
        ("mutation { ...F } fragment F on Mutation { updateRef }", "risky"),
        ("{ a } #\rmutation { createCommitOnBranch }", "risky"),
        ("{ a", "risky"),
    ],
)
def test_graphql(document, expected):
    for request in ({"query": document}, [{"query": "{ a }"}, {"query": document}]):
        assert verdict(Call("POST", "/api/graphql", "", JSON, json.dumps(request).encode())) == expected


def push_of(repo, old, new, ref="own", options=()):
    line = f"{old} {new} refs/heads/{ref}\0 report-status".encode()
    command = ["git", "-C", repo, "pack-objects", "-q", "--stdout", "--revs", *options]
    pack = subprocess.run(command, input=f"{new}\n^{old}\n".encode(), capture_output=True, check=True).stdout
    return b"%04x%s0000%s" % (len(line) + 4, line, pack)


@pytest.mark.parametrize("options", [(), ("--delta-base-offset",)])
def test_a_push_is_forced_unless_its_own_commits_lead_to_the_old_tip(repo, options):
    start = git(repo, "rev-parse", "HEAD")
    for number in range(4):  # alike, so that git stores them as deltas
        git(repo, "commit", "--allow-empty", "-m", f"Step {number}\n\n{list(range(200))}")
    tip = git(repo, "rev-parse", "HEAD")
    body = push_of(repo, start, tip, options=options)
    push = read_push(body)
    assert [each.id for each in push.history(push.updates[0])] == git(repo, "rev-list", f"{start}..").split()

    def of(body, **headers):
        return verdict(Call("POST", "/team/shop.git/git-receive-pack", "", headers, body))

    assert of(body) == of(gzip.compress(body), **{"content-encoding": "gzip"}) == "push"
    assert of(push_of(repo, start, tip, "main")) == of(body[:200]) == "risky"
    git(repo, "commit", "--allow-empty", "--amend", "-m", "Rewritten")
    git(repo, "replace", "--graft", "HEAD", tip)  # now the repository itself says that nothing is lost
    assert of(push_of(repo, tip, git(repo, "rev-parse", "HEAD"))) == "risky"
