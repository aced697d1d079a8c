"""Looks after the user's API keys and logins while an agent runs."""

from collections.abc import Callable

from agentdeck.config.profile import Profile
from agentdeck.profiles.login_files import LoginFiles
from agentdeck.runner.login_sync import LoginSync, LoginWatcher
from agentdeck.runner.spec import Blueprint
from agentdeck.security.approvals import Approvals
from agentdeck.security.network.access import Network


class Credentials:
    def __init__(
        self,
        profile: Profile,
        blueprint: Blueprint,
        approvals: Approvals,
        network: Network,
        notice: Callable[[str], None],
    ) -> None:
        self._logins = [LoginFiles(profile, login, blueprint.spec.private_home) for login in profile.logins]
        self._shielding = blueprint.shielding
        self._approvals = approvals
        self._network = network
        self._notice = notice
        self._watcher: LoginWatcher | None = None

    def start(self) -> None:
        """Once the private home is filled, and before the agent runs."""
        if self._shielding.routes:
            self._network.relay_keys(self._shielding.routes)
        for sentence in self._shielding.notices:
            self._notice(sentence)
        self._watcher = LoginWatcher([LoginSync(files, self._approvals) for files in self._logins])
        self._network.report_hosts_reached(self._watcher.reached)

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
