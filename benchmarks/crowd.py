"""The processor time that runners spend on git, with many agents and with many refs."""

import time
from collections.abc import Callable, Iterator

from agentdeck.api.agent import Agent
from agentdeck.machine.local import LocalMachine
from agentdeck.store.agent_dir import list_agents
from benchmarks.figures import Figure
from benchmarks.rig import cpu_clock, until
from tests.support.world import World, git

FEW, MANY = 10, 50
REFS = 20_000
COMMIT_AT_EACH_LINE = "while read file; do echo $file >$file; git add $file; git commit -qm $file; done"
_QUIET_SECONDS, _QUIET_SHARE = 3, 0.02


def _cost(clock: Callable[[], float], action: Callable[[], object], done: Callable[[], bool]) -> float:
    """What the runners and their git commands spend, until they are at rest again."""

    def at_rest() -> float:
        earlier, now = -1.0, clock()
        while now - earlier > _QUIET_SHARE * _QUIET_SECONDS:
            time.sleep(_QUIET_SECONDS)
            earlier, now = now, clock()
        return now

    before = at_rest()
    action()
    until(done, every=0.5)
    return at_rest() - before


def _each_commits(world: World, clock: Callable[[], float], count: int, turn: str) -> float:
    for number in range(len(list_agents()[0]), count):
        world.new(f"a{number}", COMMIT_AT_EACH_LINE)
    before = {agent.key: _ahead(agent) for agent in list_agents()[0]}

    def commit() -> None:
        for agent in list_agents()[0]:
            LocalMachine().send_text(agent, f"{agent.record.name}-{turn}", enter=True, keys=False)

    return _cost(clock, commit, lambda: all(_ahead(each) > before[each.key] for each in list_agents()[0]))


def _ahead(agent: Agent) -> int:
    return agent.status.work.ahead if agent.status.work else 0


def crowd(world: World) -> Iterator[Figure]:
    """Many agents, in processor time"""
    with cpu_clock() as clock:
        few, many = _each_commits(world, clock, FEW, "first"), _each_commits(world, clock, MANY, "second")
    yield Figure(f"{MANY} agents each commit once", many, target=10, unit="s")
    yield Figure("... for each agent", many / MANY, f"with {FEW} agents", few / FEW, 1.2)


def _remote_branches() -> Iterator[str]:
    for number in range(REFS):
        yield f"commit refs/heads/b{number}\ncommitter T <t@example.test> {1_500_000_000 + number} +0000\n"
        yield f"data 0\nfrom main^0\nM 644 inline file\ndata <<END\n{number}\nEND\n"


def fetch(world: World) -> Iterator[Figure]:
    """A large fetch, in processor time"""
    remote = world.home / "remote.git"
    git(world.home, "clone", "-q", "--bare", world.repo, remote)
    world.write("branches", "".join(_remote_branches()))
    world.outside("git fast-import --quiet <~/branches && git pack-refs --all", cwd=remote)
    git(world.repo, "remote", "add", "origin", remote)
    with cpu_clock() as clock:
        world.idle("a")
        cost = _cost(
            clock,
            lambda: git(world.repo, "fetch", "-q", "origin"),
            lambda: int(world.inside("a", "git branch -r | wc -l").output) >= REFS,
        )
    yield Figure(f"A fetch of {REFS:,} refs, for each agent", cost, target=1, unit="s")
