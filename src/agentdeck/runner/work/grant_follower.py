"""Keeps the links to granted files of the user's checkout in step with the agent's grants."""

from pathlib import Path

from agentdeck.api.agent import AgentRecord, NoticeCode
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind, Grant
from agentdeck.git.worktree.granted_files import GrantedFiles
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.runner.session import Session
from agentdeck.security.policy.rules import opens_files
from agentdeck.security.spec import Worktree
from agentdeck.system.causes import cause_of


class GrantFollower:
    def __init__(self, record: AgentRecord, workspace: Workspace, session: Session) -> None:
        self._session = session
        shown_at = Worktree(workspace.worktree, Path(record.inside), workspace.position).users_checkout
        self._files = GrantedFiles(workspace.checkouts, Path(record.inside), record.subdirectory, shown_at)
        self._is_covering = record.at_checkout
        self._shown: list[Grant] | None = None

    def catch_up(self) -> None:
        """Blocks, so that a file is there once its grant is confirmed. Cheap if no grant has changed."""
        policy = self._session.enforcer.approvals.policy
        grants = [grant for grant in policy.grants if grant.kind.is_file]
        if not self._is_covering or grants == self._shown:
            return
        self._shown = grants

        def may_read(path: str) -> bool:
            ruling = policy.ruling(AccessKind.READ, path)
            return not ruling or ruling.allowed  # a secret in a granted directory is then asked about

        try:
            self._files.update([grant.target for grant in grants if opens_files(grant)], may_read)
        except (OSError, UserError) as error:
            sentence = f"The granted files of your checkout could not be shown: {cause_of(error)}."
            self._session.notice(NoticeCode.GRANT, sentence)
