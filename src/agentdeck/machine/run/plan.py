"""Works out a run's sandbox: from the configuration, an srt policy if there is one, and the directory."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import AgentRecord
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.config.load import load_config
from agentdeck.config.schema import Config
from agentdeck.git.objects.discarded import submodule_directories
from agentdeck.git.repository import Repository
from agentdeck.machine.preflight import project_warnings
from agentdeck.runner.spec import build_spec
from agentdeck.security.credentials.secrets import secrets_in
from agentdeck.security.policy.boundaries import within, within_any
from agentdeck.security.policy.hosts import is_engine_socket
from agentdeck.security.sandbox.known_paths import hard_links_to_configuration, spellings
from agentdeck.security.spec import SandboxSpec
from agentdeck.security.workdir.checks import check_not_the_home, check_writable, is_too_wide
from agentdeck.security.workdir.guard import Baseline, reserve
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir

_OWN_TMP = Path("/run/agentdeck/tmp")
# The parts of a git directory that git needs to find its way, and that hold no file's content.
_NO_CONTENT = re.compile(
    r"HEAD|commondir|gitdir|config(\.worktree)?|(packed-)?refs|reftable|info|shallow"
    r"|index|sharedindex\..*"
)
# These lead to services of the host's, which no sandbox reaches.
_OF_THE_SESSION = ("SSH_", "TMUX", "DBUS_", "XDG_RUNTIME_DIR", "DISPLAY", "WAYLAND_DISPLAY", "GPG_")


class Plan:
    def __init__(
        self,
        workdir: Path,
        repository: Repository | None,
        srt_settings: Path | None,
        *,
        like_srt: bool,
        say: Callable[[str], None],
    ) -> None:
        """Raises UserError if the settings are invalid, or allow far too much."""
        self.repo = repository.root if repository else workdir
        self._workdir, self._repository = workdir, repository
        self._policy_file, self._like_srt = srt_settings, like_srt
        self._has_policy = like_srt or srt_settings is not None
        self._say = say
        self._told: set[str] = set()
        self._withheld: Sequence[str] = ()
        self._named_file = srt_settings
        self._config = self.read_config()
        files, here = self._config.sandbox.files, str(workdir)
        self._written = [os.path.realpath(path) for path in files.write if not _leaves(path, workdir)]
        self._writable = self._may_write(here)
        self._top = workdir  # what is mounted
        checkout = repository and repository.checkout
        if self._has_policy and self._writable and checkout and self._may_write(str(checkout)):
            self._top = workdir if is_too_wide(checkout) else checkout
        if self._writable or not like_srt:
            check_writable(self._top, hidden=files.hide)
        elif within_any(here, spellings(files.hide)):
            raise UserError(f"The settings hide {workdir}. Add it to allowRead, or change directory.")

    def read_config(self) -> Config:
        """Also while the command runs, whenever the configuration has been edited."""
        config = load_config(self.repo)
        if self._has_policy:
            config = self._with_policy(config)
        self._tell(project_warnings(self.repo))
        files = config.sandbox.files
        check_not_the_home(files.write)
        readable = ("/", str(paths.home())) if self._like_srt else ()
        files = replace(files, read=(*files.read, *readable, *self._read_only_workdir(config)))
        return replace(config, sandbox=replace(config.sandbox, files=files))

    @property
    def guarded(self) -> list[Path]:
        """The writable directories that the user works in: this one, its checkout, or those below it."""
        if self._writable:
            return [self._top]
        below = [path for path in self._written if within(path, str(self._workdir))]
        if not is_too_wide(self._workdir):
            return [self._workdir] if below else []
        # A dot directory of the home is a tool's, and holds packages.
        projects = {
            Path(path) for path in below if os.path.isdir(path) and not path.startswith(f"{paths.home()}/.")
        }
        return [path for path in projects if not is_too_wide(path) and projects.isdisjoint(path.parents)]

    def repositories_shown(self) -> list[Repository]:
        """Those whose objects the command reads with no grant. An srt policy means it to read all files."""
        own, files = self._repository, self._config.sandbox.files
        if not own or own.checkout != self._top or self._has_policy:
            return []
        if (
            not own.common_dir.is_relative_to(self._top)
            and own.common_dir not in self._git_directories_outside()
        ):
            return []
        granted = set(files.read + files.write).difference(self._read_only_workdir(self._config))
        closed = spellings(files.hide + files.deny)
        submodules = (Repository(path, path, None, path) for path in submodule_directories(own.common_dir))
        return [
            each
            for each in (own, *submodules)
            if not within_any(str(each.common_dir), granted)
            and not within_any(f"{each.common_dir}/objects", closed)
        ]

    def spec(
        self,
        directory: AgentDir,
        record: AgentRecord,
        surveys: list[tuple[Baseline, list[str]]],
        over_git: Sequence[Bind],
        *,
        ask: bool,
    ) -> SandboxSpec:
        """Adds to the baselines what the sandbox cannot hold."""
        files, repository = self._config.sandbox.files, self._repository
        held = [Path(path) for baseline, _ in surveys for path in baseline.held]
        held += filter(None, [repository.common_dir if repository else None, self._policy_file])
        held += map(Path, hard_links_to_configuration(str(self._top)) if self._writable else ())
        git_dirs = self._git_directories_outside()
        binds = [Bind(place, place) for git_dir in git_dirs for place in self._shown_of(git_dir)]
        binds += over_git
        for baseline, _ in surveys:
            if self._writable:
                for path in filter(None, [*files.read_only, self._policy_file]):
                    reserve(baseline, str(path))
            binds += self._commit_binds(baseline)
        record = replace(record, worktree=str(self._top))
        spec = build_spec(directory, record, self._config, ask=ask, binds=binds, read_only=held)
        sockets = [path for _, sockets in surveys for path in sockets if not self._is_lent(path, spec)]
        spec = replace(
            spec,
            boundaries=replace(spec.boundaries, hidden=(*spec.boundaries.hidden, *sockets)),
            listable=(*spec.listable, *map(str, git_dirs)),
            workdir_is_writable=self._writable,
            subdirectory=str(self._workdir.relative_to(self._top)),
            host_sockets=None if spec.nested else self._places_of_lent_sockets(spec),
        )
        return self._under_policy(spec) if self._has_policy else spec

    def _is_lent(self, path: str, spec: SandboxSpec) -> bool:
        """Whether it is a socket that a grant names. The network puts a stand-in over it."""
        if path not in self._written or not Path(path).is_socket() or is_engine_socket(path):
            return False
        closed = spellings((*spec.rules.deny, *spec.rules.read_only))
        return not within_any(path, closed) and not spec.boundaries.is_read_only(path)

    def _places_of_lent_sockets(self, spec: SandboxSpec) -> tuple[str, ...]:
        """Where agentdeck or a grant may put a socket, apart from this directory."""
        places = (
            "/run/agentdeck",
            "/run",
            "/tmp",
            "/var",
            *(path for path in self._written if self._is_lent(path, spec)),
        )
        return tuple(place for place in places if not within(str(self._top), place))

    def _under_policy(self, spec: SandboxSpec) -> SandboxSpec:
        """/tmp is the user's, like any other directory. As in srt, TMPDIR names one that is writable."""
        make_private_dir(spec.directory / "tmp")
        variables = {**spec.environment, "TMPDIR": str(_OWN_TMP)}
        if self._like_srt:
            secret = {name for name, _ in secrets_in(os.environ)}
            passed = (
                name for name in os.environ if name not in secret and not name.startswith(_OF_THE_SESSION)
            )
            variables = {name: os.environ[name] for name in passed} | variables | {"SANDBOX_RUNTIME": "1"}
        return replace(
            spec,
            has_private_tmp=False,
            copies_are_writable=False,
            binds=(*spec.binds, Bind(spec.directory / "tmp", _OWN_TMP, writable=True)),
            environment={name: value for name, value in variables.items() if name not in self._withheld},
            # The gate shows the user's files already, and the rest of the machine stays out of sight.
            granted=tuple(grant for grant in spec.granted if grant.target not in ("/", str(paths.home()))),
        )

    def _with_policy(self, config: Config) -> Config:
        from agentdeck.config.srt import apply_srt_settings, stand_in_for_srt

        if self._named_file and not self._like_srt:
            policy = apply_srt_settings(config, self._named_file, self._workdir)
        else:
            policy = stand_in_for_srt(config, self._named_file, self._workdir)
        self._policy_file, self._withheld = policy.file, policy.withheld
        self._tell(policy.notices)
        return policy.config

    def _tell(self, notices: Sequence[str]) -> None:
        for notice in set(notices) - self._told:
            self._say(notice)
        self._told.update(notices)

    def _read_only_workdir(self, config: Config) -> list[str]:
        here = str(self._workdir)
        return (
            [here] if self._has_policy or within_any(here, spellings(config.sandbox.files.read_only)) else []
        )

    def _may_write(self, path: str) -> bool:
        is_allowed = not self._has_policy or within_any(path, self._written)
        return is_allowed and not within_any(path, spellings(self._config.sandbox.files.read_only))

    def _git_directories_outside(self) -> list[Path]:
        """From a subdirectory or a linked worktree, git looks outside the current directory."""
        repository, hidden = self._repository, spellings(self._config.sandbox.files.hide)
        if not repository or not repository.checkout:
            return []
        places = dict.fromkeys(
            (repository.common_dir, repository.git_dir, (repository.checkout / ".git").resolve())
        )
        return [
            place
            for place in places
            if not place.is_relative_to(self._top) and not _overlaps(str(place), hidden)
        ]

    def _shown_of(self, git_dir: Path) -> list[Path]:
        """In a subdirectory, the objects are asked about: they hold the rest of the checkout, and stashes."""
        is_at_top = self._repository and self._repository.checkout == self._top
        if is_at_top or self._like_srt or git_dir.is_file():
            return [git_dir]
        return [
            path for path in git_dir.iterdir() if _NO_CONTENT.fullmatch(path.name) and not path.is_symlink()
        ]

    def _commit_binds(self, baseline: Baseline) -> list[Bind]:
        repository, files = self._repository, self._config.sandbox.files
        if not (self._has_policy and repository and str(repository.checkout) == baseline.root):
            return []
        from agentdeck.security.workdir.commits import open_for_commits

        binds = []
        for git_dir in dict.fromkeys((repository.common_dir, repository.git_dir)):
            if self._may_write(str(git_dir)) and not _overlaps(
                str(git_dir), spellings((*files.hide, *files.deny))
            ):
                binds += open_for_commits(git_dir, baseline, list(spellings(files.read_only)))
        return binds


def _overlaps(path: str, others: Sequence[str]) -> bool:
    """A bind is laid over everything, so it would show what those hide."""
    return any(within(path, other) or within(other, path) for other in others)


def _leaves(path: str, workdir: Path) -> bool:
    """Whether it is a link in the directory, which an earlier run may have left."""
    return workdir in Path(path).parents and os.path.realpath(path) != path
