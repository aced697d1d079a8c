"""GitHub Enterprise and GitLab on loopback, as far as the real `gh` and `glab` need them here.

They follow the API manuals. Their repositories are real ones, which git reaches over an ssh alias: the
real `ssh` resolves that, and a wrapper then runs the command on this machine.
"""

import json
import os
import re
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from agentdeck.security.credentials.authority import certify
from agentdeck.store.agent_dir import AgentDir, list_agents
from agentdeck.store.pull_request import editing_followed
from tests.support.gitea import BIN
from tests.support.world import git

TOKEN = "the-forge-token"
PROJECTS = ["team/shop", "me/shop", "stranger/shop"]

_SSH = """#!/bin/sh
case " $* " in *" -G "*) exec ssh -F "$HOME/forge/ssh_config" "$@";; esac
for last; do :; done
cd "$HOME/forge" && exec sh -c "$last"
"""


@dataclass
class Pull:
    number: int
    project: str  # that has its branch
    head: str
    base: str
    title: str = ""
    body: str = ""
    state: str = "open"
    checks: str | None = None  # pending, passed or failed
    review: str | None = None  # approved or changes
    job: int = 7
    log: str = ""
    comments: list = field(default_factory=list)  # of author, text, and whether it is resolved


class _Redirect(str):
    """An answer that is only another address."""


class _Forge:
    def __init__(self, world, monkeypatch):
        self.world, self.root = world, world.home / "forge"
        self.pulls, self.asked, self.failing = [], [], False
        self.answering = threading.Event()  # cleared, it keeps every caller waiting
        self.answering.set()
        certificate = certify(["localhost"])
        monkeypatch.setenv("SSL_CERT_FILE", str(world.write("forge/ca.pem", certificate.authority.decode())))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(world.write("forge/key.pem", certificate.chain_and_key.decode()))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.host = f"localhost:{self._server.server_port}"

        for name in ("gh", "glab"):
            (world.home / "forge/bin").mkdir(exist_ok=True)
            (world.home / "forge/bin" / name).symlink_to(BIN / name)
        monkeypatch.setenv("PATH", f"{self.root}/bin:{os.environ['PATH']}")
        for name, value in (
            ("GH_TELEMETRY", "false"),
            ("GLAB_SEND_TELEMETRY", "false"),
            ("DO_NOT_TRACK", "1"),
        ):
            monkeypatch.setenv(name, value)
        world.write("forge/ssh_config", "Host work\n  HostName localhost\n")
        git(world.repo, "config", "--global", "core.sshCommand", world.write("forge/ssh", _SSH, 0o755))
        for project in PROJECTS:
            git(world.repo, "clone", "-q", "--bare", ".", self.repository(project))
        git(world.repo, "remote", "add", "origin", "git@work:team/shop.git")
        git(world.repo, "fetch", "-q", "origin")
        git(world.repo, "branch", "-q", "--set-upstream-to=origin/main")
        self.log_in()

    def repository(self, project="team/shop"):
        return self.root / f"{project}.git"

    def open(self, project, head, base="main", **fields):
        self.pulls.append(pull := Pull(len(self.pulls) + 1, project, head, base, **fields))
        git(
            self.repository(),
            "fetch",
            "-q",
            self.repository(project),
            f"{head}:{self.HEAD_REF % pull.number}",
        )
        return pull

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _handler(self):
        forge = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length") or 0))
                while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
                    sent += self.rfile.read(size + 2)[:-2]
                body = json.loads(sent or "null")
                forge.asked.append(url.path)
                forge.answering.wait()
                if TOKEN not in str(self.headers):
                    status, answer = 401, {"message": "Bad credentials"}
                elif forge.failing:
                    status, answer = 403, {"message": "API rate limit exceeded"}
                else:
                    query = {key: values[0] for key, values in parse_qs(url.query).items()}
                    answer = forge.answer(url.path, query, body)
                    status, answer = (404, {"message": "Not Found"}) if answer is None else (200, answer)
                is_text = isinstance(answer, str)
                data = (answer if is_text else json.dumps(answer)).encode()
                self.send_response(302 if isinstance(answer, _Redirect) else status)
                if isinstance(answer, _Redirect):
                    self.send_header("Location", answer)
                self.send_header("Content-Type", "text/plain" if is_text else "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        return Handler


class GitHub(_Forge):
    HEAD_REF, SIGN = "refs/pull/%d/head", "#"

    def log_in(self):
        self.world.write(".config/gh/config.yml", 'version: "1"\n')
        hosts = (self.host, "localhost")  # it looks for the token without the port
        self.world.write(
            ".config/gh/hosts.yml", "".join(f"{host}:\n  oauth_token: {TOKEN}\n" for host in hosts)
        )

    def url(self, number):
        return f"https://{self.host}/team/shop/pull/{number}"

    def answer(self, path, query, body):
        if match := re.fullmatch(r"/api/v3/repos/team/shop/actions/jobs/(\d+)/logs", path):
            return _Redirect(f"https://{self.host}/logs/{match[1]}")
        if match := re.fullmatch(r"/logs/(\d+)", path):
            log = next(pull.log for pull in self.pulls if pull.job == int(match[1]))
            lines = [*log.split("\n"), "##[error]Process completed with exit code 1.", "Post job cleanup."]
            return "\ufeff" + "".join(f"2026-01-02T03:04:05.6789012Z {line}\n" for line in lines)
        if path == "/api/v3/meta":
            return {"installed_version": "3.17.0"}
        if path != "/api/graphql":
            return None
        text, variables = body["query"], body.get("variables") or {}
        if "__type(" in text:
            return {"data": {name: {"fields": []} for name in re.findall(r"(\w+): *__type", text)}}
        if "createPullRequest" in text:
            fields = variables["input"]
            owner, _, head = fields["headRefName"].rpartition(":")
            project, base = f"{owner or 'team'}/shop", fields["baseRefName"]
            pull = self.open(project, head, base, title=fields["title"], body=fields["body"])
            return {"data": {"createPullRequest": {"pullRequest": {"id": "P", "url": self.url(pull.number)}}}}
        if (variables.get("owner"), variables.get("repo") or variables.get("name")) != ("team", "shop"):
            return {"errors": [{"type": "NOT_FOUND", "message": "Could not resolve to a Repository"}]}
        if "pullRequests(" in text:
            head = variables.get("headBranch") or variables.get("headRefName")
            nodes = [self._node(pull) for pull in self.pulls if pull.state == "open" and pull.head == head]
            return {"data": {"repository": {"pullRequests": {"totalCount": len(nodes), "nodes": nodes}}}}
        if "pullRequest(" in text:
            number = variables.get("pr_number") or variables["number"]
            if number > len(self.pulls):
                message = f"Could not resolve to a PullRequest with the number of {number}."
                return {"errors": [{"type": "NOT_FOUND", "message": message}]}
            return {"data": {"repository": {"pullRequest": self._node(self.pulls[number - 1])}}}
        about = {"id": "R", "name": "shop", "owner": {"login": "team"}, "viewerPermission": "WRITE"}
        return {"data": {"repository": {**about, "defaultBranchRef": {"name": "main"}}}}

    def _node(self, pull):
        owner = pull.project.partition("/")[0]
        run = {
            "__typename": "CheckRun",
            "name": "tests",
            "status": "IN_PROGRESS" if pull.checks == "pending" else "COMPLETED",
            "conclusion": {"passed": "SUCCESS", "failed": "FAILURE"}.get(pull.checks),
            "detailsUrl": f"https://{self.host}/team/shop/actions/runs/1/job/{pull.job}",
        }
        rollup = {"contexts": {"nodes": [run]}} if pull.checks else None
        threads = [
            {
                "isResolved": resolved,
                "path": "a",
                "line": 1,
                "comments": {"nodes": [{"id": f"C{number}", "body": text, "author": {"login": author}}]},
            }
            for number, (author, text, resolved) in enumerate(pull.comments)
        ]
        return {
            "id": f"P{pull.number}",
            "number": pull.number,
            "url": self.url(pull.number),
            "state": pull.state.upper(),
            "baseRefName": pull.base,
            "headRefName": pull.head,
            "isCrossRepository": owner != "team",
            "headRepository": {"name": "shop"},
            "headRepositoryOwner": {"login": owner},
            "reviewDecision": {"approved": "APPROVED", "changes": "CHANGES_REQUESTED"}.get(pull.review),
            "statusCheckRollup": {"nodes": [{"commit": {"statusCheckRollup": rollup}}]},
            "reviewThreads": {"nodes": threads, "pageInfo": {"hasNextPage": False}},
        }


class GitLab(_Forge):
    HEAD_REF, SIGN = "refs/merge-requests/%d/head", "!"

    def log_in(self):
        host = f"    {self.host}:\n        token: {TOKEN}\n        api_host: {self.host}\n"
        self.world.write(".config/glab-cli/config.yml", f"check_update: false\nhosts:\n{host}", 0o600)

    def url(self, number):
        return f"https://{self.host}/team/shop/-/merge_requests/{number}"

    def answer(self, path, query, body):
        match = re.fullmatch(r"/api/v4/projects/([^/]+)(.*)", path)
        if not match:
            return None
        project = PROJECTS[int(match[1]) - 1] if match[1].isdigit() else unquote(match[1])
        match match[2].split("/")[1:]:
            case []:
                return {"id": PROJECTS.index(project) + 1, "path_with_namespace": project}
            case ["merge_requests"] if body and body["target_project_id"] == 1:
                branches = body["source_branch"], body["target_branch"]
                return self._request(
                    self.open(project, *branches, title=body["title"], body=body["description"])
                )
            case ["merge_requests"] if project == PROJECTS[0]:
                found = [
                    each for each in self.pulls if (each.state, each.head) == ("open", query["source_branch"])
                ]
                return list(map(self._request, found))
            case ["merge_requests", number, *rest] if project == PROJECTS[0] and int(number) <= len(
                self.pulls
            ):
                return self._about(self.pulls[int(number) - 1], rest)
            case ["pipelines", number, "jobs"] if query["scope"] == "failed":
                pull = self.pulls[int(number) - 1]
                return [{"id": pull.job, "name": "tests"}] if pull.checks == "failed" else []
            case ["jobs", number, "trace"]:
                log = next(pull.log for pull in self.pulls if pull.job == int(number))
                lines = ["00O section_start:1:step_script\r", "00O+\x1b[0K"]
                lines += [f"01O {line}" for line in log.split("\n")]
                return "".join(f"2026-01-02T03:04:05.678901Z {line}\n" for line in lines)
        return None

    def _about(self, pull, rest):
        if rest == ["approvals"]:
            return {"approved_by": [{"user": {"username": "ann"}}] if pull.review == "approved" else []}
        if rest == ["reviewers"]:
            state = {"changes": "requested_changes", "approved": "approved"}.get(pull.review, "unreviewed")
            return [{"user": {"username": "ann", "state": "active"}, "state": state}]
        if rest == ["discussions"]:
            place = {"new_path": "a", "new_line": 1}
            notes = [
                {
                    "id": number,
                    "body": text,
                    "author": {"username": author},
                    "resolved": resolved,
                    "position": place,
                }
                for number, (author, text, resolved) in enumerate(pull.comments)
            ]
            notes.append({"id": 99, "body": "added 1 commit", "author": {"username": "me"}, "system": True})
            return [{"notes": [note]} for note in notes]
        return self._request(pull)

    def _request(self, pull):
        status = {"pending": "running", "passed": "success", "failed": "failed"}.get(pull.checks)
        obstacles = {"ci_must_pass": pull.checks == "failed", "requested_changes": pull.review == "changes"}
        return {
            "iid": pull.number,
            "web_url": self.url(pull.number),
            "state": pull.state.replace("open", "opened"),
            "source_branch": pull.head,
            "target_branch": pull.base,
            "source_project_id": PROJECTS.index(pull.project) + 1,
            "target_project_id": 1,
            "detailed_merge_status": next(filter(obstacles.get, obstacles), "mergeable"),
            "reviewers": [{"username": "ann", "state": "active"}],
            "head_pipeline": status and {"id": pull.number, "project_id": 1, "status": status},
        }


def let_time_pass():
    """So that each pull request is due to be asked about."""
    for agent in list_agents().agents:
        with editing_followed(AgentDir.for_key(agent.key).path) as followed:
            followed.asked -= 3600
            followed.changed -= 3600


@pytest.fixture(params=["gh", "glab"])
def forge(request, world, monkeypatch):
    served = {"gh": GitHub, "glab": GitLab}[request.param](world, monkeypatch)
    yield served
    served.close()
