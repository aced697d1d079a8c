"""Measures agentdeck and its peers in the same run, and prints the tables of docs/benchmarks.md."""

import argparse
import sys

from benchmarks.agents import agents, runner
from benchmarks.crowd import crowd, fetch
from benchmarks.dependencies import dependencies
from benchmarks.figures import HEADING
from benchmarks.grants import grants
from benchmarks.history import history
from benchmarks.machines import machines
from benchmarks.projects import projects
from benchmarks.prompts import prompts
from benchmarks.proxy import proxy
from benchmarks.repository import repository
from benchmarks.rig import fresh_world
from benchmarks.sandbox import sandbox
from benchmarks.startup import backends, directory, startup
from benchmarks.terminal import hidden, terminal
from benchmarks.trace import trace

_QUICK = (terminal, startup, sandbox, proxy, grants, crowd, fetch, runner)
_OTHERS = (
    hidden,
    prompts,
    directory,
    backends,
    agents,
    repository,
    dependencies,
    projects,
    history,
    trace,
    machines,
)
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in _QUICK + _OTHERS}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all: {', '.join(BENCHMARKS)}")
    quick = [benchmark.__name__ for benchmark in _QUICK]
    parser.add_argument("--quick", action="store_true", help=f"the main ones: {', '.join(quick)}")
    options = parser.parse_args()
    names = quick + options.names if options.quick else options.names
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
