"""Reads and writes git configuration, and picks what of the user's an agent gets."""

import re
from collections.abc import Iterable

from agentdeck.api.text import git_quoted
from agentdeck.git.command import Git, fields, repeated

Settings = list[tuple[str, str]]

# What decides how files are stored, merged and committed. Nothing here holds a credential.
_CARRIED = re.compile(
    r"""
    core\.(autocrlf|eol|safecrlf|filemode|symlinks|ignorecase|precomposeunicode|whitespace|commentchar
          |checkstat|trustctime|quotepath|abbrev|sparsecheckout|sparsecheckoutcone)
    | (user|author|committer)\.(name|email)
    | extensions\.(objectformat|partialclone)
    | i18n\.\w+ | commit\.cleanup | pull\.(rebase|ff) | rebase\.\w+ | rerere\.\w+ | apply\.whitespace
    | merge\.(ff|conflictstyle|renormalize) | merge\..+\.(name|driver|recursive)
    | diff\.(algorithm|renames) | diff\..+\.(textconv|xfuncname|binary|wordregex)
    | hook\..+\.(command|event|enabled)
    | remote\..+\.(url|fetch|promisor|partialclonefilter)
    | branch\..+\.(remote|merge)
    | submodule\.active | submodule\..+\.(url|active|ignore)
    """,
    re.VERBOSE,
)
_URL = re.compile(r"(?P<scheme>[\w+.:-]+://)(?:(?P<user>[^/:]*)(?::[^/]*)?@)?(?P<rest>[^?#]*).*", re.DOTALL)


def read_settings(git: Git, *scope: str) -> Settings:
    """The user's settings in order, without agentdeck's own `-c`. A key with no value means true."""
    listing = fields(git("config", *scope, "--list", "--show-scope", "-z"))
    scoped = zip(listing[::2], listing[1::2], strict=True)
    entries = (entry.partition("\n") for origin, entry in scoped if origin != "command" or scope)
    return [(key, value if separator else "true") for key, separator, value in entries]


def guessed_identity(git: Git) -> Settings:
    """The name and the address that git would commit with here, however it comes by them."""
    match = re.match(r"(.+) <(.*)>", git("var", "GIT_AUTHOR_IDENT", ok=(0, 128)))
    return [("user.name", match[1]), ("user.email", match[2])] if match else []


def is_true(value: str | None) -> bool:
    return value is not None and value.lower() not in ("", "0", "false", "no", "off")


def carried_over(settings: Settings) -> Settings:
    return [
        (key, without_credentials(value) if key.endswith((".url", ".remote")) else value)
        for key, value in settings
        if _CARRIED.fullmatch(key) and "://" not in key
    ]


def without_credentials(url: str) -> str:
    match = _URL.fullmatch(url)
    if not match:
        return url
    # Over ssh the user name is an account; elsewhere it is often the token itself.
    user = f"{match['user']}@" if match["user"] and "ssh" in match["scheme"] else ""
    return match["scheme"] + user + match["rest"]


def as_options(settings: Iterable[tuple[str, str]]) -> list[str]:
    return repeated("-c", (f"{key}={value}" for key, value in settings))


def render(settings: Iterable[tuple[str, str]]) -> str:
    text, current = [], None
    for key, value in settings:
        header, _, name = key.rpartition(".")
        if header != current:
            section, dot, subsection = header.partition(".")
            text.append(f"[{section} {git_quoted(subsection)}]\n" if dot else f"[{section}]\n")
            current = header
        text.append(f"\t{name} = {git_quoted(value)}\n")
    return "".join(text)
