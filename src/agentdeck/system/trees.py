import os
import shutil
import subprocess
from pathlib import Path

from agentdeck.system.programs import find_program


def remove_tree(path: Path) -> None:
    """Also one with closed directories in it, such as an overlay's work area or Go's module cache."""
    if os.path.lexists(path):
        try:
            shutil.rmtree(path)
        except PermissionError:
            subprocess.run([find_program("chmod"), "-R", "u+rwX", "--", path], capture_output=True, cwd="/")
            try:
                shutil.rmtree(path)
            except PermissionError:  # a container's changes, under an id that only its namespace has
                if not shutil.which("podman"):
                    raise
                removal = [find_program("podman"), "--remote=false", "unshare", "rm", "-rf", "--", str(path)]
                subprocess.run(removal, capture_output=True, cwd="/")
                if os.path.lexists(path):
                    raise
