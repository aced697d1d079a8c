"""The targets of answers about the user's logins, such as `read from git.example.test`.

Reading, writing and pushing are separate answers. Only a denial reaches further: whoever may not write
to a host may not push to it.
"""

import re

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten
from agentdeck.security.policy.hosts import join_target, normalise_target, split_target

READ, WRITE, PUSH = "read from", "write to", "push to"

_TARGET = re.compile(rf"({READ}|{WRITE}|{PUSH}) ([^/\s*@]+)(/(?!/)[^\s*]*)?")


def login_target(action: str, host: str, port: int, repository: str = "") -> str:
    return f"{action} {join_target(host, None if port == 443 else port)}{repository}"


def normalise_login_target(text: str) -> str:
    match = _TARGET.fullmatch(" ".join(text.split()))
    if not match or (match[3] and match[1] != PUSH):
        raise UserError(
            f'"{printable(shorten(text, 60))}" is not a use of a login.'
            f' Write "{READ} HOST", "{WRITE} HOST" or "{PUSH} HOST/REPOSITORY".'
        )
    host, port = split_target(normalise_target(match[2]))
    return login_target(match[1], host, port or 443, (match[3] or "").rstrip("/").removesuffix(".git"))


def login_matches(rule: str, target: str, *, denying: bool = False) -> bool:
    if denying and rule.startswith(WRITE) and target.startswith(PUSH):
        rule = PUSH + rule.removeprefix(WRITE)
    if denying:  # most forges take a repository's name in any case
        rule, target = rule.casefold(), target.casefold()
    return target == rule or target.startswith(rule + "/")
