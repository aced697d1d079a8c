"""Failures. People read the sentence; code looks only at the code."""

from enum import StrEnum

from msgspec import Struct

from agentdeck.api.relative import Key


class ErrorCode(StrEnum):
    REFUSED = "refused"  # any that no caller has to tell from the rest
    NOT_RUNNING = "not-running"
    HOOK_REFUSED = "hook-refused"
    REMOTE_MOVED = "remote-moved"
    DAMAGED = "damaged"
    UNREADABLE = "unreadable"
    NEWER_FORMAT = "newer-format"
    UNREACHABLE = "unreachable"
    NOT_INSTALLED = "not-installed"  # this release, on another machine


class UserError(Exception):
    """A failure or refusal. The message names the cause and the fix, and is shown as it is."""

    code = ErrorCode.REFUSED


class HookRefused(UserError):
    """`--no-verify` would get past it."""

    code = ErrorCode.HOOK_REFUSED


class RemoteMoved(UserError):
    """A push needs the agent to merge other people's commits first. `ask_to_rebase` asks for that."""

    code = ErrorCode.REMOTE_MOVED


class NotRunning(UserError):
    code = ErrorCode.NOT_RUNNING

    def __init__(self, message: str = "The agent is not running.") -> None:
        super().__init__(message)


class DamagedAgent(UserError):
    """The agent exists, but its record cannot be read."""

    code = ErrorCode.DAMAGED


class Problem(Struct, frozen=True):
    """A failure as a value: one of several outcomes, or on its way to another process."""

    code: ErrorCode
    text: str
    key: Key | None = None  # of the agent that it is about

    def as_error(self) -> UserError:
        kinds = {kind.code: kind for kind in (HookRefused, RemoteMoved, NotRunning, DamagedAgent)}
        error = kinds.get(self.code, UserError)(self.text)
        error.code = self.code
        return error
