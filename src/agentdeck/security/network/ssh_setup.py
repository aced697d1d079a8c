"""The files that send a sandbox's ssh through the proxy."""

import re
from contextlib import suppress
from pathlib import Path

from agentdeck.security.network.server import PROXY_HOST, PROXY_PORT
from agentdeck.system.files import write_atomically

SYSTEM_CONFIG = Path("/etc/ssh/ssh_config")

# bash opens sockets by itself, so the sandbox needs no nc, socat or Python.
_CONNECT_SCRIPT = rf"""# Joins stdin and stdout to HOST PORT, through agentdeck's proxy.
host=$1
[[ $host != *:* ]] || host="[$host]"
exec 3<>/dev/tcp/{PROXY_HOST}/{PROXY_PORT} || exit
printf 'CONNECT %s:%s HTTP/1.0\r\n\r\n' "$host" "$2" >&3
read -r _ status reason <&3
if [[ $status != 200 ]]; then
  printf '%s\n' "$reason" >&2
  exit 1
fi
read -r _ <&3
cat <&0 >&3 2>/dev/null &
exec cat <&3
"""


def write_ssh_files(directory: Path, seen_at: Path, home: Path) -> Path:
    """Fills `directory`, which the sandbox sees at `seen_at`. Returns the stand-in for SYSTEM_CONFIG."""
    own_known_hosts = re.sub(r'(["\\])', r"\\\1", str(home / ".ssh_known_hosts")).replace("%", "%%")
    # The first value of an option wins. `bash -p` skips BASH_ENV, whose output would garble the stream.
    # ssh is kept away from ~/.ssh, where each default key and host list would raise a prompt.
    config = f"""ProxyCommand bash -p {seen_at}/connect '%h' %p
IdentityFile none
UserKnownHostsFile "{own_known_hosts}"
GlobalKnownHostsFile {seen_at}/known_hosts /etc/ssh/ssh_known_hosts
{_system_options()}
Host *
StrictHostKeyChecking accept-new
"""
    known_hosts = b""
    with suppress(OSError):
        known_hosts = (home / ".ssh/known_hosts").read_bytes()
    files = {"connect": _CONNECT_SCRIPT.encode(), "known_hosts": known_hosts, "ssh_config": config.encode()}
    for name, content in files.items():
        write_atomically(directory / name, content, durable=False)
    return directory / "ssh_config"


def _system_options() -> str:
    """Without `Include`: ssh refuses an included file of root's, who is `nobody` in a user namespace."""
    try:
        return re.sub(r"(?im)^[ \t]*include\b.*", "", SYSTEM_CONFIG.read_text(errors="replace"))
    except OSError:
        return ""
