"""The same kills for agents in Podman containers. No container may outlive its runner."""

from agentdeck.store.agent_dir import list_agents
from tests.faults.scenes import commands, lasting
from tests.faults.scenes.base import Scene
from tests.support.waiting import eventually


class InContainer(Scene):
    image = "basic"

    def settle(self, arguments):
        super().settle(arguments)
        running, store = [agent for agent in list_agents()[0] if agent.status.runner_pid], self.world.store
        eventually(lambda: len(store.containers()) == len(running), store.containers)


class PodmanNew(InContainer, commands.New):
    pass


class PodmanResume(InContainer, commands.Resume):
    pass


class PodmanRemove(InContainer, commands.Remove):
    pass


class PodmanRunner(InContainer, lasting.Runner):
    pass
