"""Host names, addresses and the patterns that match them. Each destination has one spelling."""

import re
from enum import StrEnum
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_network

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable, shorten

SSH_AGENT = "ssh-agent:0"  # the user's ssh-agent; no connection can have port 0
OWN_ADDRESS = "127.0.1.1"  # of a sandbox's host name

# Connecting to an unspecified address reaches loopback too.
_LOCALHOST = frozenset({"localhost", "127.0.0.1", "::1", "0.0.0.0", "::"})
_LONGEST_NAME = 253
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"0x[0-9a-f]*|[0-9]+")
_ENGINE_SOCKET = re.compile(r"/(docker|podman|containerd|crio|buildkitd?)([._-][^/]*)?\.sock[^/]*$")
_NAT64_PREFIX = 0x64_FF9B << 64
# Cloud platforms serve credentials or control channels here, though the addresses look public.
_PLATFORM_NETWORKS = ("168.63.129.16/32", "192.0.0.0/24")
# Cloud libraries try these unbidden, to learn whether they run on a cloud machine.
_METADATA_SERVICES = frozenset(
    {"169.254.169.254", "fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "metadata.google.internal"}
)


class AddressClass(StrEnum):
    PUBLIC = "public"
    LOOPBACK = "loopback"
    LINK_LOCAL = "link-local"
    PRIVATE = "private"


def normalise_target(text: str) -> str:
    """The one spelling of a `HOST[:PORT]` pattern, where HOST may be `*` or start with `*.`."""
    try:
        stripped = text.strip()
        if stripped.lower() in ("ssh-agent", SSH_AGENT):
            return SSH_AGENT
        if "/" in stripped:
            raise ValueError("it has a scheme, a path or a prefix length")
        host, port = split_target(stripped)
        if host.startswith("*."):
            suffix = normalise_host(host[2:])
            if address_class(suffix):
                raise ValueError("a wildcard stands for part of a name, not of an address")
            host = f"*.{suffix}"
        elif host != "*":
            host = normalise_host(host)
        if (host, port) == ("ssh-agent", None):  # stored and read again, it would lend the user's keys
            raise ValueError("it only looks like ssh-agent")
        return join_target(host, port)
    except ValueError as error:
        raise UserError(
            f'"{printable(shorten(text, 80))}" is not a host: {error}. '
            "Write HOST or HOST:PORT, such as example.test, *.example.test or localhost:5432."
        ) from None


def split_target(text: str) -> tuple[str, int | None]:
    """The host, without brackets, and the port if there is one. Raises ValueError."""
    if bracketed := re.fullmatch(r"\[([^\]]*:[^\]]*)\](?::(.*))?", text):
        host, port = bracketed.groups()
    elif text.count(":") > 1:
        raise ValueError("an IPv6 address needs brackets, as in [::1]:80")
    else:
        host, colon, rest = text.partition(":")
        port = rest if colon else None
    if port is None:
        return host, None
    if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise ValueError("the port must be a number from 1 to 65535")
    return host, int(port)


def join_target(host: str, port: int | None) -> str:
    name = f"[{host}]" if ":" in host else host
    return name if port is None else f"{name}:{port}"


def normalise_host(host: str) -> str:
    """A lower-case ASCII name with no trailing dot, or an address as usually written. Raises ValueError."""
    if len(host) > 4 * _LONGEST_NAME:
        raise ValueError("the name is too long")
    if ":" in host:
        return _normalise_ipv6(host)
    name = (host.lower() if host.isascii() else _to_ascii(host)).removesuffix(".")
    labels = name.split(".")
    if "*" in name:
        raise ValueError("a wildcard must be the whole first label")
    if len(name) > _LONGEST_NAME:
        raise ValueError("the name is too long")
    if not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("each part of a name must be 1 to 63 letters, digits or hyphens")
    return _normalise_ipv4(labels) if _NUMBER.fullmatch(labels[-1]) else name


def _to_ascii(host: str) -> str:
    import idna  # slow to import, and most names are ASCII

    labels = idna.uts46_remap(host, std3_rules=False).split(".")  # IDNAError is a ValueError
    return ".".join(label if label.isascii() else idna.alabel(label).decode() for label in labels)


def _normalise_ipv6(host: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F:.]+", host):  # no zone: it names one of the host's interfaces
        raise ValueError("it is not an IPv6 address")
    address = IPv6Address(host)
    return str(address.ipv4_mapped or address)


def _normalise_ipv4(labels: list[str]) -> str:
    """Resolvers read `127.1`, `0x7f.0.0.1`, `0177.0.0.1` and `2130706433` as one address."""
    if len(labels) <= 4 and all(map(_NUMBER.fullmatch, labels)):
        try:
            *leading, last = (
                int(label, 16 if label.startswith("0x") else 8 if label.startswith("0") else 10)
                for label in labels
            )
            return str(IPv4Address(bytes(leading) + last.to_bytes(4 - len(leading))))
        except (ValueError, OverflowError):
            pass
    raise ValueError("it ends in a number but is not an IPv4 address")


@lru_cache(maxsize=256)
def address_class(host: str) -> AddressClass | None:
    """Where a normalised address leads; None for a name."""
    address: IPv4Address | IPv6Address
    if ":" in host:
        address = IPv6Address(host)
        if int(address) >> 32 == _NAT64_PREFIX:
            address = IPv4Address(int(address) & 0xFFFF_FFFF)
        else:
            address = address.ipv4_mapped or address.sixtofour or address
    elif host.rpartition(".")[2].isdigit():
        address = IPv4Address(host)
    else:
        return None
    if address.is_loopback or address.is_unspecified:
        return AddressClass.LOOPBACK
    if address.is_link_local:
        return AddressClass.LINK_LOCAL
    special = (
        address.is_multicast
        or address.is_reserved
        or (isinstance(address, IPv6Address) and address.is_site_local)
        or any(address in ip_network(network) for network in _PLATFORM_NETWORKS)
    )
    return AddressClass.PUBLIC if address.is_global and not special else AddressClass.PRIVATE


def is_localhost(host: str) -> bool:
    return host in _LOCALHOST


def is_metadata_service(host: str) -> bool:
    return host in _METADATA_SERVICES


def is_engine_socket(path: str) -> bool:
    """By its name, for one outside the usual places. Whoever reaches it can mount the whole host."""
    return bool(_ENGINE_SOCKET.search(path))


def is_other_loopback(host: str) -> bool:
    """Whether it is an address of 127/8 that is not localhost's."""
    return host.startswith("127.") and bool(address_class(host)) and not is_localhost(host)


def is_local(host: str) -> bool:
    """Whether it is known, with no lookup, to be this machine or a network that is not public."""
    return is_localhost(host) or address_class(host) not in (None, AddressClass.PUBLIC)


def host_matches(pattern: str, target: str, *, denying: bool = False) -> bool:
    """Whether a normalised pattern covers a normalised `host:port`. No port means every port.

    A bare `*` denies every host, but allows only those that are not local.
    """
    if SSH_AGENT in (pattern, target):
        return pattern == target
    wanted, wanted_port = split_target(pattern)
    host, port = split_target(target)
    if wanted_port not in (None, port):
        return False
    if wanted == "*":
        return denying or not is_local(host)
    if wanted.startswith("*."):
        return host.endswith(wanted[1:])
    return wanted == host or (is_localhost(wanted) and is_localhost(host))


def localhost_port(pattern: str) -> int | None:
    """The port, if the normalised pattern names exactly one port of the host's loopback."""
    if pattern == SSH_AGENT:
        return None
    host, port = split_target(pattern)
    return port if is_localhost(host) else None
