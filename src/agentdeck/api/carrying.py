"""What crosses between two machines when one runs an agent on the other's repository."""

from msgspec import Struct

from agentdeck.api.card import Entry
from agentdeck.api.relative import Where

TICKET = r"[0-9a-f]{16}"


class Place(Struct, frozen=True):
    """The copy of a repository that another machine keeps for its agents."""

    machine: Where
    project: str  # tells it from other repositories of that name
    repo_name: str
    ticket: str  # of the agent that it is wanted for
    submodule: tuple[str, ...] = ()  # for the copy of one: its name, after those of the ones that it lies in


class CarriedFile(Struct, frozen=True):
    content: bytes
    is_program: bool = False


class AgentSettings(Struct, frozen=True, kw_only=True):
    """The user's settings for one agent CLI. Names are relative to the home."""

    profile: str
    home: str  # these two are the sender's paths, which the files may mention
    repo: str
    entries: tuple[str, ...]  # the files and directories that the profile copies
    files: dict[str, CarriedFile]
    project_files: dict[str, CarriedFile]  # its own that git does not have, from the top of the checkout
    variables: dict[str, str]


class Kit(Struct, frozen=True, kw_only=True):
    """What the copy gets beside commits. It holds no secret, unless the user has had keys sent."""

    object_format: str = "sha1"
    git_settings: tuple[tuple[str, str], ...] = ()
    excludes: bytes = b""
    attributes: bytes = b""
    settings: str = ""  # in the form of `config.toml`
    trusted: str | None = None  # the digest of the project's settings file, if the user trusts it
    agent: AgentSettings | None = None


class Answers(Struct, frozen=True):
    """The user's lasting answers for a project, which a pod cannot keep for the next one."""

    settings: str  # in the form of `config.toml`
    card: tuple[Entry, ...]


class Carried(Struct, frozen=True, kw_only=True):
    """How a new agent begins in such a copy. The machine that asks for it has decided all of this."""

    ticket: str
    branch: str
    start: str  # a commit
    subdirectory: str = ""


class WorkThere(Struct, frozen=True, kw_only=True):
    """What a machine says of an agent's work. It counts once the objects have been imported."""

    path: str = "."  # of the submodule that this is about
    refs: dict[str, str]  # the agent's branch, those that it has made, and `HEAD`
    tree: str  # its files, committed or not
    left_out: tuple[str, ...] = ()
    unfiltered: bool = False
    mid_operation: bool = False
    problem: str | None = None
