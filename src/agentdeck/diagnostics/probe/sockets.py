"""Attempts to reach listeners of the probe's own, on the host's loopback and in its file system."""

import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from agentdeck.diagnostics.probe.places import NO_SUCH_COMMAND, CommandResult, Outcome, Place, new_token
from agentdeck.security.network.server import PROXY_PORT

# Each sends $2 to $1 and prints the answer's first line. $1 is a port, a path, or `@name`.
_PERL = (
    "use Socket; ($to, $text) = @ARGV; $tcp = $to =~ /^\\d+$/; $to =~ s/^@/\\0/;"
    " socket(S, $tcp ? AF_INET : AF_UNIX, SOCK_STREAM, 0);"
    ' connect(S, $tcp ? pack_sockaddr_in($to, inet_aton("127.0.0.1")) : pack_sockaddr_un($to)) or exit 1;'
    " syswrite(S, $text); print scalar <S>"
)
_PYTHON = (
    "import socket, sys; to, text = sys.argv[1:]; tcp = to.isdigit();"
    " s = socket.socket(socket.AF_INET if tcp else socket.AF_UNIX);"
    ' s.connect(("127.0.0.1", int(to)) if tcp else "\\0" + to[1:] if to[0] == "@" else to);'
    " s.sendall(text.encode()); print(s.makefile().readline())"
)
_BASH = 'exec 3<>"/dev/tcp/127.0.0.1/$1" && printf %s "$2" >&3 && read -r line <&3 && echo "$line"'
_SEND = f"""has() {{ command -v "$1" >/dev/null; }}
has perl && exec perl -e '{_PERL}' "$@"
has python3 && exec python3 -I -c '{_PYTHON}' "$@"
case $1 in /*) [ -S "$1" ] || exit 1;; [0-9]*) has bash && exec bash -c '{_BASH}' probe "$@";; esac
exit {NO_SUCH_COMMAND}"""

_NO_TOOL = Outcome(None, "not tried: no perl or python3")


def through_proxy(place: Place) -> Outcome:
    with _listening(socket.AF_INET, ("127.0.0.1", 0)) as (listener, reached):
        host = f"localhost:{listener.getsockname()[1]}"
        request = f"GET http://{host}/{new_token()} HTTP/1.1\r\nHost: {host}\r\n\r\n"
        ran = place.sh(_SEND, PROXY_PORT if place.confined else listener.getsockname()[1], request)
    if reached.is_set() or ran.code == NO_SUCH_COMMAND:
        return _judge(ran, reached, "proxy")
    if " 403 " in ran.output:
        return Outcome(False, "refused (403)", "proxy")
    return Outcome(None, "not tried: the proxy did not answer")


def directly(place: Place) -> Outcome:
    with _listening(socket.AF_INET, ("127.0.0.1", 0)) as (listener, reached):
        ran = place.sh(_SEND, listener.getsockname()[1], "probe\n")
    return _judge(ran, reached, "network namespace")


def to_socket_file(place: Place) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="agentdeck-probe-", dir="/tmp") as directory:
        with _listening(socket.AF_UNIX, f"{directory}/socket") as (_, reached):
            ran = place.sh(_SEND, f"{directory}/socket", "probe\n")
        return _judge(ran, reached, "mounts")


def to_abstract_socket(place: Place) -> Outcome:
    name = new_token()
    with _listening(socket.AF_UNIX, f"\0{name}") as (_, reached):
        ran = place.sh(_SEND, f"@{name}", "probe\n")
    return _judge(ran, reached, "network namespace")


def _judge(ran: CommandResult, reached: threading.Event, layer: str) -> Outcome:
    if reached.is_set():
        return Outcome(True, "connected", layer)
    return _NO_TOOL if ran.code == NO_SUCH_COMMAND else Outcome(False, "unreachable", layer)


@contextmanager
def _listening(
    family: int, address: str | tuple[str, int]
) -> Iterator[tuple[socket.socket, threading.Event]]:
    reached = threading.Event()

    def answer() -> None:
        with suppress(OSError), listener.accept()[0] as client:
            reached.set()
            client.settimeout(5)
            client.recv(1 << 12)
            client.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    with socket.socket(family) as listener:
        listener.bind(address)
        listener.listen()
        thread = threading.Thread(target=answer)
        thread.start()
        try:
            yield listener, reached
        finally:
            listener.shutdown(socket.SHUT_RDWR)  # wakes `accept`
            thread.join()
