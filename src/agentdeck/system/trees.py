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
            shutil.rmtree(path)
