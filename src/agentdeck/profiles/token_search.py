"""Finds the tokens in an agent's settings and variables. It reads no file, and changes nothing.

Agents keep much that only looks secret, such as ids and hashes, and taking that away would break them. So
every value is judged only where settings hand things to a program or a server: in tables of variables or
headers, in command lines and in URLs. Elsewhere the key has to say that it holds a token.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from agentdeck.profiles.settings_files import KeyPath, at
from agentdeck.security.credentials.recognition import Syntax, find_secrets, is_secret
from agentdeck.security.credentials.secrets import MIN_SECRET_LENGTH
from agentdeck.security.credentials.tokens import PLACEHOLDER

LOGIN_HEADER = r"(?i)authorization|cookie|(key|token|secret)$"
_VARIABLE_TABLES = ("env", "environment", "set")
_HEADER_TABLES = ("headers", "http_headers", "httpHeaders")
_NAMING_A_TOKEN = r"(?i)(token|api_?key|secret|secret_?access_?key|password|private_?key)$|^(refresh|access)$"
_NAMING_A_COMMAND = r"(?i)(command|args|helper|refresh|export|notify|allow)$"
_NAMING_A_VARIABLE = r"env_key|bearer_token_env_var|env_http_headers"
_REFERENCE = r"\$\{(\w+)[^}]*\}|\$(\w+)|\{env:(\w+)\}"
_WITH_SCHEME = r"(?i)(?:(?:bearer|token|basic|bot|api-?key|key) +)?(\S.*?)\s*"


class Carrier(Enum):
    """How a token gets to where it is used."""

    SETTING = auto()  # the agent itself sends it, as it does an API key
    VARIABLE = auto()
    HEADER = auto()
    URL = auto()
    COMMAND = auto()


class Token(NamedTuple):
    path: KeyPath  # of the value that it is in
    text: str  # all or a part of that value
    carrier: Carrier
    name: str  # of the setting, variable, header or parameter

    @property
    def secret(self) -> str:
        return unquote(self.text) if self.carrier is Carrier.URL else self.text

    def replaced_in(self, value: str, placeholder: str) -> str:
        """A password may be spelt like another part of its URL, as in `postgres://postgres:postgres@db`."""
        in_url = rf"(?<=[:/]){re.escape(self.text)}(?=@)|(?<==){re.escape(self.text)}(?=[&#]|$)"
        replaced, count = re.subn(in_url, placeholder, value) if "://" in value else (value, 0)
        return replaced if count else value.replace(self.text, placeholder)


def texts_in(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts_in(inner, (*path, name))


def tokens_in(document: Any, *, of_variables: bool = False) -> Iterator[Token]:
    """With `of_variables`, the document is itself a table of variables."""
    for path, value in texts_in(document):
        if path and value and PLACEHOLDER not in value:
            yield from (each for each in _tokens_in_value(document, path, value, of_variables) if each.text)


def variables_named(path: KeyPath, value: str) -> list[str]:
    """Those that a value stands for. pi takes a bare name for one."""
    is_name = any(re.fullmatch(_NAMING_A_VARIABLE, str(name)) for name in path[-2:])
    if is_name or (value.isupper() and value in os.environ):
        return [value]
    return (
        ["".join(groups) for groups in re.findall(_REFERENCE, value)] if "$" in value or "{" in value else []
    )


def is_literal(value: object) -> bool:
    """Whether it could be a key as it stands, and is no command or reference."""
    return (
        isinstance(value, str) and len(value) >= MIN_SECRET_LENGTH and not value.startswith(("!", "$", "{"))
    )


def _tokens_in_value(document: Any, path: KeyPath, value: str, of_variables: bool) -> Iterator[Token]:
    name, table = str(path[-1]), path[-2] if len(path) > 1 else ""
    is_variable = of_variables or table in _VARIABLE_TABLES
    if re.match(r"(https?|wss?)://\S+$", value):
        found = list(_in_url(path, value))
        yield from found
        if found or not is_variable:
            return
    if is_variable and name.endswith("_HEADERS"):
        for header, text in re.findall(r"([\w-]+) *[:=] *([^\n,]*)", value):
            yield from _in_header(path, header, text)
    elif table in _HEADER_TABLES:
        yield from _in_header(path, name, value)
    elif is_variable:
        if not _is_reference(path, value) and is_secret(name, value):
            yield Token(path, value.strip(), Carrier.VARIABLE, name)
    elif isinstance(path[-1], int):
        if re.search(_NAMING_A_COMMAND, str(table)):
            before = at(document, (*path[:-1], path[-1] - 1)) if path[-1] else ""
            yield from _in_command(path, value, str(before))
    elif re.search(_NAMING_A_TOKEN, name) or (name == "key" and _is_stored_key(at(document, path[:-1]))):
        if value.startswith("!"):
            yield from _in_command(path, value, "")
        elif is_literal(value) and not _is_reference(path, value) and not value.startswith(("/", "~/")):
            yield Token(path, value.strip(), Carrier.SETTING, name)
    elif re.search(_NAMING_A_COMMAND, name):
        yield from _in_command(path, value, "")


def _is_reference(path: KeyPath, value: str) -> bool:
    is_template = re.search(r"^[$!]|\$\{|\{(env|file):", value)
    return bool(is_template) or variables_named(path, value) == [value]


def _is_stored_key(table: dict[str, Any]) -> bool:
    """Unlike a key of the keyboard."""
    return table.keys() == {"key"} or str(table.get("type")).startswith("api")


def _in_header(path: KeyPath, name: str, value: str) -> Iterator[Token]:
    parts = re.fullmatch(_WITH_SCHEME, value)
    if parts and not _is_reference(path, parts[1]):
        is_login = re.search(LOGIN_HEADER, name)
        if is_login or is_secret(name, parts[1]):
            yield Token(path, parts[1], Carrier.HEADER, name)


def _in_url(path: KeyPath, url: str) -> Iterator[Token]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if (login := parts.password or parts.username) and not _is_reference(path, login):
            yield Token(path, login, Carrier.URL, "")
        for name, value in re.findall(r"([^&=]+)=([^&]+)", parts.query):
            is_token = re.search(r"(?i)(key|token|secret|password)$", name) or is_secret(name, unquote(value))
            if is_token and is_literal(value):
                yield Token(path, value, Carrier.URL, name)
        for secret in find_secrets(parts.path, syntax=Syntax.SHELL):
            yield Token(path, secret.value, Carrier.COMMAND, secret.name)


def _in_command(path: KeyPath, text: str, option: str) -> Iterator[Token]:
    """`option` is the argument before it."""
    line = f"{option} '{text}'" if option.startswith("-") and "'" not in text else text
    for secret in find_secrets(line, syntax=Syntax.SHELL):
        if secret.value in text:
            yield Token(path, secret.value, Carrier.COMMAND, secret.name)
