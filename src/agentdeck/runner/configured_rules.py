"""Keeps a sandbox's rules in step with the user's configuration files."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.requests import Grant, Scope
from agentdeck.config.load import answers_path, config_path, untrusted_project_file
from agentdeck.config.schema import Config, SandboxConfig
from agentdeck.config.trust import PROJECT_FILE, record_path, trusted_content
from agentdeck.security.policy.rules import Rules
from agentdeck.system.pod import in_pod

_START_SECONDS = 60


class ConfiguredRules:
    def __init__(self, repo: Path, reload: Callable[[], Config] | None) -> None:
        self._repo = repo
        self._reload = reload
        self.files = tuple(
            map(str, (config_path(), answers_path(repo), repo / PROJECT_FILE, record_path(repo)))
        )
        # A recent edit may have come after the configuration was read for the start.
        long_ago = time.time_ns() - _START_SECONDS * 10**9
        self._stamp = [each for each in self._current_stamp() if each[1] < long_ago]
        self._had_project_file = trusted_content(repo) is not None

    def is_edited(self) -> bool:
        return self._reload is not None and self._current_stamp() != self._stamp

    def changed(self) -> Rules | None:
        if not self._reload or not self.is_edited():
            return None
        self._stamp = self._current_stamp()
        rules = rules_in(self._reload().sandbox)
        ignored = untrusted_project_file(self._repo)
        if ignored and self._had_project_file:
            gap = f"{ignored} has changed, so it grants nothing until you run `agentdeck trust`."
            return replace(rules, gap=gap)
        self._had_project_file = trusted_content(self._repo) is not None
        return rules

    def remember(self, grant: Grant) -> None:
        from agentdeck.config.edit import remember_answer  # tomlkit is slow to import

        # A pod has one project, and the client keeps that one's file in step with the cluster's answers.
        repo = self._repo if grant.scope is Scope.PROJECT or in_pod() else None
        remember_answer(grant.kind, grant.target, grant.allowed, repo, listing=grant.listing)

    def _current_stamp(self) -> list[tuple[int, int]]:
        found = []
        for path in self.files:
            with suppress(OSError):
                status = os.stat(path)
                found.append((status.st_ino, status.st_ctime_ns))
        return found


def rules_in(settings: SandboxConfig) -> Rules:
    return Rules(
        allowed_hosts=settings.network.allow,
        denied_hosts=settings.network.deny,
        allowed_logins=settings.logins.allow,
        denied_logins=settings.logins.deny,
        listed=settings.files.listed,
        read=settings.files.read,
        write=settings.files.write,
        hide=settings.files.hide,
        deny=settings.files.deny,
        read_only=settings.files.read_only,
    )
