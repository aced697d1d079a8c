"""Git in the snapshot store, for filters that its bare sandbox cannot run."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agentdeck.api.mounts import Bind
from agentdeck.git.command import Git, users_environment
from agentdeck.git.hooks.filters import Filter
from agentdeck.git.hooks.sandboxed import Job, scratch_directory
from agentdeck.git.layout import Record
from agentdeck.git.settings import as_options

if TYPE_CHECKING:
    from agentdeck.git.snapshots.store import SnapshotStore


class WithTools(Git):
    """These filters get the user's tools, or git-crypt gets its key. No other filter runs beside that key."""

    def __init__(self, store: "SnapshotStore", filters: Sequence[Filter], *, writable: bool = False) -> None:
        super().__init__(store.git_dir)
        self._store = store
        self._filters = filters
        self._writable = writable

    def __call__(self, *arguments: str, **options: Any) -> str:
        with scratch_directory() as self._scratch:
            return super().__call__(*arguments, **options)

    def prepare(
        self, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> tuple[list[str], dict[str, str]]:
        checkout = self._store.checkout
        others = [each for each in self._store.filters if each not in self._filters and not self._writable]
        off = [entry for each in others for entry in each.with_values(process="", required="false")]
        arguments = ["-C", checkout.record.path, *as_options(off), *arguments]
        top = Bind(checkout.top, checkout.top, self._writable)
        command, binds, variables = self._store.invocation(arguments, environment, top)
        pointers = [
            checkout.top / each.path / ".git" for each in Record.read(checkout.state.parent).checkouts
        ]
        binds += [Bind(path, path) for path in pointers if path.resolve() == path and path.is_file()]
        if all(each.is_git_crypt for each in self._filters) and (self.git_dir / "git-crypt").is_dir():
            binds.append(Bind((self.git_dir / "git-crypt").resolve(), checkout.common_dir / "git-crypt"))
        job = Job(command, variables, checkout.top, checkout.top, binds, checkout.state.parent)
        return job.command_line(self._scratch), users_environment()
