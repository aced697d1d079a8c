"""The shape of an `[agents.NAME]` table, and of the built-in profiles. Paths are relative to the home."""

from typing import Literal

from msgspec import Struct, field

from agentdeck.config.login import ApiKey, Login


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Flag(_Table, frozen=True):
    """Added to the command, unless that has its first word already, or one of `unless`."""

    add: tuple[str, ...]
    unless: tuple[str, ...] = ()


class Setting(_Table, frozen=True):
    """A value in one of the agent's JSON or TOML files. `key` is dotted, and `*` stands for any name."""

    file: str
    key: str


class Conversation(_Table, frozen=True):
    """Where the agent keeps its conversations, as JSON lines, and how one is continued. Keys are dotted."""

    files: str = ""  # a directory, then a pattern that starts with `*`
    id: str = ""  # the key of its id
    directory: str = ""  # the key of its working directory, or of the SHA-256 of that
    begun: dict[str, str] = field(default_factory=dict)  # values that some line has, once anything is said
    resume_args: tuple[str, ...] = ()  # with "{id}" among them


class Profile(_Table, frozen=True, kw_only=True):
    title: str = ""
    command: tuple[str, ...] = ()
    install: str = ""  # how to get it, for when it is missing
    prompt_args: tuple[str, ...] = ()  # with "{prompt}" among them; without any, the prompt is typed
    sandbox_flags: tuple[Flag, ...] = ()
    status: Literal["guess", "reports", "jobs"] = "guess"
    conversation: Conversation = field(default_factory=Conversation)

    hosts: tuple[str, ...] = ()
    host_variables: tuple[str, ...] = ()  # a URL in one of these is allowed too
    host_settings: tuple[Setting, ...] = ()  # and one in these
    background_hosts: tuple[str, ...] = ()  # refused unasked when it is the agent's own program that calls

    pass_: tuple[str, ...] = field(default=(), name="pass")
    env: dict[str, str] = field(default_factory=dict)

    state: tuple[str, ...] = ()  # private to each agent
    state_variable: str = ""  # moves the first of `state`, and the others into it
    copy: tuple[str, ...] = ()  # files that are copied, and directories that are copy-on-write
    projects: tuple[Setting, ...] = ()  # tables by project: only this one's entry is copied

    logins: tuple[Login, ...] = ()
    api_keys: tuple[ApiKey, ...] = ()
