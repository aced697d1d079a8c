"""What a finder of card entries is given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.api.card import Entry
from agentdeck.config.profile import Profile
from agentdeck.config.schema import Config
from agentdeck.git.repository import Repository

if TYPE_CHECKING:  # `new` starts the runner before it loads this
    from agentdeck.profiles.survey import Survey


@dataclass(frozen=True)
class Project:
    repository: Repository
    config: Config
    profile: Profile
    record: AgentRecord  # of the agent that is about to start; its worktree may not exist
    base: str | None = None  # where its branch starts, if not at HEAD
    mode_is_chosen: bool = False  # the task names a permission mode

    @property
    def confined(self) -> bool:
        return self.record.sandbox is not Backend.NONE

    @cached_property
    def survey(self) -> "Survey":
        from agentdeck.profiles.survey import Survey
        from agentdeck.security.sandbox.known_paths import boundaries_for

        return Survey(self.profile, self.record, self.config, boundaries_for(self.config.sandbox.files.hide))


# It changes nothing, and is quick: it runs at each `new`, and as the form is filled in. It need not look at
# earlier answers, or at whether the configuration already decides a path or a host.
Finder = Callable[[Project], Iterable[Entry]]
