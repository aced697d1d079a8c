"""All that an agent's own set-up needs. The runner gives what it may, and the card asks for the rest."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from agentdeck.api.agent import AgentRecord
from agentdeck.api.card import EntryKind
from agentdeck.config.card_answers import read_answers
from agentdeck.config.env_files import read_env_files
from agentdeck.config.profile import Profile
from agentdeck.config.schema import Config
from agentdeck.profiles.named import Named
from agentdeck.profiles.needs import Need, NeedKind
from agentdeck.profiles.providers import provider_needs
from agentdeck.profiles.sources import Found, Sources, is_proxy_variable, short_path
from agentdeck.security.credentials.scrubbing import scrub_urls
from agentdeck.security.policy.boundaries import Boundaries, within_any
from agentdeck.security.sandbox import known_paths
from agentdeck.security.sandbox.environment import matching
from agentdeck.system import paths

# What any program keeps for itself.
_OWN_STATE = (
    *("*.jsonl", "*.log", "log", "logs", "*cache*", "tmp", "*.tmp*", "*.lock", "*.pid", "*.sock"),
    *("*.sqlite*", "*.db", "*.db-*", "*.bak*", "*.backup*", ".*"),
)
# An id, a time or a pid.
_GENERATED = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}|[0-9a-f]{12}|\d{10}|^\d+(\.json)?$")
_LOGS = ("*.log", "*.jsonl", "*cache*")
_MAX_SAMPLE = 100
_MAX_LINKS = 500
_LOGINS = ("*credentials*", "*auth*.json", "*tokens*.json", ".env*")


class Survey:
    def __init__(
        self,
        profile: Profile,
        record: AgentRecord,
        config: Config,
        boundaries: Boundaries,
        writable: Iterable[str] = (),
    ) -> None:
        """`writable` is what this agent was granted for writing, besides what the configuration grants."""
        settings, repo = config.sandbox, Path(record.repo)
        checkout = Path(record.checkout) if record.checkout else None
        self.profile = profile
        self.sources = Sources(profile, repo, boundaries, (*settings.files.write, *writable), checkout)
        self._answers = {key: entry.answer for key, entry in read_answers(repo).items()}
        self._passed = {*matching(os.environ, settings.env.pass_), *read_env_files(settings.env.files)}
        needs = [need for need in Named(self.sources).needs() if need.given or not self._is_own_log(need)]
        passed = {*self._passed, *matching(os.environ, profile.pass_), *self._given(needs, NeedKind.VARIABLE)}
        allowed = {*passed, *(key.partition(":")[2] for key, answer in self._answers.items() if answer)}
        needs += (
            *provider_needs(self.sources, record.model, allowed),
            *self._proxies(),
            *self._deeper_links(),
        )
        given = {need[:2] for need in needs if need.given}
        given |= {(NeedKind.VARIABLE, name) for name in passed}
        self.needs = [need for need in dict.fromkeys(needs) if need.given or need[:2] not in given]

    def given(self, kind: NeedKind) -> list[str]:
        return self._given(self.needs, kind)

    @property
    def upstream(self) -> dict[str, str]:
        """The proxy variables that the agent's settings add to the user's own, in lower case."""
        return {each.name.lower(): each.value for each in self._proxy_settings() if self._may_use(each)}

    def notices(self) -> Iterator[str]:
        """What is withheld and would not be asked about: a variable, unlike a file, cannot be held."""
        answered = {key.partition(":")[2] for key in self._answers}
        withheld = {
            need.target: need for need in self.needs if not need.given and need.target not in answered
        }
        for need in withheld.values():
            if need.kind is NeedKind.NOTE:
                yield need.reason
        for kind, what in ((NeedKind.VARIABLE, "does not get"), (NeedKind.PROXY, "does not use")):
            if names := [f"{each.target} ({each.reason})" for each in withheld.values() if each.kind is kind]:
                yield f"{self.profile.title} {what} {', '.join(names)}. `agentdeck set-up` can allow that."

    def rest_of_state(self) -> Iterator[tuple[Path, Path]]:
        """What the user keeps among the agent's state that is neither copied nor the agent's own.

        Each is a place in the sandbox, and the user's file.
        """
        profile = self.profile
        known = (*profile.state, *profile.copy)
        folders = [name for name in profile.state if name not in profile.copy]
        for folder in folders if profile.own_state else ():
            with suppress(OSError):
                for entry in sorted(self.sources.path_of(folder).iterdir()):
                    name = f"{folder}/{entry.name}"
                    is_known = any(fnmatchcase(name, each) or each.startswith(f"{name}/") for each in known)
                    if not is_known and (entry.is_file() or entry.is_dir()) and not self._is_own(entry):
                        yield paths.home() / name, entry

    def _is_own_log(self, need: Need) -> bool:
        """Hooks keep logs and caches among the agent's state. Inside, they start their own."""
        path = Path(need.target)
        is_state = any(path.parent == self.sources.path_of(name) for name in self.profile.state)
        return need.kind is NeedKind.PATH and is_state and _is_like(path, _LOGS) and self._is_own(path)

    def _is_own(self, entry: Path) -> bool:
        """Each release of an agent makes new directories, so those are also told by what they hold."""
        if _is_like(entry, self.profile.own_state):
            return True
        if _is_like(entry, _LOGINS):
            return False
        with suppress(OSError):
            inside = list(islice(entry.iterdir(), _MAX_SAMPLE))
            if all(_GENERATED.search(each.name) or _is_like(each, _OWN_STATE) for each in inside):
                return True
        return _is_like(entry, _OWN_STATE)

    def _given(self, needs: Iterable[Need], kind: NeedKind) -> list[str]:
        return list(dict.fromkeys(need.target for need in needs if need.given and need.kind is kind))

    def _deeper_links(self) -> Iterator[Need]:
        """A link among the skills is the user's own. One inside a skill may have come with it."""
        for name in self.profile.copy:
            folder = self.sources.path_of(name)
            for link in filter(
                os.path.islink, islice(glob.iglob(f"{glob.escape(str(folder))}/*/*"), _MAX_LINKS)
            ):
                real, around = (
                    os.path.realpath(link),
                    map(os.path.realpath, (str(folder), os.path.dirname(link))),
                )
                if os.path.exists(real) and not within_any(real, (*around, *known_paths.SYSTEM)):
                    yield Need(
                        NeedKind.PATH, real, f"{short_path(Path(link))} is a link to it", trusted=False
                    )

    def _proxy_settings(self) -> list[Found]:
        return [each for each in self.sources.own_variables() if is_proxy_variable(each.name)]

    def _may_use(self, setting: Found) -> bool:
        """A proxy sees all traffic, and may lead where the user's rules do not."""
        return setting.trusted or bool(self._answers.get(f"{EntryKind.PROXY}:{_proxy_label(setting)}"))

    def _proxies(self) -> Iterator[Need]:
        for setting in self._proxy_settings():
            if setting.value:
                reason = f"the proxy in {short_path(setting.file)}"
                yield Need(
                    NeedKind.PROXY,
                    _proxy_label(setting),
                    reason,
                    self._may_use(setting),
                    trusted=setting.trusted,
                )


def _proxy_label(setting: Found) -> str:
    value = setting.value
    with suppress(ValueError):
        if "@" in value:  # with no password
            value = urlsplit(value if "://" in value else f"//{value}").netloc.rpartition("@")[2]
    return f"{setting.name.upper()}={scrub_urls(value)}"


def _is_like(file: Path, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(file.name, pattern) for pattern in patterns)
