"""Makes a copied Python environment use itself, both inside the sandbox and outside.

Its scripts name their interpreter by its full path, and `activate` names the environment. Inside, that path
leads to the copy. Outside it leads to the user's own, which the copy's `pip` would then change.
An editable install names the user's sources in the same way, so a hook in the environment redirects those.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from agentdeck.system.nofollow import read_regular, replace_file
from agentdeck.system.programs import is_environment

_MAX_SCRIPT_BYTES = 1 << 20
_HOOK = "zzz_agentdeck"  # Python reads `.pth` files in the order of their names
# Installers write the second form if the path is long, or has a space.
_STARTS = (
    re.compile(r"""#!/bin/sh\n'''exec' ["']?(/.+?)/(p[\w.]+)["']?((?: -\w+)*) "\$0" "\$@"\n' '''\n"""),
    re.compile(r"#!(/\S+)/(p[\w.]+)((?: -\w+)*)\n"),
)
# One line, so that the script's docstring and its declared encoding stay where Python looks for them.
_BESIDE_ITSELF = (
    """#!/usr/bin/env -S /bin/sh -c 'p=$(command -p realpath "$0")||p=$0;exec "${p%%/*}/%s"%s "$0" "$@"'\n"""
)
_NAMES_ITSELF = re.compile(r"""^ *(export |set -gx |setenv )?VIRTUAL_ENV[= ]["']?/.*\n""", re.MULTILINE)
# In a sandbox the copy's outer path is absent, or leads to the same place as the checkout's.
_IS_OUTSIDE = 'test -d {0} -a ! {0} -ef "$VIRTUAL_ENV"'
_IF_OUTSIDE = {
    "activate": f"if {_IS_OUTSIDE}; then export VIRTUAL_ENV={{0}}; fi\n",
    "activate.fish": f"if env {_IS_OUTSIDE}; set -gx VIRTUAL_ENV {{0}}; end\n",  # its own `test` may lack -ef
    "activate.csh": f"env {_IS_OUTSIDE} && setenv VIRTUAL_ENV {{0}}\n",
}


def environments_in(directory: Path) -> Iterator[Path]:
    """It may be one, or keep several, as tox, nox and pixi do."""
    return filter(is_environment, (directory, *directory.glob("*"), *directory.glob("envs/*")))


def relocate(origin: Path, copy: Path) -> None:
    for environment in environments_in(copy):
        users_bin = os.path.realpath(origin / environment.relative_to(copy) / "bin")
        for script in list(environment.glob("bin/*")):
            with suppress(OSError):  # a link is not followed
                _rewrite(script, users_bin)


def redirect_editables(environment: Path, worktrees: Mapping[str, str]) -> None:
    """`worktrees` are by the paths of their checkouts."""
    hook = Path(__file__).with_name("editable_hook.py.txt").read_text()
    # Python may read a virtualenv's `.pth` files twice, so the hook is run anew each time.
    files = {
        f"{_HOOK}.py": hook.replace("WORKTREES = {}", f"WORKTREES = {dict(worktrees)!a}"),
        f"{_HOOK}.pth": f"import sys, {_HOOK}; del sys.modules[{_HOOK!r}]\n",
    }
    for packages in environment.glob("lib/*/site-packages"):
        for name, text in files.items():
            with suppress(OSError):
                if read_regular(packages / name, _MAX_SCRIPT_BYTES) == text.encode():
                    continue
            with suppress(OSError):
                replace_file(packages / name, text.encode(), 0o644)


def _rewrite(script: Path, users_bin: str) -> None:
    status = script.lstat()
    if status.st_size > _MAX_SCRIPT_BYTES:
        return
    old = new = os.fsdecode(read_regular(script, _MAX_SCRIPT_BYTES))
    if script.name in _IF_OUTSIDE:
        line = _IF_OUTSIDE[script.name].format(shlex.quote(str(script.parents[1])))
        new = old if line in old else _NAMES_ITSELF.sub(lambda match: match[0] + line, old)
    for pattern in _STARTS:
        if (start := pattern.match(old)) and os.path.realpath(start[1]) == users_bin:
            new = _BESIDE_ITSELF % (start[2], start[3]) + old[start.end() :]
    if new != old:
        replace_file(script, os.fsencode(new), status.st_mode & 0o777)
