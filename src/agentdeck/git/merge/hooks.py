"""Runs the user's hooks for the commits and pushes that a landing makes, as git would, but confined."""

from agentdeck.api.errors import HookRefused
from agentdeck.api.work import name_list
from agentdeck.git.hooks.run import HookResult, Proposed, run_hook
from agentdeck.git.layout import Checkout
from agentdeck.git.review.changes import changed_paths
from agentdeck.git.settings import without_credentials

_SHOWN_LINES = 60


def verify_commit(checkout: Checkout, commit: Proposed, message: str) -> str:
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


def verify_push(checkout: Checkout, remote: str, commit: str, replaced: str) -> None:
    """`replaced` is what the remote has on the agent's branch; empty if it has no such branch."""
    git = checkout.repository_git
    url = without_credentials(git("remote", "get-url", "--push", "--", remote))
    update = f"{checkout.ref} {commit} {checkout.ref} {replaced or '0' * len(commit)}\n"
    state = Proposed(head=commit, tree=git("rev-parse", f"{commit}^{{tree}}"))
    _passed("pre-push", run_hook(checkout, "pre-push", state, [remote, url], stdin=update))


def _passed(event: str, result: HookResult) -> HookResult:
    if result.status:
        raise _refusal(f"your {event} hook refused, with status {result.status}", result)
    return result


def _refusal(cause: str, result: HookResult) -> HookRefused:
    output = result.output.splitlines()[-_SHOWN_LINES:]
    way_on = "Have the agent mend that, or skip your hooks with --no-verify."
    return HookRefused("\n".join([f"Nothing was changed: {cause}.", *output, way_on]))
