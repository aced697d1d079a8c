"""Makes commits in the user's name, signed if the user signs."""

import re
from collections.abc import Mapping, Sequence

from agentdeck.api.errors import UserError
from agentdeck.git.command import LONG_TIMEOUT, GitError, fields
from agentdeck.git.layout import BRANCH_PREFIX, Checkout
from agentdeck.git.records import read_record, write_record
from agentdeck.git.review.secret_search import secrets_in
from agentdeck.git.settings import Settings, is_true
from agentdeck.system.causes import cause_of

_SIGNED_FORMAT = 1


class Committer:
    def __init__(self, checkout: Checkout, settings: Settings) -> None:
        self._git = checkout.repository_git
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
        options = ["-S" if signing else "--no-gpg-sign", *(word for each in parents for word in ("-p", each))]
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

    def signed(self, tip: str, base: str) -> str:
        """`tip`, with the agent's commits made anew under the user's key. Each is signed only once."""
        if not self._signs:
            return tip
        way_out = "Delete it: the agent's commits are then signed anew."
        try:
            done = read_record(self._record, dict[str, str], version=_SIGNED_FORMAT, way_out=way_out)
        except FileNotFoundError:
            done = {}
        users = (
            base,
            f"--exclude={BRANCH_PREFIX}*",
            "--branches",
            f"--exclude=*/{BRANCH_PREFIX}*",
            "--remotes",
        )
        for commit in self._git("rev-list", "--reverse", "--topo-order", tip, "--not", *users, "--").split():
            if commit not in done or not self._git.commit_of(done[commit]):
                done[commit] = self._sign(commit, done)
        write_record(self._record, done, version=_SIGNED_FORMAT)
        return done.get(tip, tip)

    def summary(self, tip: str, known: Sequence[str], task: str) -> str:
        """A message for all of these commits together."""
        options = ("--reverse", "--no-merges", "--no-show-signature", "-z", "--format=%B")
        texts = fields(self._git("log", *options, tip, "--not", *known, "--") + "\0")
        # A squash is the way to leave a secret in the history behind, so it must not repeat one.
        messages = [text.strip() for text in texts if text.strip() and not secrets_in(text)]
        if len(messages) == 1:
            return messages[0]
        return "\n\n".join([task, *(f"* {message}" for message in messages if message != task)])

    def _sign(self, commit: str, done: Mapping[str, str]) -> str:
        header, _, message = self._git("cat-file", "commit", commit).partition("\n\n")
        parents = [done.get(parent, parent) for parent in re.findall(r"^parent (\w+)$", header, re.MULTILINE)]
        match = re.search(r"^author (.*) <(.*)> (\d+ [+-]\d+)$", header, re.MULTILINE)
        author = (
            {"GIT_AUTHOR_NAME": match[1], "GIT_AUTHOR_EMAIL": match[2], "GIT_AUTHOR_DATE": f"@{match[3]}"}
            if match
            else None
        )
        return self.commit(f"{commit}^{{tree}}", parents, message, author=author)
