"""Puts each use of a held token to the user's rules, and words the prompt."""

import asyncio
from collections.abc import Callable
from socket import socket

from agentdeck.api.requests import AccessKind, Scope
from agentdeck.security.approvals import Approvals
from agentdeck.security.credentials.keyring import Use
from agentdeck.security.forges.acts import SAFE_METHODS, Call, act_of
from agentdeck.security.forges.pushes import LONGEST_START
from agentdeck.security.network.gateway import Denied
from agentdeck.security.policy.events import Question
from agentdeck.security.policy.grants import Asker
from agentdeck.security.policy.logins import PUSH, READ, WRITE, login_target

_REACH = {
    READ: "An answer covers reading all that your logins open on this host.",
    WRITE: "An answer covers routine changes on this host, such as comments and pull requests.",
    PUSH: "An answer covers the agent's own branch, unless the push is forced.",
}


async def hold(
    use: Use,
    approvals: Approvals,
    own_branch: str | None,
    caller: Callable[[socket], Asker | None],
) -> None:
    held = [each for each in use.credentials if each.held]
    if not held:
        return
    address = use.address
    headers: dict[str, str] = {}
    for name, value in use.headers:  # a repeated one then matches nothing that is expected
        key, text = name.decode(), value.decode("latin-1")
        headers[key] = f"{text}, {headers[key]}" if key in headers else text
    body = await use.body_start(1 if use.method in SAFE_METHODS else LONGEST_START)
    if body and use.method in SAFE_METHODS:
        raise Denied(f"a {use.method} request with your login may have no body")
    call = Call(use.method, address.path, use.query, headers, body)
    act = await asyncio.to_thread(act_of, call, own_branch, is_forge=use.is_forge)
    reach = "This is asked each time." if act.warning else _REACH[act.action]
    question = Question(
        AccessKind.CREDENTIAL,
        login_target(act.action, address.host, address.port, act.repository),
        details=act.details,
        note=f"The token, from {' and '.join(each.name for each in held)}, stays outside. {reach}",
        warning=act.warning,
        each_time=bool(act.warning),
        suggested_scope=Scope.ONCE if act.warning else Scope.AGENT,
    )
    ruling = await approvals.decide(question, lambda: caller(use.client))
    if not ruling.allowed:
        raise Denied(f"using the user's login to {question.target} is blocked: {ruling.reason}")
