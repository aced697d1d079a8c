"""Works out which model providers an agent uses, and what each needs inside a sandbox.

An agent that lacks a provider's variables does not fail: it quietly takes another provider, on another
account. So what chooses a provider always goes along, and where its credentials cannot, the start is refused.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping

from agentdeck.config.profile import Provider, Setting
from agentdeck.profiles.needs import Need, NeedKind, host_of
from agentdeck.profiles.sources import Sources, short_path
from agentdeck.profiles.token_search import variables_named
from agentdeck.security.policy.hosts import normalise_target
from agentdeck.security.sandbox.environment import matching
from agentdeck.system import paths

_PLACEHOLDER = re.compile(r"\{([\w|-]+)\}")
_LABEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]*")


def is_on(value: str | None) -> bool:
    return (value or "").strip().lower() not in ("", "0", "false", "no", "off")


def provider_needs(sources: Sources, model: str | None, passed: Collection[str]) -> Iterator[Need]:
    """`passed` names the variables, and the entries of the card, that the user has allowed."""
    users = list(_Providers(sources, model, passed, trusted_only=True).needs())
    yield from (need for need in users if need.kind is not NeedKind.REFUSAL)
    given = {need.target for need in users if need.given}
    for need in _Providers(sources, model, {*passed, *given}, trusted_only=False).needs():
        if need.kind is NeedKind.REFUSAL:
            yield need
        elif not any(need[:2] == known[:2] for known in users):
            yield need._replace(
                given=False, trusted=False, reason=f"{need.reason}, by the project's settings"
            )


def choice_in_environment(sources: Sources) -> list[str]:
    """The variables that turn the agent away from its usual provider."""
    profile = sources.profile
    names = list(profile.host_variables)
    for provider in profile.providers.values():
        names += (provider.switch, *provider.host_variables)
    return sorted({name for name in names if is_on(os.environ.get(name))})


class _Providers:
    def __init__(
        self, sources: Sources, model: str | None, passed: Collection[str], *, trusted_only: bool
    ) -> None:
        self._sources = sources
        self._profile = sources.profile
        self._passed = passed
        self._trusted_only = trusted_only
        self._environment = sources.environment(trusted_only=trusted_only)
        named = [value for setting in self._profile.provider_settings for value in self._values(setting)]
        if model and "/" in model:
            named.append(model)
        self._named = str(named[-1]).partition("/")[0] if named else ""

    def needs(self) -> Iterator[Need]:
        profile, environment = self._profile, self._environment
        urls: list[object] = [environment.get(variable) for variable in profile.host_variables]
        urls += [url for setting in profile.host_settings for url in self._values(setting)]
        for host in (*map(normalise_target, profile.hosts), *filter(None, map(host_of, urls))):
            yield Need(NeedKind.HOST, host, "its model", given=True)
        for name, provider in profile.providers.items():
            chosen = name == self._named or is_on(environment.get(provider.switch))
            has_login = bool(self._values(Setting(profile.providers_file, name)))
            if chosen or has_login or environment.get(provider.variable):
                yield from self._needs_of(name, provider)
            if chosen and not has_login and (reason := self._obstacle(name, provider)):
                yield self._refusal(name, reason)
        if profile.providers_file and self._named and self._named not in profile.providers:
            yield from self._unlisted()

    def _values(self, setting: Setting) -> list[object]:
        return [each.value for each in self._sources.find(setting) if each.trusted or not self._trusted_only]

    def _needs_of(self, name: str, provider: Provider) -> Iterator[Need]:
        reason, hosts = f"for {name}", tuple(self._hosts(provider))
        for host in hosts:
            yield Need(NeedKind.HOST, host, reason, given=True)
        for variable in matching(os.environ, (provider.switch, *provider.host_variables, *provider.pass_)):
            yield Need(NeedKind.VARIABLE, variable, reason, given=True)
        for variable in (*self._keys(provider, os.environ), *self._keys_named_for(name)):
            yield Need(NeedKind.VARIABLE, variable, reason, given=True, secret=True, hosts=hosts)
        if not self._keys(provider, self._environment) and not self._is_keyless(provider):
            for variable in filter(os.environ.get, provider.cloud_variables):
                yield Need(NeedKind.VARIABLE, variable, reason, secret=True)
            for path in self._cloud_files(provider):
                yield Need(NeedKind.PATH, path, f"your credentials {reason}", secret=True)

    def _hosts(self, provider: Provider) -> Iterator[str]:
        values = dict(self._environment)
        for name, setting in provider.host_values.items():
            values.update((name, str(value)) for value in self._values(setting))

        def fill(placeholder: re.Match[str]) -> str:
            options = (values.get(each, "") if each.isupper() else each for each in placeholder[1].split("|"))
            return next(filter(_LABEL.fullmatch, options), "?")

        for pattern in provider.hosts:
            if "?" not in (host := _PLACEHOLDER.sub(fill, pattern)):
                yield normalise_target(host)
        yield from filter(None, (host_of(values.get(variable)) for variable in provider.host_variables))

    def _keys(self, provider: Provider, environment: Mapping[str, str]) -> list[str]:
        return [name for name in (provider.variable, *provider.keys) if environment.get(name)]

    def _keys_named_for(self, name: str) -> Iterator[str]:
        """The provider's table in the settings may take its key from a variable of any name."""
        for group in self._profile.settings:
            places = (
                Setting(file, key.replace("*", name, 1)) for file in group.files for key in group.expanded
            )
            for table in (value for place in places for value in self._values(place)):
                key = table.get("apiKey") if isinstance(table, dict) else table
                yield from filter(os.environ.get, variables_named((), key) if isinstance(key, str) else ())

    def _is_keyless(self, provider: Provider) -> bool:
        skips = any(is_on(self._environment.get(name)) for name in provider.keyless)
        return skips or any(map(self._values, provider.helpers))

    def _cloud_files(self, provider: Provider) -> list[str]:
        places = [
            self._environment.get(name[1:], "") if name.startswith("$") else str(self._sources.path_of(name))
            for name in provider.cloud_files
        ]
        return [place for place in places if os.path.isabs(place) and os.path.exists(place)]

    def _obstacle(self, name: str, provider: Provider) -> str | None:
        """Why it would have no credentials inside, or other ones than outside."""
        if not (provider.cloud_variables or provider.cloud_files) or self._is_keyless(provider):
            return None
        keys = self._keys(provider, self._environment)
        used = keys or [variable for variable in provider.cloud_variables if self._environment.get(variable)]
        in_settings = {each.name: each for each in self._sources.own_variables()}
        for found in () if keys else filter(None, map(in_settings.get, used)):
            is_withheld = found.trusted and "SECRET" in found.name and found.file.is_relative_to(paths.home())
            if is_withheld and not any(f"{found.name} in " in label for label in self._passed):
                return f"no sandbox gets {found.name} unless you say so. Allow that with `agentdeck set-up`."
        if lacking := [each for each in used if each not in self._passed and each not in in_settings]:
            return _not_passed(lacking)
        if (
            used
            or self._cloud_files(provider)
            or any(each in self._passed for each in provider.cloud_variables)
        ):
            return None
        files = [short_path(self._sources.path_of(each)) for each in provider.cloud_files if each[0] != "$"]
        options = filter(None, (provider.variable, *provider.keys, *provider.cloud_variables[:1], *files))
        return (
            f"you have none of {', '.join(options)}. A sandbox cannot take on the machine's own"
            f" cloud identity, so log in to {name} first."
        )

    def _unlisted(self) -> Iterator[Need]:
        """Most providers name their key alike. Its host is not known, so the key is the user's to give."""
        variable = f"{self._named.upper().replace('-', '_')}_API_KEY"
        if os.environ.get(variable):
            yield Need(NeedKind.VARIABLE, variable, f"for {self._named}", secret=True)
            if variable not in self._passed:
                yield self._refusal(self._named, _not_passed([variable]))

    def _refusal(self, name: str, reason: str) -> Need:
        return Need(NeedKind.REFUSAL, name, f"{self._profile.title} is set to use {name}, but {reason}")


def _not_passed(variables: list[str]) -> str:
    listed = ", ".join(f'"{variable}"' for variable in variables)
    return (
        f"no sandbox gets {', '.join(variables)} unless you say so. Allow that with `agentdeck set-up`,"
        f" or set pass = [{listed}] under [sandbox.env]."
    )
