"""What a workspace records, and where its parts are on the host and in the sandbox."""

from pathlib import Path

from msgspec import Struct

from agentdeck.git.command import Git
from agentdeck.git.repository import GUARDED_PREFIX
from agentdeck.git.settings import Settings
from agentdeck.system.documents import read_with_spare, write_with_spare

RECORD_FORMAT = 1
BRANCH_PREFIX = "agentdeck/"
AGENTS_BRANCHES = f"refs/heads/{BRANCH_PREFIX}"
INSIDE = Path("/run/agentdeck")


class CheckoutRecord(Struct, frozen=True, kw_only=True):
    path: str  # relative to the worktree; "." for the top
    common_dir: str
    start: str  # the commit that it began at
    partial: bool = False
    sparse: bool = False
    branch: str | None = None  # None is BRANCH_PREFIX and the agent's name
    continued: bool = False  # the commits up to `start` are the branch's own, not its base's
    found_at: str | None = None  # the branch's tip, if it was the user's before: then it is never deleted
    tracking: dict[str, str] = {}  # the `branch.NAME.*` settings that were made with the branch


class WorkspaceRecord(Struct, kw_only=True):
    name: str
    id: str  # tells this workspace from earlier ones of the same name, in the trash
    worktree: str
    private: bool
    base: str | None  # the full name of the ref that it started from, if it was one
    checkouts: list[CheckoutRecord]  # the top first, then submodules
    trashed: bool = False
    position: int = 0  # of its repository among those of the task, each of which has a workspace
    prefix: str = ""  # the way to it from the first one, as the agent sees them, such as `../lib/`
    stand_in: bool = False  # its agent is on another machine, so its worktree has no files

    def write(self, state: Path) -> None:
        write_with_spare(state / "workspace.json", self, version=RECORD_FORMAT)

    @classmethod
    def read(cls, state: Path) -> "WorkspaceRecord":
        advice = "`agentdeck rm` sets the agent aside, and leaves you its worktree and its branch."
        return read_with_spare(state / "workspace.json", cls, version=RECORD_FORMAT, advice=advice)


class Checkout:
    """One repository's share of a workspace: the top, or a submodule."""

    def __init__(self, state: Path, record: WorkspaceRecord, number: int) -> None:
        self.record = record.checkouts[number]
        self.number = number
        self.base = record.base
        self.guarded = record.private
        self.stand_in = record.stand_in
        self.name = record.name
        self.branch = self.record.branch or BRANCH_PREFIX + record.name
        self.ref = f"refs/heads/{self.branch}"
        self.top = Path(record.worktree)
        self.files = self.top / self.record.path
        self.prefix = f"{self.record.path}/" if number else ""  # of its paths, as a review shows them

        # In the user's repository.
        self.common_dir = Path(self.record.common_dir)
        self.top_common_dir = Path(record.checkouts[0].common_dir)
        prefix = GUARDED_PREFIX if record.private else "agentdeck-"
        self.admin = self.common_dir / "worktrees" / f"{prefix}{record.name}-{record.id}"
        self.admin_aside = self.common_dir / f"{self.admin.name}.partial"  # while it is made or deleted
        self.namespace = f"refs/agentdeck/{record.name}/{record.id}/"
        self.synced_ref = self.namespace + "synced"  # the last commit that both sides had
        self.start_ref = self.namespace + "start"  # a review needs that commit, whatever the branch does
        self.removed_ref = self.namespace + "removed"  # the branch's tip, while it is in the trash
        self.landed_tip = self.namespace + "landed/tip"  # what was landed last
        self.landed_as = self.namespace + "landed/as"  # and the base's commit that took it in
        self.imports = self.namespace + "agent/"

        # In the state directory. Only `private` is the agent's to write.
        self.state = state / str(number)
        self.private = self.state / "private"
        self.pointer = self.state / "pointer"
        self.own_excludes = self.state / "exclude"  # what git is to ignore in this worktree alone
        self.empty = self.state / "empty"
        self.lent = self.state / "lent"  # the objects that the agent borrows
        self.reads_repository = self.state / "no-alternates"  # exists until `worktree.upgrade` has run

        self.inside = INSIDE / "git" / (f"{record.position}-{number}" if record.position else str(number))

        # An empty work tree keeps git away from the agent's files and attributes.
        self.repository_git = Git(self.common_dir, self.empty)
        self.worktree_git = Git(self.admin, self.empty)

    @property
    def git_file(self) -> bytes:
        """The content of the worktree's `.git` on the host."""
        return b"gitdir: %s\n" % bytes(self.admin)

    def shallow(self) -> str:
        """Where the repository's history is cut off, if anywhere."""
        try:
            return (self.common_dir / "shallow").read_text()
        except FileNotFoundError:
            return ""

    def has_large_files(self, settings: Settings) -> bool:
        """Whether a push has Git LFS files to upload."""
        return "filter.lfs.clean" in dict(settings) and any(self.common_dir.glob("lfs/objects/*"))

    def has_repository(self) -> bool:
        """False also for a new clone at the old path, where nothing is ours."""
        if self.admin.is_dir():
            return True
        return (self.common_dir / "HEAD").is_file() and bool(self.repository_git.refs(self.namespace))

    def about(self, sentence: str) -> str:
        return f"Submodule {self.record.path}: {sentence}" if self.number else sentence
