"""Takes the secrets out of a configuration file that is copied into a sandbox."""

import re

from agentdeck.model.secrets import MIN_SECRET_LENGTH, is_secret_name

_VALUE = r"""(?P<value>"[^"\n]*"|'[^'\n]*'|[^\s;&|)"']+)"""
_SHELL_ASSIGNMENT = re.compile(rf"\b(?P<name>[A-Za-z_]\w*)={_VALUE}")
_FISH_ASSIGNMENT = re.compile(rf"(?P<head>\bset +(?:-\S+ +)*(?P<name>\w+)) +{_VALUE}")
_SETTING_KEY = re.compile(r"""([\w-]+)["']?\s*(?:=|:\s|\s(?=["']))""")
_SECRET_KEY = re.compile(
    r"(token|password|passwd|secret|_auth|authident|api[-_]?key|_key)\W*$", re.IGNORECASE
)
# Over HTTP the user name alone may be the token.
_URL_CREDENTIALS = re.compile(r"""(https?://|://(?=[^/@\s]*:))[^/@\s"'$]+@""")
_CONDA_TOKEN = re.compile(r"(https?://[^/\s]+)/t/[\w-]+")


def scrub_urls(text: str) -> str:
    return _CONDA_TOKEN.sub(r"\1", _URL_CREDENTIALS.sub(r"\1", text))


def scrub_shell(text: str) -> str:
    """A secret's assignment keeps whatever the sandbox was given, so the script stays valid."""

    def keep_given(match: re.Match[str]) -> str:
        return f'{match["name"]}="${{{match["name"]}-}}"' if _is_literal_secret(match) else match[0]

    def keep_given_in_fish(match: re.Match[str]) -> str:
        return f"{match['head']} ${match['name']}" if _is_literal_secret(match) else match[0]

    return scrub_urls(_FISH_ASSIGNMENT.sub(keep_given_in_fish, _SHELL_ASSIGNMENT.sub(keep_given, text)))


def scrub_settings(text: str) -> str:
    """For INI, TOML, YAML and the like: drops each line that sets a secret."""
    lines = text.splitlines(keepends=True)
    return scrub_urls(
        "".join(line for line in lines if not any(map(is_secret_key, _SETTING_KEY.findall(line))))
    )


def is_secret_key(key: str) -> bool:
    return bool(_SECRET_KEY.search(key))


def _is_literal_secret(match: re.Match[str]) -> bool:
    value = match["value"].strip("\"'")
    computed = value.startswith(("$", "`", "(", "/", "~"))
    return is_secret_name(match["name"]) and len(value) >= MIN_SECRET_LENGTH and not computed
