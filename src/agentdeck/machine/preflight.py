"""The checks before any sandbox starts. `agentdeck run` loads this, so it imports little."""

from pathlib import Path

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.api.errors import UserError
from agentdeck.config.load import untrusted_project_file
from agentdeck.system.programs import find_program


def project_warnings(repo: Path) -> tuple[str, ...]:
    if ignored := untrusted_project_file(repo):
        return (f"{ignored} is ignored, being new or changed. Read it, then run `agentdeck trust`.",)
    return ()


def check_backend(backend: Backend) -> None:
    from agentdeck.system.linux import libc  # a Mac runs the other checks

    if libc.MACHINE not in libc.SUPPORTED_MACHINES:  # its syscalls have other numbers
        raise UserError(f"Agents cannot run on {libc.MACHINE}. Use an x86-64 or arm64 machine.")
    if backend is Backend.PODMAN:
        from agentdeck.machine.containers import check_podman  # slow to load

        check_podman()
    if backend is not Backend.NONE:
        find_program("bwrap")  # also with Podman: our own git reads an agent's files inside it


def check_texts(record: AgentRecord) -> None:
    texts = {
        "The repository's path": record.repo,
        "The command": " ".join(record.command),
        "The prompt": record.prompt,
    }
    for what, text in texts.items():
        if text and ("\0" in text or text != text.encode(errors="replace").decode()):
            raise UserError(f"{what} has bytes that are not UTF-8 text. Remove them.")
