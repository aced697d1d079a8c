"""Finds the secrets in a text. `find_secrets` and `is_secret` are the way in.

A secret gives itself away in one of three ways:

- by the name that it is assigned to, as in `DB_PASSWORD=...`. The vaguer the name, the more the value has to
  look like a secret;
- by its shape, as a GitHub token or a private key does (`shapes.py`);
- by its use, as in `mysql -p...`, an `Authorization` header or a URL (`uses.py`).

What is computed, such as `$(gh auth token)`, and what only points to a secret, such as a path, is none.

Each secret comes with a stand-in, with which the text still parses. So a secret's span never takes in one of
a pair of quotes without the other. Quotes are followed within a line only: what is misread in one line cannot
hide a secret in the next.

The patterns are kept as strings, and compiled when first used, because this module is loaded at every start.
"""

import os
import re
from collections.abc import Iterator
from enum import Enum, IntEnum, auto
from functools import lru_cache

from msgspec import Struct

from agentdeck.security.credentials import shapes, uses
from agentdeck.security.credentials.quoting import FISH_WORD, SHELL_WORD, STRING, enclosure_at, shell_value
from agentdeck.security.credentials.secrets import MIN_SECRET_LENGTH

STAND_IN = "withheld"


class Syntax(Enum):
    SHELL = auto()  # sh, bash and zsh, and env files
    FISH = auto()
    SETTINGS = auto()  # INI, TOML, YAML and the like: a value needs no quotes, and a line can be left out
    CODE = auto()  # Lua, Python, JSON and the like: only a string can be a secret
    PROSE = auto()  # full of examples, so only what looks generated counts


_SCRIPTS = (Syntax.SHELL, Syntax.FISH)


class Secret(Struct, frozen=True):
    name: str  # what it is assigned to, or else its kind. Never any of the value.
    line: int
    value: str
    start: int  # with `end`, the part of the text that `stand_in` replaces
    end: int
    stand_in: str


class _Hint(IntEnum):
    """What a name says of its value."""

    PUBLIC = auto()  # `KEY_ID`, `TOKEN_FILE`
    NONE = auto()
    VAGUE = auto()  # `BW_SESSION`
    LIKELY = auto()  # `DEPLOY_KEY`
    SURE = auto()  # `DB_PASSWORD`


_SURE_NAME = (
    r"(passw(or)?d|passphrase|secret|token|(api|access|secret|private|account|auth|master|license)_?key"
    r"|._(pwd|pass|pw|pat)|^_auth|authident|sshpass|rediscli_auth)s?$"
)
_LIKELY_NAME = r"(^|_)(key|auth|credentials?|creds|pass|pat|token|secret|passw(or)?d|apikey)s?(_|$)"
_TELLING_WORDS = ("key", "auth", "cred", "pass", "_pat", "_pw", "token", "secret")  # each of those has one
_VAGUE_NAME = r"(^|_)(session|cookie|webhook|dsn|salt|bearer|authorization|jwt|psk|pwd|otp|totp)s?(_|$)"
_PUBLIC_NAME = (
    r"(^|_)(file|path|dir|home|sock|socket|id|ids|name|user|username|host|port|cmd|command|helper|provider|env|var"
    r"|type|method|mode|format|length|size|limit|count|timeout|ttl|prompt|colou?r|style|icon|symbol|prefix|suffix"
    r"|pattern|regex|bindings?|map|opts|options|args|flags|server|version|hash|sha|checksum|digest|commit|rev"
    r"|integrity|fingerprint|foreground|background)$"
    r"|(^|_)(pub|public|max|min|num|no|use|ask|skip|show|has|is)_"
    r"|(^|_)(gpg|(gpg|git)_signing|cache|sort|leader|prefix|primary|host|env)_?key$"
)
_NO_SECRET = (
    r"(?i)(true|false|yes|no|on|off|none|null|nil|auto|always|never|required|optional|default|withheld|[01])$"
    r"|[\W_]*$|<[^>]*>$|\$?\{\{|%\(?\w+[%)]|(op|cmd|env|file|keyring|vault):"
    r"|(~|\.\.?)/|/(home|Users|root|etc|usr|opt|var|run|tmp|srv|mnt|media|dev|nix|proc)/"
)

_NESTED_VALUE = 400  # the most that is read of a value inside another, which keeps the search linear
_NAME = r"(?<![\w-])(?P<name>-{0,2}[A-Za-z_][\w-]{0,80})"
_SHELL_ASSIGNMENT = rf"{_NAME}(?:=|(?<=[A-Z]):=)(?!=)"
_FISH_ASSIGNMENT = (
    r"\b(?:set(?:env)?|SETUVAR) +(?:-\S+ +)*(?P<name>[A-Za-z_]\w*)[ :](?:\s*\\\n)?[ \t]*(?=[^\s-])"
)
_OPERATOR = r"[ \t]*(?:=>|(?:: str |:)?=(?!=)|:(?![:/]))[ \t]*"
_SETTING = rf"""{_NAME}(?:\\?["']\]?)?(?:{_OPERATOR}(?:[bru](?=["']))?|,?[ \t]+(?=["']))"""
_ARRAY = rf"{_NAME}\+?=\((?P<values>[^()]{{1,4000}})\)"

_SYNTAX_BY_NAME = {
    Syntax.FISH: r"\.fish$|/fish_variables$",
    Syntax.CODE: r"\.(lua|vim|el|py|rb|pl|[cm]?[jt]sx?|jsonc?|go|rs|java|kt|c|h|cpp|php|nu|ps1)$"
    r"|vimrc$|/conda-meta/state$",
    Syntax.PROSE: r"\.(md|mdx|rst|txt|html?|log|csv|lock)$|(ignore|attributes)$",
    Syntax.SETTINGS: r"\.(toml|ya?ml|ini|cfg|conf|properties|xml)$",
    Syntax.SHELL: r"/\.(bash[^/]*|z[a-z]+|profile|\w*aliases|envrc|huskyrc)$|\.(sh|bash|zsh|zsh-theme|env)$"
    r"|/(\.bashrc\.d|zsh|direnv)/|/(\.cargo|\.deno)/env$|/\.env\.[^/]*$",
}


def syntax_of(path: str, text: str = "") -> Syntax:
    if text.startswith("#!"):
        program = text.partition("\n")[0]
        if re.search(r"\bfish\b", program):
            return Syntax.FISH
        return Syntax.SHELL if re.search(r"\b(ba|z|k|da|a)?sh\b", program) else Syntax.CODE
    for syntax, pattern in _SYNTAX_BY_NAME.items():
        if re.search(pattern, f"/{path}".rstrip("~")):
            return syntax
    if text.lstrip().startswith("{"):
        return Syntax.CODE
    is_script = re.search(r"/bin/[^/]+$", path) or re.search(
        r"(?m)^(#compdef|\s*(export|alias) |\s*(fi|esac|done)$)", text
    )
    return Syntax.SHELL if is_script else Syntax.SETTINGS


def is_secret(name: str, value: str) -> bool:
    """Whether a variable or a setting holds a secret, as its whole value or as a part of it."""
    return _is_secret_value(name, value, _hint(name)) or bool(find_secrets(value, syntax=Syntax.SHELL))


def find_secrets(text: str, path: str = "", syntax: Syntax | None = None) -> list[Secret]:
    """In order, and not overlapping. The file's path tells the syntax, unless that is given."""
    syntax = syntax or syntax_of(path, text)
    file_name = os.path.basename(path)
    if _is_key_file(file_name, text.strip()):
        return [Secret("the whole file", 1, text.strip(), 0, len(text), "")]
    # In a file that is named for its secrets, no name is needed.
    named_so = re.search(
        r"(?i)secret|credential|token|(^|\W|_)keys(\.\w+)?$|^\.env($|\.(?!example|sample))", file_name
    )
    least = _Hint.VAGUE if named_so and syntax in _SCRIPTS else _Hint.NONE
    found = [*_assigned(text, syntax, least), *_used(text, syntax), *_in_xml(text, syntax), *_shaped(text)]
    secrets: list[Secret] = []
    line, counted = 1, 0
    for name, value, start, end, stand_in in sorted(found, key=lambda each: (each[2], -each[3])):
        if not secrets or start >= secrets[-1].end:
            line, counted = line + text.count("\n", counted, start), start
            name_is_secret = shapes.looks_random(name) or (
                secrets and secrets[-1].value[:20] in name and len(secrets[-1].value) >= 20
            )
            secrets.append(Secret("secret" if name_is_secret else name, line, value, start, end, stand_in))
    return secrets


_Found = tuple[str, str, int, int, str]  # a Secret, before its line is known


def _is_key_file(name: str, content: str) -> bool:
    if re.search(r"\.(key|p12|pfx|jks|kdbx)$", name):
        return bool(content)
    if not name or not re.fullmatch(r"[^\s=:{]+=*", content):
        return False
    return _is_secret_value(name, content, _hint(name.removesuffix(".txt")))


# By name


@lru_cache(maxsize=4096)
def _hint(name: str) -> _Hint:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[.-]", "_", name.lstrip("-.")).lower().rstrip("0123456789_")
    if re.search(r"(passw(or)?d|secret(_id)?)$", words) or name == "Pwd":  # that one is ODBC's
        return _Hint.SURE
    if re.search(_PUBLIC_NAME, words):
        return _Hint.PUBLIC
    if re.search(_SURE_NAME, words) and name not in ("token", "tokens"):  # those are often a parser's
        return _Hint.SURE
    if re.search(_LIKELY_NAME, words):
        return _Hint.LIKELY if name.isupper() or words == "token" else _Hint.VAGUE
    return _Hint.VAGUE if re.search(_VAGUE_NAME, words) else _Hint.NONE


def _is_secret_value(name: str, value: str, hint: _Hint) -> bool:
    if hint is _Hint.PUBLIC or re.match(_NO_SECRET, value):
        return False
    if re.match(r"\w+://", value):  # its password and its query are found by themselves
        return bool(re.search(r"(?i)webhook", name) and re.match(r"\w+://[^/]+/.{8}", value))
    if hint is _Hint.SURE:
        return not (value.isdigit() and name.lower().endswith("tokens"))  # a count of a model's
    if hint is _Hint.LIKELY:
        return len(value) >= MIN_SECRET_LENGTH and not value.startswith(("^", "\\", "-", "%"))
    if hint is _Hint.VAGUE and re.fullmatch(rf"[\w+/=.~!@#%&*:-]{{{MIN_SECRET_LENGTH},}}", value):
        is_words = re.fullmatch(r"([A-Z]?[a-z]+\d{0,3}[_./:@-]*)+|[A-Z_]+|[\d.:-]+|-.*", value[:24])
        return not is_words or shapes.looks_random(value)
    return shapes.looks_random(value)


def _may_be_secret(text: str, start: int, hint: _Hint) -> bool:
    """A quick look, which spares most assignments the slow one."""
    if hint is _Hint.NONE:
        return bool(re.match(r"""\\?["']?(?=[\w+/.-]{0,23}\d)[\w+/.-]{22}""", text[start : start + 32]))
    return hint is not _Hint.PUBLIC


def _looks_generated(value: str) -> bool:
    return bool(re.fullmatch(r"(?=.*\d)(?=.*[a-zA-Z])[\w+/=.%-]{8,}", value))


def _assigned(text: str, syntax: Syntax, least: _Hint) -> Iterator[_Found]:
    if syntax in _SCRIPTS:
        yield from _shell_assignments(text, _SHELL_ASSIGNMENT, syntax, least)
        yield from _shell_assignments(text, _FISH_ASSIGNMENT, Syntax.FISH, least)
        yield from _array_elements(text)
    yield from _settings(text, syntax)


def _array_elements(text: str) -> Iterator[_Found]:
    for array in re.finditer(_ARRAY, text):
        if _hint(array["name"]) >= _Hint.LIKELY:
            for word in re.compile(r"""(?<![^\s("'=])[\w+/.-]+=*(?=[\s"']|$)""").finditer(
                text, *array.span("values")
            ):
                if _is_secret_value(array["name"], word[0], _Hint.VAGUE):
                    yield array["name"], word[0], word.start(), word.end(), STAND_IN


def _shell_assignments(text: str, pattern: str, syntax: Syntax, least: _Hint) -> Iterator[_Found]:
    word = re.compile(FISH_WORD if syntax is Syntax.FISH else SHELL_WORD)
    read_to = 0
    for match in re.finditer(pattern, text):
        name, start = match["name"], match.end()
        hint = _hint(name) if _hint(name) is _Hint.PUBLIC else max(_hint(name), least)
        if not _may_be_secret(text, start, hint):
            continue
        enclosure, limit = enclosure_at(text, start)
        if text.endswith("${", 0, match.start()):
            enclosure, limit = "{", text.find("}", start, start + _NESTED_VALUE)
        if not (
            quoted := word.match(text, start, min(limit, start + _NESTED_VALUE) if start < read_to else limit)
        ):
            continue
        end = quoted.end()
        read_to = max(read_to, end)
        value, literal = shell_value(quoted[0])
        if text.startswith("(", end) or text.endswith("alias ", 0, match.start()):
            continue
        if (
            (enclosure or name[0] == "-")
            and not name.isupper()
            and (pattern is _FISH_ASSIGNMENT or re.match(r"-?[\[}:]", value))
        ):
            continue  # words of a help text or of a completion
        if literal != value and (value.startswith("$") and not re.match(r"\$\{\w+:?[-=]\w", value)):
            hint = min(hint, _Hint.NONE)
        if not _is_secret_value(name, literal, hint):
            continue
        # A variable keeps whatever the sandbox was given.
        if not name.isidentifier() or (enclosure and not name.isupper()):
            stand_in = STAND_IN
        elif enclosure == "{":
            stand_in = ""
        else:
            stand_in = f'"${name}"' if syntax is Syntax.FISH else f'"${{{name}-}}"'
        yield name, value if "${" not in value else literal, start, end, stand_in


def _settings(text: str, syntax: Syntax) -> Iterator[_Found]:
    """`name = value` and its kin. In a script that is JSON or YAML, in a string or a here-document."""
    read_to = 0
    for match in _in_lines_with(_SETTING, text, _TELLING_WORDS if syntax is Syntax.PROSE else ()):
        name, start = match["name"], match.end()
        hint = _hint(name)
        if not _may_be_secret(text, start, hint) or not _is_setting(match, syntax):
            continue
        span = _value_after(match, syntax, start + _NESTED_VALUE if start < read_to else len(text))
        start, end, stand_in = span
        read_to, value = max(read_to, end), text[start:end]
        is_listed = match[0].rstrip().endswith(",")  # as in `setenv("API_KEY", "...")`, or a list of names
        if is_listed or (syntax is Syntax.CODE and (name == "token" or (value.isupper() and "_" in value))):
            hint = min(hint, _Hint.VAGUE)
        if (
            stand_in is None
            or not _is_literal(name, value, syntax)
            or not _is_secret_value(name, value, hint)
        ):
            continue
        if syntax is Syntax.SETTINGS and (line := _whole_line(text, match.start(), end)):
            (start, end), stand_in = line, ""  # a tool would send an empty token, and be refused
        yield name, value, start, end, stand_in


def _in_lines_with(pattern: str, text: str, words: tuple[str, ...]) -> Iterator[re.Match[str]]:
    """Finding a word is many times faster than trying a pattern. With no words, all lines are searched."""
    if not words:
        yield from re.finditer(pattern, text)
        return
    lower, lines = text.encode("ascii", "replace").lower().decode(), set()  # of the same length
    for word in words:
        position = lower.find(word)
        while position >= 0:
            end = lower.find("\n", position) + 1 or len(text)
            lines.add((lower.rfind("\n", 0, position) + 1, end))
            position = lower.find(word, end)
    for start, end in sorted(lines):
        yield from re.compile(pattern).finditer(text, start, end)


def _is_setting(match: re.Match[str], syntax: Syntax) -> bool:
    name = match["name"]
    operator = match[0][len(name) :].strip("\\\"'] \t")
    if syntax in _SCRIPTS:
        return operator not in ("", ",") and match[0] != f"{name}="
    if operator == ",":
        return name.isupper() or name.startswith("--")
    return bool(operator) or syntax is Syntax.SETTINGS


def _value_after(match: re.Match[str], syntax: Syntax, furthest: int) -> tuple[int, int, str | None]:
    """Its span and its stand-in. One that is code, and so no secret, has none."""
    text, start = match.string, match.end()
    enclosure, limit = enclosure_at(text, start)
    limit = min(limit, furthest)
    if string := re.compile(STRING).match(text, start, limit):
        width = 3 if string[0][:3] in ('"""', "'''") else 2 if string[0][0] == "[" else 1
        is_misread = width == 1 and "\n" in string[0] and syntax is not Syntax.SETTINGS
        return start + width, string.end() - width, None if is_misread else ""
    if text.startswith('\\"', start):  # JSON in a string
        return start + 2, _end_of_bare_value(text, start + 2, limit, False), STAND_IN
    whole_value = syntax is Syntax.SETTINGS and not enclosure
    end = _end_of_bare_value(text, start, limit, whole_value)
    if whole_value or (enclosure and match[0] == f"{match['name']}="):
        return start, end, STAND_IN
    is_code = (
        text.startswith(("(", "[", ",", ")"), end)
        or "." in text[start:end]
        or (syntax is Syntax.CODE and not enclosure)
    )
    return start, end, STAND_IN if _looks_generated(text[start:end]) and not is_code else None


def _is_literal(name: str, value: str, syntax: Syntax) -> bool:
    """As opposed to a reference, a label, a template or an example."""
    if re.search(r"^\$\{?\w+\}?$|^\$\(|\$\{\w+\W", value) or (syntax in _SCRIPTS and "$" in value):
        return False
    if syntax is Syntax.PROSE:
        return _looks_generated(value) and len(value) >= 12 and _hint(name) >= _Hint.LIKELY
    return syntax is Syntax.SETTINGS or name.isupper() or not re.search(r"\s|^\W.?$|[{}]", value)


def _end_of_bare_value(text: str, start: int, limit: int, whole_value: bool) -> int:
    pattern = r"""[^\s;&|,()<>\[\]{}"'`\\]*"""
    if whole_value:
        line = text[text.rfind("\n", 0, start) + 1 : start][:_NESTED_VALUE]
        indent = len(line) - len(line.lstrip())
        block = rf"[|>][+-]?\r?(?:\n[ \t]{{{indent + 1},}}[^\n]*)+"  # of YAML
        pattern = pattern if re.search(r"[{\[?]", line) else rf"{block}|(?![\[{{])(?:[^\r\n]*\S)?"
    value = re.compile(pattern).match(text, start, limit)
    return value.end() if value else start


def _whole_line(text: str, start: int, end: int) -> tuple[int, int] | None:
    """The line's span, if a setting is all that it holds."""
    line_start = text.rfind("\n", 0, start) + 1
    if start - line_start > _NESTED_VALUE:
        return None
    rest = re.compile(r"""(?m)["']{0,3}[ \t]*(#[^\r\n]*)?(?=\r?$)""").match(text, end)
    if rest and re.fullmatch(r"""[ \t]*["']?([\w/@][\w./:@-]*[.:])?""", text[line_start:start]):
        return line_start, rest.end()
    return None


# By use and by shape


def _used(text: str, syntax: Syntax) -> Iterator[_Found]:
    known = [(name, pattern) for name, word, pattern in uses.BY_PROGRAM if word in text]
    for kind, pattern in (*known, *(("", each) for each in uses.BY_NAME)):
        for match in _in_lines_with(pattern, text, () if kind else _TELLING_WORDS):
            start, end = match.span("value")
            quotes = re.match(r"""\\?["']|""", match["value"])
            width = quotes.end() if quotes else 0
            if width and enclosure_at(text, start)[1] < end:  # the quote closes a string
                continue
            value, name = text[start + width : end - width], kind or match["name"]
            is_computed = re.search(r"^\$|\$[({]|`|^\{", value) and not text.startswith("'", start)
            if is_computed or re.match(_NO_SECRET, value) or not (kind or _hint(name) is _Hint.SURE):
                continue
            if re.fullmatch(
                r"\$\{?\w+\}?|[A-Z_]*(TOKEN|PASS|KEY|SECRET|PW|VALUE|STRING|ARG)[A-Z_]*", value
            ) or (not kind and len(value) < 4):  # as in a help text
                continue
            is_talk = syntax in (Syntax.PROSE, Syntax.CODE) or enclosure_at(text, start)[0] == "#"
            if not is_talk or _looks_generated(value) or (syntax is Syntax.CODE and not value.isalpha()):
                yield name, value, start + width, end - width, STAND_IN
    for secret in url_credentials(text):
        if syntax is not Syntax.PROSE or _looks_generated(secret[1]):
            yield secret


def _in_xml(text: str, syntax: Syntax) -> Iterator[_Found]:
    for pattern in uses.XML_ELEMENTS if "</" in text else ():
        for match in re.finditer(pattern, text):
            name, part = match["name"], "data" if match["data"] else "value"
            value, start = match[part].rstrip(), match.start(part)
            is_named_so = _hint(name) is _Hint.SURE or name.lower() == "authorization"
            is_reference = re.search(r"^\$[A-Z_]+$|\$\{[\w.]+\}|\$\(", value) or re.match(_NO_SECRET, value)
            if is_named_so and not is_reference and (syntax is not Syntax.PROSE or _looks_generated(value)):
                yield name, value, start, start + len(value), STAND_IN


def url_credentials(text: str) -> Iterator[_Found]:
    if "://" not in text:
        return
    for match in re.finditer(uses.URL_CREDENTIALS, text):
        password = match[1].split(":", 1)[-1]
        if not re.fullmatch(r"\$\{?\w+\}?|%s", password):
            yield "password in a URL", password, match.start(1), match.end(), ""
    for match in re.finditer(uses.CONDA_TOKEN, text):
        yield "token in a URL", match[1][3:], match.start(1), match.end(1), ""


def _shaped(text: str) -> Iterator[_Found]:
    for kind, start, end in shapes.tokens_in(text):
        yield kind, text[start:end], start, end, STAND_IN
    for start, end in shapes.private_keys_in(text):
        body = text[start:end]
        yield "private key", body.strip(), start, end, re.sub(r"(?<!\\)[A-Za-z0-9+/=]{16,}", STAND_IN, body)
