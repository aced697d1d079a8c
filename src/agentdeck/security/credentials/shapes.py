"""The tokens and keys that can be told by their own form, mostly by the rules of detect-secrets.

Loading those rules takes as long as starting a sandbox, so they see only lines that could hold a token.
"""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module

# Its detectors that go by a token's own shape. The others mistake hashes and identifiers for secrets.
_DETECTORS = (
    *("aws.AWSKeyDetector", "azure_storage_key.AzureStorageKeyDetector", "discord.DiscordBotTokenDetector"),
    *("github_token.GitHubTokenDetector", "gitlab_token.GitLabTokenDetector", "openai.OpenAIDetector"),
    *("pypi_token.PypiTokenDetector", "sendgrid.SendGridDetector", "slack.SlackDetector"),
    *("square_oauth.SquareOAuthDetector", "stripe.StripeDetector", "telegram_token.TelegramBotTokenDetector"),
)
_MORE_SHAPES = {
    "API key": r"\b(?:sk-(?<!-sk-)(?:ant|proj|or)-[\w-]{20}|(?:gsk_|xai-|pplx-|hf_|r8_)[A-Za-z0-9]{30})",
    "age key": r"AGE-SECRET-KEY-1[0-9A-Z]{58}",
    "GitHub Token": r"github_pat_\w{22}",
    "Google API key": r"AIza[\w-]{35}",
    "JSON Web Token": r"\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10}",
    "NPM token": r"\bnpm_[A-Za-z0-9]{36}",
    "Vault token": r"\bhv[sb]\.[\w-]{24}",
    "webhook": r"(?<=/api/webhooks/)\d{17,20}/[\w-]{60}",
}
_PRIVATE_KEY = (
    r"(?s)BEGIN (?:[A-Z0-9]+ ){0,2}PRIVATE KEY(?: BLOCK)?-*(.{0,16000}?)(?=-+ ?END |BEGIN |\Z)"
    r"|PuTTY-User-Key-File-\d(.{0,16000}?)(?=Private-MAC|PuTTY-|\Z)"
)
# Every token has a long word with a capital or a digit in it.
_POSSIBLE_TOKEN = r"(?<![\w+/-])(?=[\w+/-]{20})[\w+/-]*?(?:[a-zA-Z]\d|\d[a-zA-Z]|[a-z][A-Z]|[A-Z]{12}|-\d)"


def tokens_in(text: str) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of each."""
    candidate, position = re.compile(_POSSIBLE_TOKEN), 0
    while word := candidate.search(text, position):
        start = max(text.rfind("\n", position, word.start()) + 1, position)
        position = text.find("\n", word.end()) + 1 or len(text)
        for kind, pattern in _shapes():
            for match in pattern.finditer(text, start, position):
                # One rule takes in the name before the token, and several stop short of the token's end.
                first, last = match.span(1) if match[0].endswith(("'", '"')) else match.span()
                rest = re.compile(r"[\w-]*").match(text, last)
                yield kind, first, rest.end() if rest else last


def begins_private_key(line: str) -> bool:
    return bool(re.search(_PRIVATE_KEY, line))


def private_keys_in(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each one's body."""
    if "PRIVATE KEY" in text or "PuTTY-User" in text:
        for match in re.finditer(_PRIVATE_KEY, text):
            if re.search(r"[A-Za-z0-9+/]{40}", match[1] or match[2] or ""):
                yield match.span(1) if match[1] else match.span(2)


def looks_random(value: str) -> bool:
    """Long, and changing between capitals, small letters and digits more often than any name does."""
    if not re.fullmatch(r"[\w+/=.-]{24,512}", value) or value.startswith(
        ("sha1-", "sha256", "sha384", "sha512")
    ):
        return False
    if not all(re.search(each, value) for each in ("[a-z]", "[A-Z]", r"\d")):
        return False
    runs = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", value)
    return len(runs) * 3 >= len(value) and len(re.findall(r"[/._-]", value)) * 8 <= len(value)


@cache
def _shapes() -> list[tuple[str, re.Pattern[str]]]:
    """Only the patterns are taken, so nothing is ever sent anywhere to be verified."""
    shapes = [(kind, re.compile(pattern)) for kind, pattern in _MORE_SHAPES.items()]
    for module, _, name in (each.partition(".") for each in _DETECTORS):
        detector = getattr(import_module(f"detect_secrets.plugins.{module}"), name)()
        shapes += [(detector.secret_type, pattern) for pattern in detector.denylist]
    return shapes
