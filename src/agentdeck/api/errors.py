class UserError(Exception):
    """A failure or refusal. The message names the cause and the fix, and is shown as it is."""


class HookRefused(UserError):
    """`--no-verify` would get past it."""


class NotRunning(UserError):
    def __init__(self, message: str = "The agent is not running.") -> None:
        super().__init__(message)
