"""Works out an agent's sandbox from its record, its profile and the configuration."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.config.env_files import read_env_files
from agentdeck.config.profile import Profile
from agentdeck.config.schema import Config, SandboxConfig
from agentdeck.config.trust import PROJECT_FILE, trusted_content
from agentdeck.profiles.state import AgentState
from agentdeck.runner.checkout import inherited_files, package_store_variables, with_own_environment
from agentdeck.runner.configured_rules import rules_in
from agentdeck.runner.tokens import keep_tokens_outside
from agentdeck.security.credentials.secrets import Redactor, secrets_in
from agentdeck.security.network.access import sandbox_additions
from agentdeck.security.policy.approvals import ApprovalOptions
from agentdeck.security.policy.hosts import normalise_target
from agentdeck.security.policy.rules import opens_files
from agentdeck.security.sandbox import environment
from agentdeck.security.sandbox.git_settings import global_git_settings
from agentdeck.security.sandbox.known_paths import boundaries_for, configured_grants
from agentdeck.security.sandbox.restrictions import Restrictions
from agentdeck.security.spec import Limits, SandboxSpec, Worktree
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir

_INSIDE = Path("/run/agentdeck")
_MAX_SECRET_BYTES = 1 << 16


def build_spec(
    directory: AgentDir,
    record: AgentRecord,
    config: Config,
    profile: Profile | None = None,
    *,
    ask: bool = True,
    binds: Sequence[Bind] = (),
    read_only: Iterable[Path] = (),
) -> SandboxSpec:
    """Unless the user may be asked, whatever has no rule is denied."""
    profile = profile or Profile()
    settings, repo, workdir, home = config.sandbox, Path(record.repo), Path(record.worktree), paths.home()
    from_files = read_env_files(settings.env.files)
    secret_files = {name: Path(path).resolve() for name, path in settings.files.secrets.items()}
    secrets = [*secrets_in(os.environ), *secrets_in(from_files), *_secret_values(from_files, secret_files)]
    # What agentdeck reads on the host must not be the agent's to change.
    if trusted_content(repo) is not None:  # a change would switch it off, with its denials
        read_only = (*read_only, repo / PROJECT_FILE)
    boundaries = boundaries_for(
        settings.files.hide, (*read_only, *map(Path, settings.env.files), *secret_files.values())
    )
    for part in record.parts:
        if part.repo != part.worktree and os.path.isdir(keys := f"{part.repo}/.git/git-crypt"):
            boundaries = replace(boundaries, credentials={**boundaries.credentials, keys: "decryption keys"})
    # Programs get the file's own bytes, also under a locale that is not UTF-8.
    given = {name: os.fsdecode(value.encode()) for name, value in from_files.items()}
    given |= {"PWD": record.inside, "AGENTDECK_AGENT": record.name}
    spec = SandboxSpec(
        name=record.name,
        key=directory.key,
        backend=record.sandbox,
        container=record.container,
        nested=settings.nested,
        limits=_limits_for(settings, (workdir, directory.path)),
        program=record.command[0],
        is_agent_cli=record.agent is not None,
        boundaries=boundaries,
        rules=rules_in(settings),
        approvals=ApprovalOptions(
            ask=ask,
            timeout=settings.ask_timeout,
            own_program=os.path.basename(record.command[0]),
            background_hosts=tuple(map(normalise_target, profile.background_hosts)),
        ),
        directory=directory.sandbox,
        workdir=workdir,
        mounted_at=Path(record.inside) if record.at_checkout else None,
        others=other_worktrees(record),
        subdirectory=record.subdirectory,
        repo=repo,
        branch=record.branch,
        home_mode=settings.home,
        ssh_directory=directory.path / "ssh",
        same_ports=(*settings.network.same_port, *profile.login_ports),
    )
    if record.sandbox is Backend.NONE:
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("TMUX", "GIT_DIR"))
        }
        files = {name: str(path) for name, path in secret_files.items()}
        inherited = with_own_environment(inherited, record)
        return replace(spec, environment=inherited | given | files, redactor=Redactor(secrets))

    state = AgentState()
    if profile != Profile():
        from agentdeck.runner.agent_setup import state_for  # a plain command starts sooner without it

        state = state_for(directory, record, config, profile, boundaries)
    git = global_git_settings(repo, Restrictions.at_start(spec).closes)
    network_variables, network_binds = sandbox_additions(spec.ssh_directory)
    secret_binds = {name: Bind(path, _INSIDE / "secrets" / name) for name, path in secret_files.items()}
    variables = {
        **with_own_environment(
            environment.harmless_variables(os.environ, same_system=not record.container), record
        ),
        **environment.browser_variables(str(home), nested=settings.nested),
        **package_store_variables(record),
        **profile.env,
        **environment.matching(os.environ, (*profile.pass_, *state.passed, *settings.env.pass_)),
        **given,
        **{name: str(bind.target) for name, bind in secret_binds.items()},
        **network_variables,
        "HOME": str(home),
    }
    on_purpose = {*environment.matching(os.environ, settings.env.pass_), *from_files, *secret_binds}
    named = [
        Path(variables[name]) for name in environment.PATH_VARIABLES if os.path.isabs(variables.get(name, ""))
    ]
    tokens, token_binds = keep_tokens_outside(spec, profile, state, settings, git, variables, on_purpose)
    binds = (*binds, *token_binds)
    pasted = directory.sandbox / "pasted"
    make_private_dir(pasted)
    grants = configured_grants(spec.rules, boundaries, workdir)
    return replace(
        spec,
        notices=tuple(state.notices),
        model_hosts=tuple(state.hosts),
        upstream=state.upstream,
        environment=variables,
        granted=tuple(grant for grant in grants if opens_files(grant)),
        needs=(*named, *git.needs, *state.needs, *inherited_files(record)),
        binds=(*binds, *network_binds, *secret_binds.values(), Bind(pasted, _INSIDE / "pasted")),
        agent_state=state.private,
        seeds={**({} if settings.home == "bare" else {home / ".gitconfig": git.content}), **state.files},
        withheld=frozenset() if settings.home == "bare" else git.withheld,
        borrowed=state.directories,
        gated=state.gated,
        listable=tuple(state.listable),
        tokens=tokens,
        redactor=Redactor([*secrets, *state.secrets]),
    )


def other_worktrees(record: AgentRecord) -> list[Worktree]:
    return [
        Worktree(Path(each.worktree), Path(each.checkout), number)
        for number, each in enumerate(record.others, 1)
    ]


def _limits_for(settings: SandboxConfig, written_to: Iterable[Path]) -> Limits:
    sizes = []
    for place in written_to:
        with suppress(OSError):
            sizes.append(shutil.disk_usage(place).total)
    smallest_disk = min(filter(None, sizes), default=sys.maxsize)  # some file systems report no size
    limits = settings.limits
    return Limits(
        memory=limits.memory_bytes, tasks=limits.processes, min_free_disk=limits.min_free_on(smallest_disk)
    )


def _secret_values(from_files: dict[str, str], secret_files: dict[str, Path]) -> Iterable[tuple[str, str]]:
    """Whatever an env file holds counts, unless it is a plain word such as `production`."""
    yield from (
        (name, value) for name, value in from_files.items() if not (value.isalpha() and value.islower())
    )
    for name, path in secret_files.items():
        try:
            with path.open("rb") as file:
                content = file.read(_MAX_SECRET_BYTES).decode(errors="replace")
        except OSError as error:
            raise UserError(
                f"Cannot read {path}, named in [sandbox.files.secrets]: {error.strerror}."
            ) from None
        yield from ((name, line.strip()) for line in content.splitlines())
