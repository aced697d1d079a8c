"""What the new-task form looks up while the user types. Each of these blocks."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from agentdeck.api.errors import UserError
from agentdeck.config.profile import Profile

if TYPE_CHECKING:
    from agentdeck.api.tasks import NewAgent


class Version(NamedTuple):
    number: str | None
    warning: str | None


class Preview(NamedTuple):
    names: tuple[str, ...] = ()
    lines: tuple[tuple[str, str], ...] = ()
    warnings: tuple[str, ...] = ()


def read_version(profile: Profile) -> Version:
    from agentdeck.profiles.catalog import installed_version, version_warning

    number = installed_version(profile)
    return Version(number, version_warning(profile, number))


def read_preview(wishes: "Callable[[], list[NewAgent]]", agent: str) -> Preview:
    """Of that one agent, if the task goes to several."""
    from agentdeck.machine.create import plan_agent
    from agentdeck.machine.preview import describe_plan

    built = wishes()
    names = tuple(wish.name for wish in built)
    wish = next((wish for wish in built if wish.agent == agent), built[0])
    try:
        plan = plan_agent(wish)
        return Preview(names, tuple(describe_plan(plan, wish.base).items()), plan.warnings)
    except UserError as error:
        return Preview(names, warnings=(str(error),))


def read_image(reference: str) -> str:
    from agentdeck.machine.containers import DIFFERENCES, describe_image

    try:
        return f"{describe_image(reference)}. {DIFFERENCES}" if reference else DIFFERENCES
    except UserError as error:
        return f"{error} {DIFFERENCES}"
