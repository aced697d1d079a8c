import os
import time

DEADLINE = int(os.environ.get("TESTS_DEADLINE", "60"))  # longer on an emulated machine


def eventually(check, what="the condition", timeout=None):
    """Returns the first truthy result of `check`. `what` may be a function, to describe a failure."""
    deadline = time.monotonic() + (timeout or DEADLINE)
    while not (result := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {what() if callable(what) else what}")
        time.sleep(0.05)
    return result
