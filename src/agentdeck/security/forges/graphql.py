"""Finds the mutations in a GraphQL document. No I/O."""

import re

_TOKEN = re.compile(
    r"""(?P<ignored>[ \t\r\n,\ufeff]+|\#[^\r\n]*)
    | (?P<text>"{3}(?:[^"\\]|"(?!""))*+"{3} | "(?!"")(?:[^"\\\r\n]|\\.)*+")
    | [A-Za-z_]\w* | \.{3} | [-+.\d!$&():=@\[\]{}|]""",
    re.VERBOSE | re.ASCII,
)
_CLOSERS = {"{": "}", "(": ")", "[": "]"}


def mutations_in(document: str) -> list[str]:
    """The fields at the top of every mutation, under their real names.

    Raises ValueError for what servers might read in different ways, and for a fragment in such a place.
    """
    tokens = _tokens(document)
    found, operation = [], ""
    unclosed: list[str] = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if not unclosed and not operation:
            operation = token
            if token not in ("{", "query", "subscription", "fragment", "mutation"):
                raise ValueError("it has an unknown kind of operation")
        if token in _CLOSERS:
            unclosed.append(_CLOSERS[token])
        elif token in _CLOSERS.values():
            if not unclosed or unclosed.pop() != token:
                raise ValueError("its brackets do not match")
            if not unclosed and token == "}":
                operation = ""
        elif operation == "mutation" and unclosed == ["}"]:
            if token == "...":
                raise ValueError("a mutation has a fragment at its top")
            if token.isidentifier() and before != "@" and after != ":":
                found.append(token)
    if operation or not tokens:
        raise ValueError("it ends early")
    return found


def _tokens(document: str) -> list[str]:
    tokens, at = [], 0
    while at < len(document):
        match = _TOKEN.match(document, at)
        if not match:
            raise ValueError("it has a character that does not belong there")
        if not match["ignored"]:
            tokens.append('""' if match["text"] else match[0])
        at = match.end()
    return tokens
