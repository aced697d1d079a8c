"""Works out an agent's sandbox from its record, its profile and the configuration."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from agentdeck.api.agent import AgentRecord, Backend
from agentdeck.api.errors import UserError
from agentdeck.api.mounts import Bind
from agentdeck.api.requests import AccessKind
from agentdeck.config.env_files import read_env_files
from agentdeck.config.profile import Profile
from agentdeck.config.schema import Config
from agentdeck.profiles.api_keys import KeyReplacement, replace_keys
from agentdeck.profiles.state import state_for
from agentdeck.security.credentials.secrets import Redactor, secrets_in
from agentdeck.security.grants import configured_grants
from agentdeck.security.network.access import sandbox_additions
from agentdeck.security.sandbox import environment
from agentdeck.security.sandbox.git_settings import global_git_settings
from agentdeck.security.sandbox.known_paths import boundaries_for
from agentdeck.security.sandbox.spec import SandboxSpec
from agentdeck.store.agent_dir import AgentDir
from agentdeck.system import paths
from agentdeck.system.files import make_private_dir

_INSIDE = Path("/run/agentdeck")
_MAX_SECRET_BYTES = 1 << 16


class Blueprint(Struct, frozen=True):
    spec: SandboxSpec
    redactor: Redactor
    shielding: KeyReplacement = field(default_factory=KeyReplacement)


def build_spec(
    directory: AgentDir,
    record: AgentRecord,
    config: Config,
    profile: Profile,
    *,
    binds: Sequence[Bind] = (),
    read_only: Iterable[Path] = (),
) -> Blueprint:
    settings, repo, workdir, home = config.sandbox, Path(record.repo), Path(record.worktree), paths.home()
    from_files = read_env_files(settings.env.files)
    secret_files = {name: Path(path).resolve() for name, path in settings.files.secrets.items()}
    secrets = [*secrets_in(os.environ), *secrets_in(from_files), *_secret_values(from_files, secret_files)]
    # What agentdeck reads on the host must not be the agent's to change.
    boundaries = boundaries_for(
        settings.files, (*read_only, *map(Path, settings.env.files), *secret_files.values())
    )
    if repo != workdir and (keys := repo / ".git/git-crypt").is_dir():
        boundaries = replace(boundaries, credentials={**boundaries.credentials, str(keys): "decryption keys"})
    # Programs get the file's own bytes, also under a locale that is not UTF-8.
    given = {name: os.fsdecode(value.encode()) for name, value in from_files.items()}
    given |= {"PWD": str(workdir), "AGENTDECK_AGENT": record.name}

    def spec(variables: dict[str, str], **rest: object) -> SandboxSpec:
        return SandboxSpec(
            name=record.name,
            directory=directory.sandbox,
            workdir=workdir,
            repo=repo,
            program=record.command[0],
            environment=variables,
            config=settings,
            boundaries=boundaries,
            container=record.container,
            **rest,  # type: ignore[arg-type]
        )

    if record.sandbox is Backend.NONE:
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("TMUX", "GIT_DIR"))
        }
        return Blueprint(
            spec(inherited | given | {name: str(path) for name, path in secret_files.items()}),
            Redactor(secrets),
        )

    state = state_for(profile, repo, workdir)
    git = global_git_settings(repo)
    network_variables, network_binds = sandbox_additions(directory)
    secret_binds = {name: Bind(path, _INSIDE / "secrets" / name) for name, path in secret_files.items()}
    variables = {
        **environment.harmless_variables(os.environ, same_system=not record.container),
        **profile.env,
        **environment.matching(os.environ, (*profile.pass_, *state.passed, *settings.env.pass_)),
        **given,
        **{name: str(bind.target) for name, bind in secret_binds.items()},
        **network_variables,
        "HOME": str(home),
    }
    on_purpose = {*environment.matching(os.environ, settings.env.pass_), *from_files, *secret_binds}
    shielding = replace_keys(profile, variables, state.files, on_purpose=on_purpose)
    pasted = directory.sandbox / "pasted"
    make_private_dir(pasted)
    named = [
        Path(variables[name]) for name in environment.PATH_VARIABLES if os.path.isabs(variables.get(name, ""))
    ]
    grants = configured_grants(settings, boundaries, workdir)
    return Blueprint(
        spec(
            variables,
            granted=tuple(
                grant for grant in grants if grant.allowed and grant.kind is not AccessKind.NETWORK
            ),
            needs=(*named, *git.needs, *state.needs),
            binds=(*binds, *network_binds, *secret_binds.values(), Bind(pasted, _INSIDE / "pasted")),
            agent_state=state.private,
            seeds={**({} if settings.home == "bare" else {home / ".gitconfig": git.content}), **state.files},
            borrowed=state.directories,
        ),
        Redactor([*secrets, *state.secrets]),
        shielding,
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
