"""Measures agentdeck and its peers in the same run, and prints the tables of docs/benchmarks.md."""

import argparse
import sys

from benchmarks.agents import agents
from benchmarks.dependencies import dependencies
from benchmarks.figures import HEADING
from benchmarks.grants import grants
from benchmarks.history import history
from benchmarks.prompts import prompts
from benchmarks.proxy import proxy
from benchmarks.repository import repository
from benchmarks.rig import fresh_world
from benchmarks.sandbox import sandbox
from benchmarks.startup import backends, startup
from benchmarks.terminal import terminal
from benchmarks.trace import trace

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        terminal,
        prompts,
        startup,
        backends,
        sandbox,
        grants,
        proxy,
        agents,
        repository,
        dependencies,
        history,
        trace,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(BENCHMARKS)}")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}. Choose from: {', '.join(BENCHMARKS)}")
    missed = []
    for name in names or BENCHMARKS:
        print(f"\n## {BENCHMARKS[name].__doc__}\n\n{HEADING}", flush=True)
        with fresh_world() as world:
            for figure in BENCHMARKS[name](world):
                print(figure.row(), flush=True)
                missed += [figure.work] * figure.missed
    sys.exit(f"\nMissed: {'; '.join(missed)}." if missed else 0)


main()
