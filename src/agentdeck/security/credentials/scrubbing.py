"""Takes the secrets out of a configuration file that is copied into a sandbox."""

import re

from agentdeck.security.credentials.secrets import MIN_SECRET_LENGTH, is_secret_name

_VALUE = r"""(?P<value>"(?:[^"\\]|\\.)*"|'[^']*'|[^\s;&|)"']+)"""
# The value is only looked ahead at, so that one which holds further assignments is searched too.
_SHELL_ASSIGNMENT = re.compile(rf"\b(?P<name>[A-Za-z_]\w*)=(?={_VALUE})", re.DOTALL)
_FISH_ASSIGNMENT = re.compile(rf"\bset +(?:-\S+ +)*(?P<name>\w+) +(?={_VALUE})", re.DOTALL)
_COMPUTED = re.compile(r"[`(]|\$(?!\{\w+:?[-=][^$}])")  # but not `${NAME:-literal}`
_PATH = re.compile(r"~/|/(home|root|etc|usr|opt|var|run|tmp|srv|mnt|media|dev|nix)/")
_SURELY_SECRET = re.compile(r"(PASSW(OR)?D|TOKEN|SECRET)$", re.IGNORECASE)  # however short the value

_SETTING = re.compile(r"""([\w-]+)["']?\s*(?:=|:\s|\s(?=["']))(?![\s"']*\$\{?\w+\}?["']?\s*$)""")
_SECRET_KEY = re.compile(
    r"(token|password|passwd|secret|_auth|authident|api[-_]?key|_key)\W*$", re.IGNORECASE
)
# Over HTTP the user name alone may be the token.
_URL_CREDENTIALS = re.compile(r"""(https?://|://(?=[^/@\s]*:))([^/@\s"']+)@""")
_VARIABLE_PASSWORD = re.compile(r"([^:]*:)?\$\{?\w+\}?")
_CONDA_TOKEN = re.compile(r"(https?://[^/\s]+)/t/[\w-]+")


def scrub_urls(text: str) -> str:
    bare = _URL_CREDENTIALS.sub(lambda url: url[0] if _VARIABLE_PASSWORD.fullmatch(url[2]) else url[1], text)
    return _CONDA_TOKEN.sub(r"\1", bare)


def scrub_shell(text: str) -> str:
    """A secret's assignment keeps whatever the sandbox was given, so the script stays valid."""
    for pattern, given in ((_SHELL_ASSIGNMENT, '"${%s-}"'), (_FISH_ASSIGNMENT, "$%s")):
        kept, position = [], 0
        for match in pattern.finditer(text):
            if match.start() >= position and _is_literal_secret(match["name"], match["value"]):
                kept += [text[position : match.end()], given % match["name"]]
                position = match.end("value")
        text = "".join(kept) + text[position:]
    return scrub_urls(text)


def scrub_settings(text: str) -> str:
    """For INI, TOML, YAML and the like: drops each line that sets a secret, unless to a mere `${NAME}`."""
    lines = text.splitlines(keepends=True)
    return scrub_urls("".join(line for line in lines if not any(map(is_secret_key, _SETTING.findall(line)))))


def is_secret_key(key: str) -> bool:
    return bool(_SECRET_KEY.search(key))


def _is_literal_secret(name: str, quoted: str) -> bool:
    value = quoted.strip("\"'")
    computed = not quoted.startswith("'") and _COMPUTED.match(value)
    shortest = 1 if _SURELY_SECRET.search(name) else MIN_SECRET_LENGTH
    return is_secret_name(name) and len(value) >= shortest and not computed and not _PATH.match(value)
