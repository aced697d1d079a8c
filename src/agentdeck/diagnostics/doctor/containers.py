"""What rootless containers need, and what undoes their point."""

from collections.abc import Iterator

from agentdeck.api.agent import Backend
from agentdeck.diagnostics.doctor.host import Finding, Host, Level, sysctl_fix

_IDS_FOR_AN_IMAGE = 65536


def podman(host: Host) -> Iterator[Finding]:
    level = _level(host)
    if not (program := host.programs.get("podman")):
        if level is Level.PROBLEM:
            fix = "Debian, Ubuntu: sudo apt install podman uidmap"
            yield Finding("podman", level, "podman is not installed.", fix)
    elif not host.uid:
        detail = "As root, Podman is rootful, and --sandbox podman is refused."
        yield Finding("podman", level, detail, "Run agentdeck as an ordinary user.")
    elif "newuidmap" not in host.programs:
        yield Finding(
            "podman", level, "newuidmap is not installed.", "Debian, Ubuntu: sudo apt install uidmap"
        )
    else:
        yield Finding("podman", Level.OK, f"{program.version}, at {program.path}")


def subordinate_ids(host: Host) -> Iterator[Finding]:
    if not host.uid:
        return
    ranges = {file: _ranges(host.read(file)) for file in ("/etc/subuid", "/etc/subgid")}
    mine = (host.user, str(host.uid))
    lacking = [
        file
        for file, rows in ranges.items()
        if sum(count for owner, _, count in rows if owner in mine) < _IDS_FOR_AN_IMAGE
    ]
    if not lacking:
        yield Finding("subordinate ids", Level.OK, "enough for a container")
        return
    first = max([100_000, *(start + count for rows in ranges.values() for _, start, count in rows)])
    free = f"{first}-{first + _IDS_FOR_AN_IMAGE - 1}"
    yield Finding(
        "subordinate ids",
        _level(host),
        f"You have too few in {' and '.join(lacking)}. Only --sandbox podman needs them.",
        f"sudo usermod --add-subuids {free} --add-subgids {free} {host.user} && podman system migrate",
    )


def low_ports(host: Host) -> Iterator[Finding]:
    """Forwarded ports are high ones, so this matters only to those who ask for the same number."""
    start = host.sysctl("net.ipv4.ip_unprivileged_port_start")
    first = 0 if not host.uid else int(start) if start.isdigit() else 1024
    if low := sorted(port for port in host.same_ports if port < first):
        detail = f"same_port names {', '.join(map(str, low))}, but ports below {first} are root's."
        yield Finding(
            "low ports", Level.WARNING, detail, sysctl_fix(f"net.ipv4.ip_unprivileged_port_start={low[0]}")
        )
    elif first:
        detail = f"those below {first} are root's (net.ipv4.ip_unprivileged_port_start); none is asked for"
        yield Finding("low ports", Level.OK, detail)
    else:
        yield Finding("low ports", Level.OK, "open to you")


def docker_group(host: Host) -> Iterator[Finding]:
    rows = [line.split(":") for line in host.read("/etc/group").splitlines()]
    groups = [row for row in rows if len(row) == 4 and row[0] == "docker"]
    if any(gid in map(str, host.groups) or host.user in members.split(",") for *_, gid, members in groups):
        yield Finding(
            "docker group",
            Level.WARNING,
            "You are in it, so whatever you run outside a sandbox can become root.",
            f"sudo gpasswd --delete {host.user} docker, log in again, and use a rootless engine.",
        )
    else:
        yield Finding("docker group", Level.OK, "you are not in it")


def _level(host: Host) -> Level:
    return Level.PROBLEM if host.backend is Backend.PODMAN else Level.WARNING


def _ranges(text: str) -> list[tuple[str, int, int]]:
    rows = [line.strip().split(":") for line in text.splitlines()]
    return [
        (row[0], int(row[1]), int(row[2]))
        for row in rows
        if len(row) == 3 and all(map(str.isdecimal, row[1:]))
    ]
