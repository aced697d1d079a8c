"""Works out which hosts a token in an agent's settings or variables belongs to."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from agentdeck.config.profile import ApiKey, KeyPlace, Profile, Provider
from agentdeck.profiles.settings_files import KeyPath, at, get, paths_in
from agentdeck.profiles.state import AgentState
from agentdeck.profiles.token_search import LOGIN_HEADER, Carrier, Token, texts_in, variables_named
from agentdeck.security.credentials.tokens import Site, service_site, site_of

_URL_KEYS = ("url", "httpUrl", "serverUrl", "baseUrl", "baseURL", "base_url", "api")
_PROVIDER_TABLES = ("provider", "providers", "model_providers")
_SENT_AS_IT_IS = r"(?i)(?<!secret_access_)(?<!private_)(key|token|^access)$"  # unlike one that signs


class Destination(NamedTuple):
    """With no sites, nobody knows where the token belongs."""

    sites: tuple[Site, ...] = ()
    headers: tuple[str, ...] = ()
    held: bool = False  # it belongs to a service that the agent itself was not set up with


class Destinations:
    def __init__(
        self, profile: Profile, state: AgentState, documents: Mapping[str, Any], variables: Mapping[str, str]
    ) -> None:
        """`documents` are the user's settings files, by their names in the home."""
        self._profile = profile
        self._state = state
        self._documents = documents
        self._variables = dict(variables)
        self._own_tables = {
            (name, tuple(filter(None, group.env.split("."))))
            for group in profile.settings
            if group.env is not None
            for name in group.files
        }
        for name, path in sorted(self._own_tables, key=lambda each: (each[0].startswith("./"), each)):
            if isinstance(table := at(documents.get(name), path), dict):
                self._variables |= {key: value for key, value in table.items() if isinstance(value, str)}

    def places_of(self, place: KeyPlace) -> Iterator[KeyPath]:
        document = self._documents.get(place.file)
        for path in paths_in(document, place.key.split(".")):
            if all(get(at(document, path[:-1]), key) == value for key, value in place.beside.items()):
                yield path

    def of_api_key(self, api_key: ApiKey) -> Destination:
        """Where the user has set a URL of their own, the provider does not get the key."""
        usual = [self._variables.get(api_key.url_variable)]
        further = list(api_key.further_urls)
        for place in (*api_key.url_places, *api_key.overridden_by):
            (further if place.beside else usual).extend(self._values(place))
        usual = list(filter(None, usual)) or [api_key.url]
        if api_key.unless and any(self._values(api_key.unless)):
            usual = []
        return Destination(_sites_of([*usual, *further]))

    def of_variable(self, name: str) -> Destination:
        """For one that the agent itself has."""
        api_keys = [each for each in self._profile.api_keys if name in each.variables]
        sites = [site for api_key in api_keys for site in self.of_api_key(api_key).sites]
        uses = self._references.get(name, [])
        sites += [site for site, _ in uses]
        if not api_keys:
            hosts = self._state.key_hosts.get(name, ())
            sites += [new for new in self._model_sites(hosts) if not any(_same_host(new, s) for s in sites)]
            for provider_name, provider in self._profile.providers.items():
                if name in (provider.variable, *provider.keys):
                    sites += self._of_provider(provider_name, provider)
        if not sites and not api_keys:
            return self._of_programs_variable(name, self._variables)
        return Destination(tuple(dict.fromkeys(sites)), tuple(header for _, header in uses if header))

    def is_sent_as_key(self, variable: str) -> bool:
        """By the agent's settings, whatever it is called."""
        headers = (header for _, header in self._references.get(variable, ()))
        return any(not header or re.search(LOGIN_HEADER, header) for header in headers)

    def of_token(self, file: str | None, document: Any, token: Token) -> Destination:
        """With no `file`, the document is the agent's variables."""
        table = token.path[:-1]
        is_agents = (file is None and not table) or (file, table) in self._own_tables
        match token.carrier:
            case Carrier.URL:
                return Destination(_sites_of([at(document, token.path)]))
            case Carrier.VARIABLE if is_agents:
                return self.of_variable(token.name)
            case Carrier.VARIABLE:
                return self._of_programs_variable(token.name, at(document, table))
            case Carrier.HEADER if is_agents:  # as in ANTHROPIC_CUSTOM_HEADERS
                key = re.sub(r"(_CUSTOM)?_HEADERS$", "_API_KEY", str(token.path[-1]))
                return Destination(self.of_variable(key).sites, (token.name.lower(),))
            case Carrier.HEADER:
                return Destination(self._around(file, document, token.path), (token.name.lower(),))
            case Carrier.SETTING if re.search(_SENT_AS_IT_IS, token.name) and "refresh" not in token.name:
                return Destination(self._around(file, document, token.path))
        return Destination()

    def _values(self, place: KeyPlace) -> list[Any]:
        return [at(self._documents[place.file], path) for path in self.places_of(place)]

    def _around(self, file: str | None, document: Any, path: KeyPath) -> tuple[Site, ...]:
        """The URL in the nearest table that has one, or else the hosts of that table's provider."""
        for end in range(len(path) - 1, -1, -1):
            if sites := _sites_of(at(document, (*path[:end], key)) for key in _URL_KEYS):
                return sites
        if file != self._profile.providers_file and path[0] not in _PROVIDER_TABLES:
            return ()
        name = str(path[0] if file == self._profile.providers_file else path[1])
        return self._of_provider(name, self._profile.providers.get(name, Provider(())))

    def _of_provider(self, name: str, provider: Provider) -> tuple[Site, ...]:
        own_urls = (
            at(
                self._documents.get(setting.file),
                tuple(name if p == "*" else p for p in setting.key.split(".")),
            )
            for setting in self._profile.host_settings
            if "*" in setting.key
        )
        if sites := _sites_of((*own_urls, *map(self._variables.get, provider.host_variables))):
            return sites
        for api_key in self._profile.api_keys:
            if provider.variable in api_key.variables:
                return self.of_api_key(api_key).sites
        # Those with a part to fill in are among the hosts that the agent is allowed, filled.
        patterns = [re.sub(r"\\\{.*?\\\}", "[a-z0-9-]+", re.escape(host)) for host in provider.hosts]
        hosts = (*provider.hosts, *self._state.hosts)
        return self._model_sites(h for h in hosts if any(re.fullmatch(pattern, h) for pattern in patterns))

    def _model_sites(self, hosts: Iterable[str]) -> tuple[Site, ...]:
        """A provider's hosts include the one for logging in, which needs no key."""
        for_logins = {host for login in self._profile.logins for host in login.hosts}
        hosts = list(hosts)
        urls = (f"http://{host}" if host.endswith(":80") else host for host in hosts)
        chosen = [url for url in urls if url not in for_logins] or hosts
        return tuple(dict.fromkeys(filter(None, map(_host_site, chosen))))

    def _of_programs_variable(self, name: str, beside: Mapping[str, Any]) -> Destination:
        if not re.search(_SENT_AS_IT_IS, name):
            return Destination()
        known = self._well_known.get(name, [])
        naming_server = rf"{re.escape(name.partition('_')[0])}(_API|_BASE|_SERVER)*_(URL|BASE|HOST|ENDPOINT)"
        servers = [value for key, value in beside.items() if re.fullmatch(naming_server, key) and value]
        if "ADMIN" in name or not servers:
            return Destination(tuple(map(site_of, known)), held=True)
        sites = (_host_site(server) for server in servers if known or "://" in str(server))
        return Destination(tuple(Site(s.host, s.port, "", s.plain) for s in sites if s), held=True)

    @cached_property
    def _references(self) -> dict[str, list[tuple[Site, str]]]:
        """For each variable that the settings send to a server: that server, and any header named."""
        found: dict[str, list[tuple[Site, str]]] = {}
        for file, document in self._documents.items():
            for path, value in texts_in(document):
                is_header = len(path) > 1 and str(path[-2]).lower().endswith("headers")
                if is_header or (path and re.search(r"(?i)key$|token", str(path[-1]))):
                    for name in variables_named(path, value):
                        header = str(path[-1]).lower() if is_header else ""
                        found.setdefault(name, []).extend(
                            (site, header) for site in self._around(file, document, path)
                        )
        return found

    @cached_property
    def _well_known(self) -> dict[str, list[str]]:
        return tomllib.loads(Path(__file__).with_name("token_hosts.toml").read_text("utf-8"))


def _sites_of(urls: Iterable[object]) -> tuple[Site, ...]:
    return tuple(dict.fromkeys(filter(None, map(service_site, urls))))


def _host_site(text: object) -> Site | None:
    with suppress(ValueError):
        return site_of(str(text))
    return None


def _same_host(one: Site, other: Site) -> bool:
    return one.is_at(other.host, other.port)
