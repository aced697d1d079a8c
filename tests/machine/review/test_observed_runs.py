"""An observed pass is green only if it is the whole truth about the files as they are now."""

import json

import pytest

from tests.support.git_lab import outside
from tests.support.waiting import eventually

# Waits for a file `go` if it is told to, and makes a cache and a temporary file as test runners do.
SCRIPT = """[ -z "$1" ] || { touch ~/.waiting; until [ -e ~/.go ]; do sleep .05; done; }
mkdir -p .cache; [ -z "$1" ] || { touch scratch; sleep .6; rm scratch; }; touch ".cache/$$" "$$.log"
[ ! -e broken ]"""


@pytest.fixture
def project(world):
    outside(
        world.repo,
        f"""save api/broken; save web/kept; save test.sh '{SCRIPT}'
        save .gitignore "$(printf '.cache/\\n*.log')" """,
    )


def runs(world):
    found = json.loads(world.ok("evidence", "fix", "--json"))["runs"]
    return [(run["command"], run["directory"], run["exit_code"], run["changed_since"]) for run in found]


def start_watched(world):
    """Returns once the runner watches the worktree's directories."""
    world.idle("fix")
    (record,) = (agent / "removals.json" for agent in world.home.glob(".local/state/agentdeck/agents/*.fix"))
    eventually(lambda: outside(world.worktree("fix"), "touch x.log; rm x.log") or record.exists(), "a record")


def test_failures_are_not_hidden(world, project, work):
    work(
        r"""printf 'test:\n\tfalse\n' >Makefile
        cp test.sh api; echo 'cd api; sh test.sh again; true' >build.sh
        touch ~/.go; set +e
        (cd api; sh ../test.sh); (cd web; sh ../test.sh)
        make -j 4 test; make -n test; MAKEFLAGS=n make -j 4 test; sh build.sh
        for n in $(seq 12); do sh test.sh "" $n; done"""
    )
    found = [run[:3] for run in runs(world)]
    assert found[12:] == [("test.sh again", "api", 1), ("make -j 4 test", ".", 2), ("../test.sh", "api", 1)]
    assert "../test.sh (in api) exited 1" in world.ok("evidence", "fix")


def test_passes_that_prove_nothing_are_left_out(world, project, work):
    work(
        r"""printf 'test:\n\t/bin/true\n' >Makefile; mkdir lint; cp test.sh /tmp
        make test; make -n test; make lint; (cd /tmp; sh test.sh)"""
    )
    assert runs(world) == [("make test", ".", 0, 0)]


@pytest.mark.parametrize(
    ("during", "after", "changed"),
    [
        ("", "touch web/a.log; rm web/a.log; mkdir web/.cache", 0),
        ("rm helper", "", 1),
        *(
            pytest.param(*case, marks=pytest.mark.full)
            for case in [
                ("echo edited >>web/kept", "", 1),
                ("", "rm helper; touch later.log", 1),
                ("", "mv web elsewhere", 2),
                ("", "echo new >saved; mv saved helper; rm helper", 2),
            ]
        ),
    ],
)
def test_a_run_is_tied_to_the_files_that_it_began_with(world, project, during, after, changed):
    start_watched(world)
    worktree = world.worktree("fix")
    running = world.start_in("fix", "touch helper; sh test.sh wait")
    world.inside("fix", f"until [ -e ~/.waiting ]; do sleep .05; done\n{during}\ntouch ~/.go")
    running.communicate()
    outside(worktree, after)
    eventually(lambda: runs(world)[0][2] == 0 and runs(world)[0][3] <= changed, lambda: runs(world))
    assert min(runs(world)[0][3], 1) == min(changed, 1)


def test_a_deletion_counts_though_no_runner_saw_it(world, project, work):
    worktree = work("touch web/helper; cd web; sh ../test.sh")
    assert runs(world) == [("../test.sh", "web", 0, 0)]
    outside(worktree, "rm web/helper; touch web/later.log")
    assert runs(world) == [("../test.sh", "web", 0, 1)]


@pytest.mark.full
def test_a_pass_of_the_check_on_the_merged_result_does_not_hide_a_failure_in_the_worktree(world, project):
    world.configure('[worktree]\ncheck = "cd api; sh ../test.sh"')
    world.idle("fix")
    world.inside("fix", "cd api; sh ../test.sh")
    outside(world.repo, "git mv api/broken api/mended; git commit -qm Mend")
    world.ok("evidence", "fix", "--check")
    assert [run[:3] for run in runs(world)] == [("../test.sh", "api", 1)]
