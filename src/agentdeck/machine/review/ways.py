"""Works out how a reviewed state can land, without asking any remote."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from agentdeck.api.agent import Agent
from agentdeck.api.errors import UserError
from agentdeck.api.pull_requests import Ways
from agentdeck.api.review import Review, short_name
from agentdeck.api.text import printable
from agentdeck.api.work import storable
from agentdeck.git.branch import made_by_agents
from agentdeck.git.command import explained
from agentdeck.git.merge import messages
from agentdeck.git.merge.push import route_of
from agentdeck.git.review.landed import already_landed
from agentdeck.git.review.reviewer import Reviewer
from agentdeck.git.review.target import carried_commits, default_target, named_target, target_at
from agentdeck.store.agent_dir import AgentDir

_MAX_TARGETS = 2000


def words_of(agent: Agent) -> tuple[str, str]:
    """The subject for its uncommitted work, and its last answer."""
    answer = agent.status.last_answer or ""
    return messages.subject_for(answer, agent.record.prompt or "", agent.record.name), answer


def ways_to_land(agent: Agent, reviewer: Reviewer, review: Review, into: str | None) -> Ways:
    """With several repositories, those that are open to each one that has changes."""
    agent, parts = AgentDir.for_key(agent.key).read(), list(zip(reviewer.parts, review.each, strict=False))
    changed = [(each, part) for each, part in parts if part.changed] or parts[:1]
    found = [_ways(agent, each, part, into) for each, part in changed]

    def common(names: Iterable[str | None]) -> str | None:
        distinct = dict.fromkeys(names)
        return None if None in distinct else " and ".join(map(str, distinct))

    return replace(
        found[0],
        merge_into=common(each.merge_into for each in found),
        push_to=common(each.push_to for each in found),
        pull_request_for=common(each.pull_request_for for each in found),
    )


def _ways(agent: Agent, reviewer: Reviewer, review: Review, into: str | None) -> Ways:
    checkout = reviewer.checkout
    git, head = checkout.repository_git, review.top.head
    subject, answer = words_of(agent)
    with explained("work out how it can land"):
        target = named_target(checkout, into) if into else default_target(checkout)
        listing = git(
            "for-each-ref",
            "--sort=-committerdate",
            "--format=%(refname) %(symref)",
            "refs/heads",
            "refs/remotes",
        )
        refs = [line.strip() for line in listing.split("\n") if line.endswith(" ")]
        agents = {checkout.ref, *made_by_agents(checkout, refs)}
        branch = target.ref if into else review.target
        can_merge = branch and branch.startswith("refs/heads/") and branch not in agents
        push_to = base = review_first = None
        published = target
        with suppress(UserError):  # it has no remote
            route = route_of(checkout, into)
            push_to = f"{route.head.place}/{printable(route.head.name)}"
            request = agent.pull_request
            on_remote = route.base and target_at(checkout, route.base.tracking_ref)
            if on_remote and on_remote.commit != target.commit and carried_commits(checkout, head, on_remote):
                push_to, review_first = None, on_remote.name
            elif on_remote and route.base != route.head and not (request and request.is_open):
                base, published = on_remote.name, on_remote
        landed = already_landed(reviewer.store, target.commit, head).commits
        others = sorted(
            (ref for ref in refs if ref not in (*agents, target.ref)),
            key=lambda ref: not ref.startswith("refs/heads/"),
        )
        return Ways(
            merge_into=short_name(branch) if branch and can_merge else None,
            push_to=push_to,
            pull_request_for=base,
            review_first=review_first,
            targets=tuple(storable(ref.split("/", 2)[2]) for ref in others[:_MAX_TARGETS]),
            commit_message=subject,
            squash_message=storable(messages.summary(git, head, [target.commit, *landed], subject, answer)),
            description=storable(messages.summary(git, head, [published.commit], subject, answer)),
        )
