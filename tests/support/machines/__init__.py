"""System files, one machine a file, written from what these systems are documented to show.

`--- PATH` starts a file, and a path that ends in `/` is a directory.
"""

import re
from pathlib import Path


def lay_out(name, root, changes=()):
    """`changes` replaces files, or removes them by None."""
    parts = re.split(r"^--- (.*)\n", Path(__file__).with_name(f"{name}.txt").read_text(), flags=re.MULTILINE)
    for place, text in (dict(zip(parts[1::2], parts[2::2], strict=True)) | dict(changes)).items():
        path = root / place.lstrip("/")
        if text is not None:
            (path if place.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
            if not place.endswith("/"):
                path.write_text(text)
    return root
