"""An agent's settings file, searched for tokens."""

from agentdeck.profiles.settings_files import at, parse
from agentdeck.profiles.token_search import tokens_in

SEEDS = [
    b'{"mcpServers": {"a": {"env": {"A_TOKEN": "Secret-0123"}, "args": ["--api-key", "Secret-0123"]}}}',
    b'{"a": {"url": "https://me:pw@a.test/?key=Secret-0123", "headers": {"Authorization": "Bearer x"}}}',
    b'[{"type": "api", "key": "Secret-0123"}, {"apiKey": "!cat key"}, {"env": {"A_HEADERS": "X-Key: y"}}]',
]
SEEDS.append(b'{"args": ["x://me:@db", "postgres://postgres:postgres@db"]}')
WORDS = [b'"env"', b'"headers"', b'"args"', b'"key"', b'"token"', b"https://[", b"${A}", b"\\ud800", b"@"]


def check(data: bytes) -> None:
    document = parse("settings.json", data)
    for token in tokens_in(document):
        assert token.text and token.text in at(document, token.path)
