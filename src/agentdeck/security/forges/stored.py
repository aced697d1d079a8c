"""Finds the logins that the user's tools have stored, and writes the sandbox's files with placeholders.

It only reads files. A login that a helper or a keyring has is fetched when its first use is allowed.

What it must keep true:

- A token's host comes from the user's own files and variables, and never from a file of a repository.
- A file that is hidden from the sandbox, or denied to it, gives no login.
- All logins by name and password to one host share a placeholder, since `.netrc` can hold only one, and git,
  pip and uv all read that. The one with the longest path is used.
"""

import json
import os
import re
import tomllib
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from agentdeck.security.credentials.scrubbing import scrub
from agentdeck.security.credentials.tokens import Credential, Secret, Site, placeholder_for, site_of
from agentdeck.security.forges.fetching import from_helper
from agentdeck.security.forges.formats import (
    maven_logins,
    netrc_logins,
    npm_settings,
    text_of,
    xml_text,
    xml_tree,
    yaml_tables,
)
from agentdeck.security.policy.hosts import is_localhost
from agentdeck.system import paths

_USER = "agentdeck"  # inside; the real name may be a token too
_PUBLIC = ("registry.npmjs.org", "registry.yarnpkg.com", "pypi.org")
_URL = re.compile(r"""https?://[^\s"',]+""")
_INDEX_VARIABLES = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"),
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
)
_PYPI_UPLOADS = {"pypi": "https://upload.pypi.org/legacy", "testpypi": "https://test.pypi.org/legacy"}
_BAD_ENTRY = (ValueError, KeyError, TypeError, AttributeError)  # it costs only its own login

Source = Secret | Callable[[], Secret]


class StoredLogins:
    """`git_settings` are the user's own, in order. `is_closed` is given a real path."""

    def __init__(
        self,
        environ: Mapping[str, str],
        git_settings: Sequence[tuple[str, str, str]],
        is_closed: Callable[[str], bool],
    ) -> None:
        self.credentials: list[Credential] = []
        self.files: dict[str, str] = {}  # for the private home, relative to it
        self.git_config = ""  # to add to the sandbox's
        self._netrc_logins: dict[str, Secret] = {}
        self._environ = environ
        self._is_closed = is_closed
        self._home = paths.home()
        self._config = Path(environ.get("XDG_CONFIG_HOME") or self._home / ".config")
        git = partial(self._git, git_settings)
        for find in (
            self._netrc,
            git,
            self._gh,
            self._glab,
            self._npm,
            self._python,
            self._twine,
            self._cargo,
            self._maven,
        ):
            with suppress(*_BAD_ENTRY):
                find()
        self.credentials.sort(key=lambda each: -len(each.sites[0].path))

    def _text(self, path: Path | str) -> str:
        with suppress(OSError, ValueError):
            if os.path.isfile(path) and not self._is_closed(os.path.realpath(path)):
                return text_of(Path(path).read_bytes())
        return ""

    def _toml(self, path: Path | str) -> dict[str, Any]:
        with suppress(ValueError):
            return tomllib.loads(self._text(path))
        return {}

    def _variable(self, *names: str) -> str:
        return next(filter(None, (self._environ.get(name, "").strip() for name in names)), "")

    def _add(self, name: str, sites: Sequence[Site], source: Source, key: str, *, forge: bool = True) -> str:
        """Returns the placeholder, which depends on `key` alone."""
        secret = source if isinstance(source, Secret) else Secret("")
        credential = Credential(
            name=name,
            placeholder=placeholder_for(key),
            secret=secret.token,
            login=secret.login,
            fetch=None if isinstance(source, Secret) else source,
            sites=tuple(sites),
            held=True,
            forge=forge,
            last_resort=sites[0].host in _PUBLIC,
        )
        self.credentials.append(credential)
        return credential.placeholder

    def _add_login(self, name: str, sites: Sequence[Site], source: Source, *, forge: bool = True) -> str:
        host = "localhost" if is_localhost(sites[0].host) else sites[0].host
        return self._add(name, sites, source, f"login {host}", forge=forge)

    def _show_in_netrc(self, host: str, placeholder: str) -> None:
        line, text = f"machine {host} login {_USER} password {placeholder}\n", self.files.get(".netrc", "")
        self.files[".netrc"] = text if line in text else text + line

    def _netrc(self) -> None:
        for host, user, password in netrc_logins(
            self._text(self._variable("NETRC") or self._home / ".netrc")
        ):
            with suppress(ValueError):
                site, secret = _exact_site(host), Secret.of_login(user, password)
                self._show_in_netrc(site.host, self._add_login(".netrc", [site], secret, forge=False))
                self._netrc_logins.setdefault(site.host, secret)

    def _use_netrc_for(self, site: Site) -> None:
        """A `.netrc` names no port. Another than 443 counts where the user's own settings name it."""
        if (secret := self._netrc_logins.get(site.host)) and site.port != 443:
            self._add_login(".netrc", [Site(site.host, site.port, "", site.plain)], secret)

    # Forges

    def _git(self, scoped: Sequence[tuple[str, str, str]]) -> None:
        settings = [(key, value) for _, key, value in scoped]
        own = [(key, value) for key, value in settings if key.startswith("credential.")]
        helpers = [
            (key[len("credential.") : -len(".helper")], value)
            for key, value in own
            if key.endswith(".helper")
        ]
        # The settings are those of now: a sandbox may be able to make a repository of its own later.
        options = [word for key, value in own for word in ("-c", f"{key}={value}")]
        fill = ["git", "-c", "core.askPass=", "-c", "credential.helper=", *options, "credential", "fill"]
        by_path = any(key.endswith(".usehttppath") and value != "false" for key, value in own)
        urls = [value for key, value in settings if re.fullmatch(r"remote\..+\.(push)?url", key)]
        urls += [match[1] for key, _ in settings if (match := re.fullmatch(r"url\.(.+)\.\w*insteadof", key))]
        # A helper that came with the machine is no sign that the user has a login there.
        users = {key for scope, key, value in scoped if scope != "system" and value}
        patterns = [url for url, _ in helpers if url and f"credential.{url}.helper" in users]
        named = [url if "://" in url else f"https://{url}" for url in patterns]
        seen = set()
        for url in filter(_URL.fullmatch, [*urls, *named, *self._stored_urls(helpers)]):
            with suppress(ValueError):
                site, secret = _exact_site(url), _login_in(url)
                self._use_netrc_for(site)
                scopes = [_scope_of(pattern, site) for pattern, command in helpers if command]
                if not secret and all(scope is None for scope in scopes):
                    continue
                top = site.path if secret or by_path else max(filter(None, scopes), key=len, default="")
                tops = dict.fromkeys([top, top.removesuffix(".git") + ".git"] if top else [top])
                sites = tuple(Site(site.host, site.port, path, site.plain) for path in tops)
                if sites not in seen:
                    seen.add(sites)
                    name = "git's settings" if secret else "git's credential helper"
                    placeholder = self._add_login(name, sites, secret or partial(from_helper, fill, url))
                    self._show_to_git(url, placeholder)

    def _stored_urls(self, helpers: Sequence[tuple[str, str]]) -> Iterator[str]:
        """Without their logins: which of them counts is for git to say."""
        for _, command in helpers:
            if match := re.fullmatch(r"store(?:\s+--file[= ]\s*[\"']?(.+?)[\"']?)?", command):
                default = [self._home / ".git-credentials", self._config / "git/credentials"]
                for file in [self._home / os.path.expanduser(match[1])] if match[1] else default:
                    yield from (re.sub("//.*@", "//", line.strip()) for line in self._text(file).splitlines())

    def _show_to_git(self, url: str, placeholder: str) -> None:
        parts = urlsplit(url)
        section = (
            f'[credential "{parts.scheme}://{parts.netloc.rpartition("@")[2]}"]\n'
            f'\thelper = "!f() {{ echo username={_USER}; echo password={placeholder}; }}; f"\n'
        )
        self.git_config += "" if section in self.git_config else section

    def _gh(self) -> None:
        directory = Path(self._variable("GH_CONFIG_DIR") or self._config / "gh")
        hosts, shown = yaml_tables(self._text(directory / "hosts.yml")), {}
        tokens = {"github.com": self._variable("GH_TOKEN", "GITHUB_TOKEN")}
        if (own := self._variable("GH_HOST")) and own != "github.com":
            tokens[own] = self._variable("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
        for host in dict.fromkeys([*hosts, *filter(tokens.get, tokens)]):
            with suppress(*_BAD_ENTRY):
                entry = hosts.get(host, {})
                token = tokens.get(host) or entry.get("oauth_token")
                source = _stored_or_asked(token, "gh", f"https://{host}")
                is_cloud = host == "github.com" or host.endswith(".ghe.com")
                names = [host, f"api.{host}", f"uploads.{host}"] if is_cloud else [host]
                placeholder = self._add("gh", list(map(_exact_site, names)), source, f"gh {host}")
                login = {"oauth_token": placeholder}
                user = str(entry.get("user") or _USER)
                shown[host] = {**login, "user": user, "git_protocol": "https", "users": {user: login}}
        if shown:
            self.files[".config/gh/hosts.yml"] = json.dumps(shown, indent=2)
            settings = self._scrubbed(directory / "config.yml")
            self.files[".config/gh/config.yml"] = (
                settings if "version:" in settings else settings + '\nversion: "1"\n'
            )

    def _glab(self) -> None:
        directory = Path(self._variable("GLAB_CONFIG_DIR") or self._config / "glab-cli")
        settings, shown = yaml_tables(self._text(directory / "config.yml")), {}
        hosts = settings.get("hosts", {})
        default = (
            self._variable("GITLAB_HOST", "GITLAB_URI", "GL_HOST") or settings.get("host") or "gitlab.com"
        )
        default = default.rpartition("://")[2].rstrip("/")
        tokens = {default: self._variable("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN")}
        for host in dict.fromkeys([*hosts, default]):
            with suppress(*_BAD_ENTRY):
                entry = hosts.get(host, {})
                token = tokens.get(host) or entry.get("token")
                if not token and not entry.get("user"):
                    continue
                # Such a token lasts for hours, and glab renews it when it is asked.
                expires = entry.get("is_oauth2") == "true" and not tokens.get(host)
                scheme = entry.get("api_protocol") or "https"
                source = _stored_or_asked(None if expires else token, "glab", f"{scheme}://{host}")
                sites = [_exact_site(f"{scheme}://{name}") for name in (entry.get("api_host") or host, host)]
                shown[host] = {
                    key: entry[key] for key in ("api_host", "api_protocol", "user") if entry.get(key)
                }
                shown[host] |= {"token": self._add("glab", sites, source, f"glab {host}")}
                if expires:
                    shown[host] |= {"is_oauth2": "true", "oauth2_expiry_date": "01 Jan 68 00:00 UTC"}
        if shown:
            quiet = {"check_update": "false", "telemetry": "false"}
            own = {"host": default, "git_protocol": "https", **quiet, "hosts": shown}
            self.files[".config/glab-cli/config.yml"] = json.dumps(own, indent=2)

    # Registries

    def _scrubbed(self, path: Path) -> str:
        return scrub(str(path), self._text(path).encode()).data.decode()

    def _npm(self) -> None:
        file = Path(self._variable("NPM_CONFIG_USERCONFIG", "npm_config_userconfig") or self._home / ".npmrc")
        settings, lines = npm_settings(self._text(file), self._environ), []
        registries = [*settings.values(), self._variable("NPM_CONFIG_REGISTRY", "npm_config_registry")]
        for key, value in settings.items():
            place, _, kind = key.rpartition(":")
            if not (place.startswith("//") and value and kind in ("_authToken", "_auth", "_password")):
                continue
            with suppress(*_BAD_ENTRY):
                is_plain = any(f"{url}/".startswith(f"http://{place.split('/')[2]}/") for url in registries)
                sites = [_exact_site(f"http:{place}" if is_plain else place[2:])]
                if kind == "_authToken":
                    lines.append(f"{key}={self._add('.npmrc', sites, Secret(value), f'npm {place}')}\n")
                    continue
                decoded = b64decode(value).decode()
                login = decoded if kind == "_auth" else f"{settings[f'{place}:username']}:{decoded}"
                placeholder = self._add(
                    ".npmrc", sites, Secret.of_login(*login.split(":", 1)), f"npm {place}"
                )
                lines.append(f"{place}:_auth={b64encode(f'{_USER}:{placeholder}'.encode()).decode()}\n")
        if lines:
            rest = re.sub(
                r"(?m)^\s*//.*:(_authToken|_auth|_password|username)\s*=.*", "", self._scrubbed(file)
            )
            self.files[".npmrc"] = rest + "\n" + "".join(lines)

    def _python(self) -> None:
        uv = self._variable("UV_CONFIG_FILE") or self._config / "uv/uv.toml"
        pip: list[Path | str] = [
            self._variable("PIP_CONFIG_FILE"),
            self._config / "pip/pip.conf",
            self._home / ".pip/pip.conf",
        ]
        texts = [*map(self._variable, _INDEX_VARIABLES), *map(self._text, [*pip, uv])]
        for url in _URL.findall(re.sub(r"(?m)^\s*[#;].*", "", "\n".join(texts))):
            with suppress(ValueError):
                self._add_index("your package index's URL", url, _login_in(url))
        for index in self._toml(uv).get("index", ()):
            prefix = "UV_INDEX_" + re.sub(r"\W", "_", index.get("name", "")).upper()
            if password := self._variable(f"{prefix}_PASSWORD"):
                secret = Secret.of_login(self._variable(f"{prefix}_USERNAME"), password)
                self._add_index(f"{prefix}_PASSWORD", index["url"], secret)
        data = Path(self._variable("XDG_DATA_HOME") or self._home / ".local/share")
        for entry in self._toml(data / "uv/credentials/credentials.toml").get("credential", ()):
            with suppress(*_BAD_ENTRY):
                secret = Secret.of_login(entry.get("username", ""), entry["password"])
                self._add_index("uv auth", entry["service"], secret)
                self.files[".local/share/uv/credentials/credentials.toml"] = ""

    def _add_index(self, name: str, url: str, secret: Secret | None) -> None:
        """pip and uv send an index's login to all of its host, since the files may be anywhere there."""
        site = _exact_site(url)
        self._use_netrc_for(site)
        if secret:
            for path in dict.fromkeys([re.sub(r"/\+?simple$", "", site.path), ""]):
                placeholder = self._add_login(name, [Site(site.host, site.port, path, site.plain)], secret)
            self._show_in_netrc(site.host, placeholder)

    def _twine(self) -> None:
        sections = re.split(r"(?m)^\[(.+)\][ \t]*$", self._text(self._home / ".pypirc"))
        shown = {}
        for name, text in zip(sections[1::2], sections[2::2], strict=True):
            with suppress(*_BAD_ENTRY):
                entry = dict(re.findall(r"(?m)^(\w+)[ \t]*[=:][ \t]*(.*?)[ \t]*$", text))
                url = re.sub("//.*@", "//", entry.get("repository") or _PYPI_UPLOADS[name])
                secret = Secret.of_login(entry.get("username", "__token__"), entry["password"])
                placeholder = self._add(".pypirc", [_exact_site(url)], secret, f"twine {name}")
                address = f"repository = {url}\n" if "repository" in entry else ""
                shown[name] = f"[{name}]\n{address}username = {_USER}\npassword = {placeholder}\n"
        if shown:
            names = "".join(f"    {name}\n" for name in shown)
            self.files[".pypirc"] = f"[distutils]\nindex-servers =\n{names}" + "".join(shown.values())

    def _cargo(self) -> None:
        directory = Path(self._variable("CARGO_HOME") or self._home / ".cargo")
        entries: dict[str, dict[str, str]] = {"registry": {}}
        for file in ("config", "config.toml", "credentials", "credentials.toml"):
            table = self._toml(directory / file)
            entries["registry"] |= table.get("registry", {})
            for name, entry in table.get("registries", {}).items():
                entries.setdefault(f"registries.{name}", {}).update(entry)
        entries["registry"]["index"] = "https://crates.io"
        text = ""
        for key, entry in entries.items():
            with suppress(*_BAD_ENTRY):
                variable = "CARGO_" + re.sub(r"\W", "_", key).upper()
                scheme, space, token = (self._variable(f"{variable}_TOKEN") or entry["token"]).rpartition(" ")
                site = _exact_site(entry["index"].removeprefix("sparse+"))
                if token and site.host != "github.com":  # which holds only the index
                    sites = [Site(site.host, site.port, "", site.plain)]  # the index names its API's path
                    placeholder = self._add("cargo", sites, Secret(token), f"cargo {key}")
                    text += f"[{key}]\ntoken = {json.dumps(scheme + space + placeholder)}\n"
        if text:
            self.files[".cargo/credentials.toml"] = text

    def _maven(self) -> None:
        file, shown = self._home / ".m2/settings.xml", {}
        for name, url, user, password in maven_logins(self._text(file), self._environ):
            with suppress(ValueError):
                secret = Secret.of_login(user, password)
                shown[name] = self._add("Maven", [_exact_site(url)], secret, f"maven {name}")
        if shown and (settings := xml_tree(self._scrubbed(file))) is not None:
            for server in settings.iter("server"):
                if placeholder := shown.get(server.findtext("id", "").strip()):
                    for field in server:
                        field.text = {"username": _USER, "password": placeholder}.get(field.tag, field.text)
            self.files[".m2/settings.xml"] = xml_text(settings)


def _exact_site(text: str) -> Site:
    site = site_of(text)
    if "*" in site.host:
        raise ValueError("it names no one host")
    return site


def _login_in(url: str) -> Secret | None:
    """A name alone may be a token, if it is too long for a name."""
    parts = urlsplit(url)
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    return Secret.of_login(user, password) if password or re.fullmatch(r"[\w-]{32,}", user) else None


def _scope_of(pattern: str, site: Site) -> str | None:
    """The path that a helper is set for; None if it is not for this site. No pattern stands for all."""
    with suppress(ValueError):
        scope = site_of(pattern) if pattern else Site(site.host, site.port)
        if scope.is_at(site.host, site.port) and f"{site.path}/".startswith(f"{scope.path}/"):
            return scope.path
    return None


def _stored_or_asked(token: object, program: str, url: str) -> Source:
    if token and isinstance(token, str):
        return Secret(token)
    return partial(from_helper, [program, "auth", "git-credential", "get"], url)
