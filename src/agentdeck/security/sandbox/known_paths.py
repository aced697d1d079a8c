"""What agentdeck knows about the places on a user's machine."""

import os
import stat
import sys
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import msgspec

import agentdeck
from agentdeck.api.requests import AccessKind, Grant, Scope
from agentdeck.security.policy.boundaries import Boundaries, within, within_any
from agentdeck.security.policy.rules import Rules
from agentdeck.security.sandbox import own_configuration
from agentdeck.security.sandbox.scanning import walk
from agentdeck.system import paths, wsl
from agentdeck.system.wsl import Windows, find_windows

# bubblewrap builds these itself.
SYSTEM = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
KERNEL = ("/proc", "/sys", "/dev")

TEMPORARY = ("/tmp", "/var/tmp")

# Shown read-only, where they exist.
SYSTEM_DATA = (
    "/sys/devices/system",
    "/sys/kernel/mm/transparent_hugepage",
    "/var/lib/dpkg",
    "/var/lib/apt/lists",
    "/var/lib/rpm",
    "/var/lib/alternatives",
    "/var/lib/ca-certificates",
    "/var/cache/fontconfig",
    "/var/cache/man",
    "/nix/store",
    "/nix/var/nix/profiles",
    "/gnu/store",
    "/snap",
    "/home/linuxbrew/.linuxbrew",
)
# The user's files, in system directories that are otherwise absent.
USER_DATA = ("/var/www", "/var/log", "/var/mnt", "/run/media")


class HomeRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    split: tuple[str, ...]
    split_absent: tuple[str, ...]
    toolchains: tuple[str, ...]
    portable: tuple[str, ...]
    caches: tuple[str, ...]
    copied: tuple[str, ...]
    scrubbed: tuple[str, ...]
    covered: tuple[str, ...]
    absent: tuple[str, ...]
    start_up: tuple[str, ...]
    moved_by: dict[str, str]
    credentials: dict[str, str]


@cache
def home_rules() -> HomeRules:
    return msgspec.convert(tomllib.loads(Path(__file__).with_name("home.toml").read_text()), HomeRules)


class _RealPaths(dict[str, str]):
    """`os.path.realpath` for many paths at one moment: a directory that they share is looked at once."""

    def __missing__(self, path: str) -> str:
        parent, _, name = path.rpartition("/")
        real = f"{self[parent].rstrip('/')}/{name}" if parent and name not in ("", ".", "..") else None
        self[path] = real if real and not os.path.islink(real) else os.path.realpath(path)
        return self[path]


def spellings(places: Iterable[str | Path]) -> tuple[str, ...]:
    """Each path as written, and where its symlinks lead."""
    resolve = _RealPaths()
    return tuple(dict.fromkeys(form for place in map(str, places) for form in (place, resolve[place])))


def configured_grants(rules: Rules, boundaries: Boundaries, workdir: Path) -> tuple[Grant, ...]:
    """The rules as grants, with their symlinks resolved."""

    def resolved(places: Iterable[str]) -> Iterable[str]:
        """An agent may have put a symlink in a granted path's place, to have its destination granted."""
        for path in places:
            real = os.path.realpath(path)
            swappable = any(within(path, place) and path != place for place in (str(workdir), *rules.write))
            is_credential = within_any(path, boundaries.credentials)
            to_credentials = within_any(real, boundaries.credentials) and not is_credential
            if real == path or not (swappable or to_credentials):
                yield real

    lists: list[tuple[AccessKind, bool, Iterable[str]]] = [
        (AccessKind.NETWORK, True, rules.allowed_hosts),
        (AccessKind.NETWORK, False, rules.denied_hosts),
        (AccessKind.CREDENTIAL, True, rules.allowed_logins),
        (AccessKind.CREDENTIAL, False, rules.denied_logins),
        (AccessKind.READ, True, resolved(rules.read)),
        (AccessKind.READ, False, spellings(rules.deny)),
        (AccessKind.WRITE, True, resolved(rules.write)),
        (AccessKind.WRITE, False, spellings(rules.read_only)),
    ]
    return (
        *(
            Grant(kind, target, allowed, Scope.ALWAYS)
            for kind, allowed, targets in lists
            for target in targets
        ),
        *(
            Grant(AccessKind.READ, target, True, Scope.ALWAYS, listing=True)
            for target in resolved(rules.listed)
        ),
    )


def boundaries_after_edit(at_start: Boundaries, hid: Iterable[str], hides: Iterable[str]) -> Boundaries:
    """For a new list of paths to hide. The configuration's links may lead elsewhere now, too."""
    now, dropped = boundaries_for(hides), spellings(hid)
    kept = (path for path in at_start.hidden if path not in dropped)
    hidden = tuple(dict.fromkeys((*kept, *now.hidden)))
    return msgspec.structs.replace(at_start, hidden=hidden, fixed_links=now.fixed_links)


def configuration_places() -> own_configuration.Places:
    return own_configuration.places_of(_configuration_directories())


def is_hard_link_to_configuration(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    may_be = stat.S_ISREG(status.st_mode) and status.st_nlink > 1
    return may_be and (status.st_dev, status.st_ino) in own_configuration.hard_linked(
        _configuration_directories()
    )


def hard_links_to_configuration(directory: str) -> list[str]:
    """It searches the directory only if there is one somewhere."""
    files = own_configuration.hard_linked(_configuration_directories())
    inodes = {inode for _, inode in files}
    alike = (entry.path for entry in (walk(directory) if files else ()) if entry.inode() in inodes)
    return list(filter(is_hard_link_to_configuration, (directory, *alike)))


def _configuration_directories() -> tuple[Path, ...]:
    return paths.config_dir(), paths.home() / ".config/agentdeck"


def boundaries_for(hidden: Iterable[str] = (), read_only: Iterable[Path] = ()) -> Boundaries:
    home = paths.home()
    own = (paths.state_dir(), paths.config_dir(), paths.data_dir())
    # Other variables may lead to another deck of the same user.
    default_own = [home / base / "agentdeck" for base in (".local/state", ".config", ".local/share")]
    # An editable install imports from its checkout's `src`, and would run any module planted there.
    installation = (Path(agentdeck.__file__).parents[1], sys.prefix, sys.base_prefix)
    windows, rules, resolve = find_windows(), home_rules(), _RealPaths()
    moved = _moved_places()

    def in_home(name: str) -> list[str]:
        return [form for place in _places_of(name, str(home), moved) for form in (place, resolve[place])]

    configuration = configuration_places()
    boundaries = Boundaries(
        hidden=(*KERNEL, *spellings((*own, *default_own, *configuration.real, *_engine_sockets(), *hidden))),
        read_only=spellings((*installation, *read_only)),
        fixed_links=configuration.links,
        credentials={form: holds for name, holds in rules.credentials.items() for form in in_home(name)},
        start_up=tuple(dict.fromkeys(form for name in rules.start_up for form in in_home(name))),
    )
    return with_windows(boundaries, windows) if windows else boundaries


def originals_of(copy: str) -> list[str]:
    """The user's files that a file of the private home may have been made from."""
    home = str(paths.home())
    places = _places_of(os.path.relpath(copy, home), home, _moved_places())
    return [os.path.realpath(place) for place in places if os.path.exists(place)]


def _moved_places() -> dict[str, str]:
    return {
        default: place
        for default, variable in home_rules().moved_by.items()
        if os.path.isabs(place := paths.named_by(variable))
    }


def _places_of(name: str, home: str, moved: Mapping[str, str]) -> list[str]:
    """Where an entry of the home is by default, and where the user's variables have moved it."""
    places = [os.path.join(home, name)]
    for default, place in moved.items():
        if within(f"/{name}", f"/{default}"):
            places.append(str(Path(place + name[len(default) :])))
    return [place for place in places if not within(home, place)]


def with_windows(boundaries: Boundaries, windows: Windows) -> Boundaries:
    """Each profile is one more home."""
    secrets, start_up = (
        home_rules().credentials | wsl.PROFILE_CREDENTIALS,
        (*home_rules().start_up, *wsl.PROFILE_START_UP),
    )
    in_profiles = {f"{home}/{name}": holds for home in windows.profiles for name, holds in secrets.items()}
    return msgspec.structs.replace(
        boundaries,
        hidden=(*boundaries.hidden, *wsl.INTEROP),
        credentials={**boundaries.credentials, **in_profiles},
        start_up=(
            *boundaries.start_up,
            *(f"{home}/{name}" for home in windows.profiles for name in start_up),
        ),
        caseless=windows.drives,
    )


def _engine_sockets() -> list[str]:
    """Whoever reaches one of these can start a container that mounts the whole host."""
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    names = ("docker.sock", "docker", "podman", "containerd", "crio", "buildkit")
    sockets = [f"{base}/{name}" for base in ("/run", runtime) for name in names]
    sockets += [str(paths.home() / name) for name in (".docker/run", ".docker/desktop", ".rd/docker.sock")]
    sockets.append(str(paths.data_dir().with_name("containers")))  # and with Podman's store, any container
    sockets += ["/var/lib/incus/unix.socket", "/var/snap/lxd/common/lxd/unix.socket"]
    for variable in ("DOCKER_HOST", "CONTAINER_HOST"):
        if os.environ.get(variable, "").startswith("unix:///"):
            sockets.append(os.environ[variable].removeprefix("unix://"))
    return sockets
