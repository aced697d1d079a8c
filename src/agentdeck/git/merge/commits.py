"""Makes the commits of a landing as the user's git would: in their name, signed, and past their hooks."""

import re
from collections.abc import Mapping, Sequence

from agentdeck.api.errors import HookRefused, UserError
from agentdeck.api.work import name_list
from agentdeck.git.branch import agents_branches
from agentdeck.git.command import LONG_TIMEOUT, GitError, repeated
from agentdeck.git.hooks.run import HookResult, ProposedCommit, run_hook
from agentdeck.git.hosting.remotes import RemoteBranch
from agentdeck.git.layout import Checkout
from agentdeck.git.review.changes import changed_paths
from agentdeck.git.settings import Settings, is_true, without_credentials
from agentdeck.system.causes import cause_of
from agentdeck.system.documents import read_with_spare, write_with_spare

_SIGNED_FORMAT = 1

_SHOWN_LINES = 60


class Committer:
    def __init__(self, checkout: Checkout, settings: Settings) -> None:
        self._checkout, self._git = checkout, checkout.repository_git
        self._signs = is_true(dict(settings).get("commit.gpgsign"))
        self._record = checkout.state / "signed.json"

    def commit(
        self,
        tree: str,
        parents: Sequence[str],
        message: str,
        *,
        sign: bool = True,
        author: Mapping[str, str] | None = None,
    ) -> str:
        signing = sign and self._signs
        options = ["-S" if signing else "--no-gpg-sign", *repeated("-p", parents)]
        text = message.rstrip("\n") + "\n"
        try:  # a passphrase may take the user a while
            return self._git(
                "commit-tree", *options, tree, input=text, environment=author, timeout=LONG_TIMEOUT
            )
        except GitError as error:
            fix = " Check that `git commit` works." if signing else ""
            if re.search(r"ident|auto-detect|who you are", str(error)):
                fix = " Check user.name and user.email."
            task = "sign" if signing else "make"
            raise UserError(
                f"Nothing was changed: git could not {task} a commit ({cause_of(error)}).{fix}"
            ) from None

    def signed(self, tip: str, *known: str) -> str:
        """`tip`, with the agent's commits made anew under the user's key. Each is signed only once."""
        if not self._signs:
            return tip
        advice = "Delete it: the agent's commits are then signed anew."
        try:
            done = read_with_spare(self._record, dict[str, str], version=_SIGNED_FORMAT, advice=advice)
        except FileNotFoundError:
            done = {}
        agents, record = agents_branches(self._checkout), self._checkout.record
        users = [*known, record.start] if record.continued else [*known]
        users += [*(f"--exclude={name}" for name in agents), "--branches"]
        users += [*(f"--exclude=*/{name}" for name in agents), "--remotes"]
        for commit in self._git("rev-list", "--reverse", "--topo-order", tip, "--not", *users, "--").split():
            if commit not in done or not self._git.commit_of(done[commit]):
                done[commit] = self._sign(commit, done)
        write_with_spare(self._record, done, version=_SIGNED_FORMAT)
        return done.get(tip, tip)

    def _sign(self, commit: str, done: Mapping[str, str]) -> str:
        header, _, message = self._git("cat-file", "commit", commit).partition("\n\n")
        parents = [done.get(parent, parent) for parent in re.findall(r"^parent (\w+)$", header, re.MULTILINE)]
        match = re.search(r"^author (.*) <(.*)> (\d+ [+-]\d+)$", header, re.MULTILINE)
        author = None
        if match:
            author = {
                "GIT_AUTHOR_NAME": match[1],
                "GIT_AUTHOR_EMAIL": match[2],
                "GIT_AUTHOR_DATE": f"@{match[3]}",
            }
        return self.commit(f"{commit}^{{tree}}", parents, message, author=author)


def verify_commit(checkout: Checkout, commit: ProposedCommit, message: str) -> str:
    """Returns the message as the hooks have left it."""
    event = "pre-merge-commit" if commit.merging else "pre-commit"
    result = _passed(event, run_hook(checkout, event, commit))
    if result.staged:  # nobody has reviewed that
        paths = changed_paths(checkout.repository_git, commit.tree, result.staged)
        raise _refusal(f"your {event} hook wants to change {name_list(paths)}", result)
    source = "merge" if commit.merging else "message"
    for event, arguments in (("prepare-commit-msg", [source]), ("commit-msg", [])):
        result = _passed(event, run_hook(checkout, event, commit, arguments, message=f"{message}\n"))
        message = (result.message or message).rstrip("\n")
    return message


def verify_push(checkout: Checkout, head: RemoteBranch, url: str, commit: str, replaced: str) -> None:
    """`replaced` is what the remote has on that branch; empty if it has no such branch."""
    git, arguments = checkout.repository_git, [without_credentials(head.remote), without_credentials(url)]
    update = f"{checkout.ref} {commit} {head.ref} {replaced or '0' * len(commit)}\n"
    state = ProposedCommit(head=commit, tree=git.tree_of(commit))
    _passed("pre-push", run_hook(checkout, "pre-push", state, arguments, stdin=update))


def _passed(event: str, result: HookResult) -> HookResult:
    if result.status:
        raise _refusal(f"your {event} hook refused, with status {result.status}", result)
    return result


def _refusal(cause: str, result: HookResult) -> HookRefused:
    output = result.output.splitlines()[-_SHOWN_LINES:]
    advice = "Have the agent mend that, or skip your hooks with --no-verify."
    return HookRefused("\n".join([f"Nothing was changed: {cause}.", *output, advice]))
