"""Runs one target under atheris: `python -m fuzz TARGET SECONDS DIRECTORY`. `fuzz/run` calls this."""

import sys
from pathlib import Path

import atheris

from tests.fuzz import targets

_LONGEST_INPUT = 512  # each is also fed byte by byte


def main(name: str, seconds: str, directory: str) -> None:
    with atheris.instrument_imports(include=["agentdeck", "fuzz", "h11"]):
        target = targets.load(name)
    corpus, words = Path(directory, name), Path(directory, f"{name}.words")
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    words.write_text(
        "".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in target.WORDS)
    )
    options = {
        "max_total_time": seconds,
        "max_len": _LONGEST_INPUT,
        "timeout": 10,
        "dict": words,
        "artifact_prefix": f"{corpus}-",
        "verbosity": 0,
        "print_final_stats": 1,
    }
    atheris.Setup([name, *(f"-{key}={value}" for key, value in options.items()), str(corpus)], target.check)
    atheris.Fuzz()


main(*sys.argv[1:])
