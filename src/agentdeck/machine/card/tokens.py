"""The card's entries for tokens in the agent's settings and variables that no placeholder can stand for."""

import os
from collections.abc import Iterator
from pathlib import Path

from agentdeck.api.card import Change, Entry, EntryKind
from agentdeck.machine.card.project import Project
from agentdeck.profiles.needs import NeedKind
from agentdeck.profiles.placeholders import Placeholders, Taken
from agentdeck.profiles.state import copy_of_settings
from agentdeck.security.sandbox.environment import matching


def find_withheld_tokens(project: Project) -> Iterator[Entry]:
    if not (project.confined and project.record.agent):
        return
    profile, settings = project.profile, project.config.sandbox
    survey = project.survey
    state = copy_of_settings(survey.sources, Path(project.record.inside))
    state.hosts = survey.given(NeedKind.HOST)
    state.key_hosts = {need.target: need.hosts for need in survey.needs if need.given and need.hosts}
    own = {
        *matching(os.environ, settings.env.pass_),
        *(each.variable for each in settings.credentials.values()),
    }
    passed = matching(os.environ, (*profile.pass_, *survey.given(NeedKind.VARIABLE)))
    placeholders = Placeholders(profile, state, {k: v for k, v in passed.items() if k not in own}, ())
    withheld = placeholders.withheld
    for each in placeholders.taken:
        if each in withheld:
            yield _entry(each, "no host is known for it", needed=True)
        elif each.destination.held and each.file:  # its host is a guess, so the user may know better
            yield _entry(each, f"without this, it works only for {each.destination.sites[0]}", needed=False)


def _entry(taken: Taken, reason: str, *, needed: bool) -> Entry:
    is_variable = taken.file is None and len(taken.token.path) == 1
    changes = (Change(("sandbox", "env", "pass"), (taken.label,)),) if is_variable else ()
    return Entry(
        kind=EntryKind.TOKEN, target=taken.label, reason=reason, changes=changes, secret=True, needed=needed
    )
