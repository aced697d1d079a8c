"""What an agent would run, and what it could touch."""

import shlex

from agentdeck.api.agent import Backend
from agentdeck.api.tasks import NewAgent, Preview
from agentdeck.config.load import load_config
from agentdeck.machine.branches import describe_start
from agentdeck.machine.create import Plan, plan_agent
from agentdeck.profiles.needs import NeedKind
from agentdeck.profiles.survey import Survey
from agentdeck.security.sandbox.known_paths import boundaries_for

_LEADING = ("writes", "reads", "reaches", "but never", "all else", "sandbox")
_TRAILING = ("command", "with")


def preview(request: NewAgent) -> Preview:
    plan = plan_agent(request)
    lines = describe_plan(plan)
    order = [*_LEADING, *(label for label in lines if label not in _TRAILING), *_TRAILING]
    return Preview(plan.record, {label: lines[label] for label in order if label in lines}, plan.warnings)


def describe_plan(plan: Plan) -> dict[str, str]:
    """By label. Raises UserError for a base that does not exist."""
    record, profile, config = plan.record, plan.profile, load_config(plan.repository.root)
    settings = config.sandbox
    launch = plan.launch
    lines = {"command": shlex.join(launch.argv)}
    if overlay := launch.environment.get(profile.overlay.variable):
        lines["with"] = f"{profile.overlay.variable}={shlex.quote(overlay)}"
    lines["branch"] = describe_start(plan.request, plan.repository, str(record.branch))
    if plan.after:
        lines["after"] = f"{plan.after.record.name}: it waits for that turn to end, and starts from its work"
    if record.others:
        lines["also"] = ", ".join(f"{each.checkout}, from its HEAD" for each in record.others)
    if record.sandbox is Backend.NONE:
        return lines | {
            "worktree": record.worktree,
            "sandbox": "none: it can write, read and reach all that you can",
        }
    lines["sandbox"] = f"{record.sandbox}, with a {settings.home} home"
    if record.container:
        lines["image"] = record.container.image
    system = ["its image"] if record.container else ["system directories", "toolchains"]
    own = ["your home, but for known secrets"] if settings.home == "casual" and not record.container else []
    own += [f"a copy of your {profile.title} settings and login"] if profile.copy else []
    model_hosts = Survey(profile, record, config, boundaries_for(settings.files.hide)).given(NeedKind.HOST)
    worktrees = (
        f"{part.worktree} (seen at {part.inside})" if part.at_checkout else part.worktree
        for part in record.parts
    )
    lines |= {
        "writes": ", ".join((*worktrees, "a private home and /tmp", *settings.files.write)),
        "reads": ", ".join((*system, "the repository's history", *own, *settings.files.read)),
        "reaches": ", ".join((*model_hosts, *settings.network.allow)) or "nothing",
    }
    if denied := (*settings.network.deny, *settings.files.deny, *settings.files.hide):
        lines["but never"] = ", ".join(denied)
    return lines | {"all else": "is held until you answer"}
