class UserError(Exception):
    """A failure or refusal. The message names the cause and the fix, and is shown as it is."""
