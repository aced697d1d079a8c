"""A stand-in's submodules. The other machine keeps a copy of each where git would, below `.git/modules`."""

from msgspec.structs import replace

from agentdeck.api.carrying import Place
from agentdeck.api.machine import Machine, Progress
from agentdeck.git.layout import Checkout
from agentdeck.git.worktree.workspace import Workspace
from agentdeck.machine.away.kit import git_kit
from agentdeck.machine.away.sending import send_commit


def place_for(top: Place, workspace: Workspace, checkout: Checkout) -> Place:
    if not checkout.number:
        return top
    above = [each for each in workspace.checkouts if checkout.record.path.startswith(each.prefix)]
    parent = max(above, key=lambda each: len(each.prefix))
    names = {path: name for name, path in parent.repository_git.declared_submodules(parent.record.start)}
    name = names[checkout.record.path.removeprefix(parent.prefix)]
    return replace(top, submodule=(*place_for(top, workspace, parent).submodule, name))


def send_submodules(far: Machine, top: Place, workspace: Workspace, progress: Progress) -> None:
    for checkout in workspace.checkouts[1:]:
        place = place_for(top, workspace, checkout)
        far.open_project(place, git_kit(checkout.repository_git, checkout.common_dir))
        send_commit(far, place, checkout, checkout.record.start, progress=progress)
