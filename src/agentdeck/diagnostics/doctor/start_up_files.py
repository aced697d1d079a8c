"""Lines of the user's shell start-up files that matter to an agent. Their text is never shown."""

import re
from collections.abc import Iterator

from agentdeck.diagnostics.doctor.host import Finding, Host, Level
from agentdeck.security.credentials.recognition import is_secret
from agentdeck.security.credentials.secrets import is_secret_name

_CHECK = "start-up files"
_BASH = (".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_aliases")
_ZSH = (".zshenv", ".zprofile", ".zshrc", ".zlogin")
_MAX_LINE = 4096

_ASSIGNMENT = re.compile(r"""(?:^|[\s;&|(])([A-Za-z_]\w*)=("[^"]*"?|'[^']*'?|\S*)""")
_FISH_ASSIGNMENT = re.compile(r"""\bset +(?:-\S+ +)*([A-Za-z_]\w*) +("[^"]*"?|'[^']*'?|\S*)""")
_NETWORK_COMMAND = re.compile(
    r"(?:^|[;&|(`{]|\b(?:then|do|else|if|command|exec|timeout \S+)\s)\s*(?:/[\w/]*/)?"
    r"(curl|wget|nc|ncat|socat|ssh|scp|rsync|ping|dig|npx|git (?:fetch|pull|clone|ls-remote))\s"
    r"|(/dev/(?:tcp|udp))/"
)
_SECRET_FIX = "Keep it in a file of its own, named in [sandbox.env] files if agents need it."
_NETWORK_FIX = 'Skip it in sandboxes, where it would be held: [ -n "$AGENTDECK_AGENT" ] || ...'


def start_up_files(host: Host) -> Iterator[Finding]:
    findings = [
        Finding(_CHECK, Level.WARNING, f"{file}:{number} {what}.", fix)
        for file in _files(host)
        for number, line in enumerate(host.read(file).split("\n"), start=1)
        for what, fix in _remarks(line[:_MAX_LINE].strip())
    ]
    yield from findings or [Finding(_CHECK, Level.OK, "no secret and no use of the network seen")]


def _files(host: Host) -> list[str]:
    home, fish = host.home, f"{host.home}/.config/fish"
    files = [f"{home}/{name}" for name in (*_BASH, *_ZSH)]
    files += [f"{host.variables.get('ZDOTDIR', home)}/{name}" for name in _ZSH]
    files += [f"{fish}/config.fish", host.variables.get("BASH_ENV", "")]
    for directory in (f"{home}/.bashrc.d", f"{fish}/conf.d"):
        files += [f"{directory}/{file.name}" for file in sorted(host.path(directory).glob("*"))]
    return list(dict.fromkeys(files))


def _remarks(line: str) -> Iterator[tuple[str, str]]:
    if line.startswith(("#", "alias ")):
        return
    for name, quoted in (*_ASSIGNMENT.findall(line), *_FISH_ASSIGNMENT.findall(line)):
        value = quoted.strip("\"'")
        is_computed = value.startswith(("$", "`"))
        is_fetched = is_secret_name(name) and value.startswith(("$(", "`"))  # and inherited all the same
        if is_fetched or (not is_computed and is_secret(name, value)):
            yield f"exports the secret {name}", _SECRET_FIX
    if "AGENTDECK_AGENT" not in line and (command := _NETWORK_COMMAND.search(line)):
        yield f"uses the network ({command[1] or command[2]})", _NETWORK_FIX
