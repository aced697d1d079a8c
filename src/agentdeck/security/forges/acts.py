"""Tells what a request would do with a login. No I/O.

A request is one of these:

    a read          GET, HEAD and OPTIONS, a fetch, an LFS download, a GraphQL query, npm's audit
    a push          of the agent's own branch, which loses no commit; or an LFS upload
    a write         that is routine, such as opening a pull request
    a risky act     which has a warning, and is asked about each time

A forge has dozens of calls that move a ref, publish a package or hand out a new token, and adds more with
each release. So on a forge or a registry it is the routine writes that are listed, and all others are risky.
What cannot be read for certain is risky too.
"""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote

from msgspec import Struct

from agentdeck.api.text import shorten
from agentdeck.security.credentials.tokens import is_below
from agentdeck.security.forges.graphql import mutations_in
from agentdeck.security.forges.pushes import LONGEST_START, Push, Update, read_push
from agentdeck.security.policy.logins import PUSH, READ, WRITE

SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
NPM_AUDIT = re.compile(r".*/-/npm/v1/security/(advisories/bulk|audits(/quick)?)")

_SHOWN_REFS, _SHOWN_COMMITS = 20, 8
_UNREADABLE = "agentdeck cannot tell what this would change."
_PUBLISHES = "This publishes or changes a package under your name, which often cannot be undone."
_DELETES = "This deletes something under your name."
_MOVES = "This can move or delete a branch or a tag, with no push."
_NEW_LOGIN = "This may create a token or a key, which the agent could use without asking."
_OTHER = "This is no routine change, such as a comment or a pull request."

_OVERRIDES = ("x-http-method-override", "x-method-override", "x-http-method")
_API = re.compile(r"^/(repos|repositories|2\.0)/|/api/(v\d+|packages)/|/_apis/|/rest/", re.IGNORECASE)
_FORGES_API = re.compile(r"/repos(itories)?/|/api/v4/|/api/packages/|/api/v1/crates/|/_apis/", re.IGNORECASE)
_GIT = re.compile(
    r"(?P<repository>(/[\w.~@%+-]+)+?)"
    r"/(?P<service>git-(upload|receive)-pack|info/lfs/(objects/batch|locks/verify|verify)"
    r"|(info/lfs|gitlab-lfs)/objects/[0-9a-f]{64}(/\d+)?)"
)
_ROUTINE_PATH = re.compile(
    r"""((/[\w-]+)?/api/v\d+|/2\.0)?
    /(repos/[\w.-]+/[\w.-]+ | repositories/[\w.-]+/[\w.-]+ | projects/([\w.-]|%2F)+)
    /(issues|pulls|pullrequests|merge_requests)
    (/(\d+|comments|notes|discussions|replies|reactions|award_emoji|labels|assignees|requested_reviewers
       |[0-9a-f]{40}))*""",
    re.VERBOSE,
)
_ROUTINE_MUTATION = re.compile(
    r"(create|update|close|reopen)(Issue|PullRequest|Note)|(add|update)(Issue|Discussion)?Comment"
    r"|(add|remove)(Reaction|Labels(To|From)Labelable|Assignees(To|From)Assignable)|replaceActorsForAssignable"
    r"|addPullRequestReview(Comment|Thread|ThreadReply)|(un)?resolveReviewThread|requestReviews(ByLogin)?"
    r"|markPullRequestReadyForReview|convertPullRequestToDraft|__typename"
)
_QUICK_ACTION = re.compile(r"(?im)^\s*/(merge|rebase|ship)\b")  # GitLab obeys these in a comment
# For a path or a mutation's name. The first that matches words the warning.
_RISKS = (
    (r"packages|/crates/|^/legacy|/-/package/|/-rev/|publish|release", _PUBLISHES),
    (r"refs?(/|$)|branch|/tags|merge(?!_requests|Request)|rebase|commit|/contents/|/repository/", _MOVES),
    (r"token|keys?(/|$)|oauth|authorizations|/-/user/", _NEW_LOGIN),
    (r"delete|destroy", _DELETES),
)


class Call(Struct, frozen=True):
    method: str
    path: str  # as it was sent
    query: str = ""
    headers: dict[str, str] = {}  # the names in lower case
    body: bytes = b""  # its start, if it has LONGEST_START bytes or more


class Act(Struct, frozen=True):
    action: str
    details: tuple[str, ...] = ()
    warning: str | None = None  # if there is one, it is asked about each time
    repository: str = ""  # of a push


def act_of(call: Call, own_branch: str | None, *, is_forge: bool) -> Act:
    """`is_forge` says that the host is known to be a forge or a registry."""
    try:
        return _act_of(call, own_branch, is_forge or bool(_FORGES_API.search(unquote(call.path))))
    except (ValueError, RecursionError, zlib.error):
        return _write(call, _UNREADABLE)


def _act_of(call: Call, own_branch: str | None, is_forge: bool) -> Act:
    parameters = parse_qsl(call.query.replace(";", "&"))
    if any(name in call.headers for name in (*_OVERRIDES, "upgrade")) or "_method" in dict(parameters):
        raise ValueError("the method is not what it seems")
    is_graphql = "graphql" in unquote(call.path).lower()
    if call.method in SAFE_METHODS:
        if any(name == "scope" and re.search(r"push|delete|\*", value) for name, value in parameters):
            return _write(call, _NEW_LOGIN)  # a container registry's
        if is_graphql and any(mutations_in(value) for name, value in parameters if name == "query"):
            raise ValueError("a mutation does not belong there")
        return Act(READ, (_line(call),))
    if not is_below("/top" + call.path, "/top") or "//" in call.path:
        raise ValueError("the path is not what it seems")
    body = _unpacked(call)
    git = None if call.query or _API.search(unquote(call.path)) else _GIT.fullmatch(call.path)
    if git:
        return _git_act(call, git["repository"].removesuffix(".git"), git["service"], body, own_branch)
    if re.search("git-receive-pack", unquote(call.path), re.IGNORECASE):
        raise ValueError("it may be a push")
    names_a_file = re.search(r"/repos(itories)?/|/repository/files/", unquote(call.path), re.IGNORECASE)
    if call.method == "POST" and NPM_AUDIT.fullmatch(call.path) and not names_a_file:
        return Act(READ, (_line(call),))
    if call.method == "POST" and re.fullmatch(r"(/[\w.-]+){0,2}/graphql/?", call.path) and not call.query:
        return _graphql_act(call, body, is_forge)
    return _write(call, _risk_of(call, body, is_forge, is_graphql))


def _line(call: Call) -> str:
    target = f"{call.path}?{call.query}" if call.query else call.path
    return shorten(f"{call.method} {target}", 300)


def _write(call: Call, warning: str | None = None) -> Act:
    return Act(WRITE, (_line(call),), warning)


def _unpacked(call: Call) -> bytes:
    encoding = call.headers.get("content-encoding", "identity")
    if encoding == "identity":
        return call.body
    if encoding != "gzip":
        raise ValueError("it is compressed in an unknown way")
    stream = zlib.decompressobj(16 + zlib.MAX_WBITS)
    body = stream.decompress(call.body, LONGEST_START)
    if stream.unused_data or not (stream.eof or len(body) == LONGEST_START):
        raise ValueError("there is more to it")
    return body


def _json(body: bytes) -> Any:
    """Servers differ in which of two equal keys they take, and Go's ignore their case."""

    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        folded = {key.casefold(): value for key, value in pairs}
        if len(folded) < len(pairs):
            raise ValueError("a key is repeated")
        return folded

    if len(body) >= LONGEST_START:
        raise ValueError("it is too long")
    return json.loads(body, object_pairs_hook=table)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _named_risk(name: str) -> str | None:
    return next((warning for pattern, warning in _RISKS if re.search(pattern, name, re.IGNORECASE)), None)


def _risk_of(call: Call, body: bytes, is_forge: bool, is_graphql: bool) -> str | None:
    kind = call.headers.get("content-type", "").lower()
    form = parse_qsl(f"{call.query}&{body.decode(errors='replace') if 'json' not in kind else ''}")
    is_upload = "multipart" in kind and (b":action" in body or len(body) >= LONGEST_START)  # as for PyPI
    if is_upload or call.headers.get("npm-command") == "publish":
        return _PUBLISHES
    if call.method == "DELETE":
        return _MOVES if _named_risk(call.path) == _MOVES else _DELETES
    if "_method" in dict(form) or ("multipart" in kind and b"_method" in body):
        return _UNREADABLE
    if _ROUTINE_PATH.fullmatch(call.path) and "multipart" not in kind and len(body) < LONGEST_START:
        texts = [value for _, value in form] + list(_texts(_json(body)) if "json" in kind and body else ())
        return _MOVES if any(map(_QUICK_ACTION.search, texts)) else None
    if is_forge or is_graphql:
        return _named_risk(unquote(call.path)) or (_PUBLISHES if b'"_attachments"' in body else _OTHER)
    if call.method == "PUT":  # as npm, cargo and Maven publish
        return "This replaces something under your name, or publishes a package."
    return _NEW_LOGIN if _named_risk(unquote(call.path)) == _NEW_LOGIN else None


def _graphql_act(call: Call, body: bytes, is_forge: bool) -> Act:
    if not call.headers.get("content-type", "").startswith("application/json"):
        raise ValueError("a server might read it as a form")
    request, names = _json(body), []
    for each in request if isinstance(request, list) else [request]:
        if not isinstance(each, dict) or not isinstance(each.get("query"), str) or "_json" in each:
            raise ValueError("it has no query")
        names += mutations_in(each["query"])
    if not names:
        return Act(READ, ("a GraphQL query",))
    unusual = [name for name in names if not _ROUTINE_MUTATION.fullmatch(name)]
    warning = next(filter(None, map(_named_risk, unusual)), _OTHER if unusual and is_forge else None)
    if "/api/" in call.path and any("/merge" in text or "/rebase" in text for text in _texts(request)):
        warning = warning or _MOVES
    return Act(WRITE, (shorten(f"GraphQL: {', '.join(dict.fromkeys(unusual + names))}", 300),), warning)


def _git_act(call: Call, repository: str, service: str, body: bytes, own_branch: str | None) -> Act:
    if call.method != ("PUT" if re.search("[0-9a-f]{64}", service) else "POST"):
        raise ValueError("git sends no such request")
    if service == "git-receive-pack" and body != b"0000":  # with which git tries its login first
        return _push_act(read_push(body), repository, own_branch)
    is_download = False
    if service.endswith("batch"):
        with suppress(AttributeError):
            is_download = _json(body).get("operation") == "download"
    if is_download or service.endswith(("-pack", "locks/verify")):
        return Act(READ, (_line(call),))
    return Act(PUSH, ("Git LFS files, ahead of their commits",), repository=repository)


def _push_act(push: Push, repository: str, own_branch: str | None) -> Act:
    risks = {each: _risks_of(push, each, own_branch) for each in push.updates[:_SHOWN_REFS]}
    warnings = [sentence for found in risks.values() for sentence in found]
    lines = []
    for update in sorted(risks, key=lambda each: not risks[each]):
        commits = push.history(update)
        lines.append(_update_line(push, update, len(commits)))
        shown = commits[: max(_SHOWN_COMMITS // len(risks), 1)]
        lines += [f"  {commit.id[:7]} {commit.subject}" for commit in shown]
        if len(commits) > len(shown):
            lines.append(f"  and {len(commits) - len(shown)} more")
    if len(push.updates) > _SHOWN_REFS:
        warnings.append(f"It changes {len(push.updates) - _SHOWN_REFS} more refs than are shown.")
    if push.options:
        lines.append(shorten(f"options: {' '.join(push.options)}", 300))
        warnings.append("Its options can make the forge do more, such as merge.")
    return Act(PUSH, tuple(lines), " ".join(dict.fromkeys(warnings)) or None, repository)


def _risks_of(push: Push, update: Update, own_branch: str | None) -> list[str]:
    risks = []
    if not update.new:
        risks.append("This deletes a branch or a tag.")
    elif push.may_be_forced(update):
        risks.append("This may be a forced push: its commits do not build on what is there.")
    if not own_branch or update.ref != f"refs/heads/{own_branch}":
        risks.append("It is not the agent's own branch.")
    return risks


def _update_line(push: Push, update: Update, count: int) -> str:
    name = shorten(update.ref.removeprefix("refs/heads/"), 200)
    if not update.new:
        return f"{name}: delete, was {(update.old or 'absent')[:7]}"
    change = f"{update.old[:7]} → {update.new[:7]}" if update.old else f"new, at {update.new[:7]}"
    if update.old and not count:
        return f"{name}: {change}, a commit that is not in this push"
    forced = ", forced" if push.may_be_forced(update) else ""
    return f"{name}: {change}{forced}, {count} new commit{'' if count == 1 else 's'}"
