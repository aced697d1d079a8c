"""Runs every check on this machine, and then really starts a sandbox."""

import errno
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentdeck.api.agent import Agent, Backend
from agentdeck.api.errors import UserError
from agentdeck.config.load import load_config
from agentdeck.config.schema import Config
from agentdeck.diagnostics.doctor import containers, kernel, session
from agentdeck.diagnostics.doctor.host import Finding, Host, InstalledProgram, Level
from agentdeck.diagnostics.doctor.start_up_files import start_up_files
from agentdeck.diagnostics.probe.places import Inside
from agentdeck.diagnostics.throwaway import with_throwaway_sandbox
from agentdeck.machine.lookup import project_of
from agentdeck.security.sandbox.linux.diagnosis import has_seccomp_filter
from agentdeck.system import paths
from agentdeck.system.accounts import user_name
from agentdeck.system.linux.forking import Report, call_in_child
from agentdeck.system.linux.libc import syscall
from agentdeck.system.linux.namespaces import CLONE_NEWUSER
from agentdeck.system.programs import find_program

_CHECKS = (
    *(session.wsl, kernel.linux, kernel.programs, kernel.user_namespaces, kernel.apparmor),
    *(kernel.fuse, kernel.seccomp, kernel.overlays, session.limits, session.logout),
    *(containers.podman, containers.subordinate_ids, containers.low_ports, containers.docker_group),
    *(session.repository, start_up_files),
)


def check(host: Host) -> list[Finding]:
    return [finding for each in _CHECKS for finding in each(host)]


def examine(directory: Path) -> list[Finding]:
    repo = project_of(directory)
    try:
        config = load_config(repo)
    except UserError as error:
        broken = Finding("configuration", Level.PROBLEM, str(error), "Correct that file.")
        return [*check(_this_host(repo, Config())), broken]
    return [*check(_this_host(repo, config)), *_try_sandbox(config)]


def _this_host(repo: Path, config: Config) -> Host:
    programs = {}
    for name in ("bwrap", "git", "podman", "newuidmap"):
        with suppress(UserError):
            programs[name] = InstalledProgram(
                os.path.realpath(find_program(name)), _version(find_program(name))
            )
    return Host(
        root=Path("/"),
        user=user_name(),
        uid=os.getuid(),
        groups=(os.getgid(), *os.getgroups()),
        home=str(paths.home()),
        directory=str(repo),
        backend=config.sandbox.backend,
        filter_refuses_namespaces=_filter_refuses_namespaces(),
        same_ports=config.sandbox.network.same_port,
        programs=programs,
        variables=os.environ,
    )


def _filter_refuses_namespaces() -> bool:
    """A filter cannot be read, only tried."""

    def attempt(report: Report) -> None:
        syscall("unshare", CLONE_NEWUSER)
        report.send()

    try:
        if has_seccomp_filter(Path("/proc/self/status").read_text(errors="replace")):
            call_in_child(attempt)
    except OSError as error:
        return error.errno in (errno.EPERM, errno.ENOSYS)
    return False


def _version(program: str) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        said = subprocess.run(
            [program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, cwd="/", timeout=20
        )
        if number := re.search(rb"\d+(\.\d+)+", said.stdout):
            return number[0].decode()
    return "an unknown version"


def _try_sandbox(config: Config) -> Iterator[Finding]:
    def run_a_program(agent: Agent) -> tuple[str, ...]:
        if (ran := Inside(agent).sh("true")).code:
            raise UserError(f"No program runs in the sandbox ({ran.output.strip()}).")
        return agent.status.notices

    if config.sandbox.backend is Backend.NONE:
        fix = 'Remove backend = "none" from [sandbox].'
        yield Finding("sandbox", Level.WARNING, "Agents run with no sandbox.", fix)
        return
    try:
        notices = with_throwaway_sandbox(None, config, run_a_program)
    except (UserError, OSError) as error:
        cause, _, fix = str(error).partition("\n")
        yield Finding("sandbox", Level.PROBLEM, cause, fix or "See the findings above.")
        return
    yield Finding("sandbox", Level.OK, f"a trial with {config.sandbox.backend} started and ran a program")
    for notice in notices:
        yield Finding("sandbox", Level.WARNING, notice, "See the findings above.")
