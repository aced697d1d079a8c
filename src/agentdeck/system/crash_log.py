"""The details of a fault of agentdeck's own. They outlast an agent that could not start."""

from agentdeck.system import log_file, paths


def save_crash(details: str) -> str:
    """Returns a sentence that says where they are."""
    log = paths.state_dir() / "crash.log"
    if log_file.append(log, details.encode(errors="replace")):
        return f"The details are in {log}."
    return f"The details could not be written to {log}."
