"""The shape of an `[agents.NAME]` table, and of the built-in profiles. Paths are relative to the home."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field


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


class Projects(Setting, frozen=True):
    """A table by directory, which holds the user's trust. An empty `key` is the whole file."""

    inherited: bool = False  # the entry of a directory counts for all below it
    means_parent: str = ""  # an entry with this value is about the directory above
    trusting: tuple[str | bool, ...] = ()  # with no sandbox there is no copy, so for such an entry...
    trust_args: tuple[str, ...] = ()  # ...these are added


class Preset(Setting, frozen=True):
    """Set in the private copy of a JSON file, unless it is set already."""

    value: Any


class SettingsFiles(_Table, frozen=True, kw_only=True):
    """Files of one format, and the keys in them that name something which the agent needs."""

    files: tuple[str, ...]  # one that starts with `./` is in the project; a later one wins
    commands: tuple[str, ...] = ()  # shell code, or a list of arguments
    paths: tuple[str, ...] = ()  # a relative one starts beside the file
    urls: tuple[str, ...] = ()  # of services other than the model, such as MCP servers
    variables: tuple[str, ...] = ()  # each holds the name of one
    expanded: tuple[str, ...] = ()  # in all text below these, `${NAME}` and the like stand for a variable
    env: str | None = None  # the table of variables that the agent sets for itself; "" for the whole file


class Note(Setting, frozen=True):
    """Something that cannot work in a sandbox. It is said if the setting is there, with one of `values`."""

    text: str
    values: tuple[str | bool, ...] = ()  # with none, any value counts
    unless: tuple[str, ...] = ()  # files of the user's, and variables written as `$NAME`
    unless_set: tuple[str, ...] = ()  # other keys of the same file


class Provider(_Table, frozen=True):
    """It is in use if the user has its variable set, has an entry in `providers_file`, or has chosen it."""

    hosts: tuple[str, ...]  # `{NAME|OTHER|default}` is the first of these variables that is set
    variable: str = ""  # holds its key
    switch: str = ""  # a variable that chooses it over all others
    host_variables: tuple[str, ...] = ()
    host_values: dict[str, Setting] = field(default_factory=dict)  # settings that count as such variables
    pass_: tuple[str, ...] = field(default=(), name="pass")
    keys: tuple[str, ...] = ()  # further variables that hold a key, which is only ever sent to its hosts
    cloud_variables: tuple[str, ...] = ()  # open a whole cloud account, so only the user passes them
    cloud_files: tuple[str, ...] = ()  # the same, so they are asked about; `$NAME` is a variable's value
    keyless: tuple[str, ...] = ()  # with one of these variables it needs no credentials
    helpers: tuple[Setting, ...] = ()  # nor with one of these settings


class Mode(_Table, frozen=True):
    args: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)  # added to the overlay


class StatusLine(_Table, frozen=True):
    """A setting that names a command. Ours copies its input to the feed, then runs the user's."""

    key: str
    file: str
    project_files: tuple[str, ...] = ()  # in the worktree; the last one wins


class Overlay(_Table, frozen=True):
    """Settings that the agent takes as JSON, by a flag or a variable. `plugin` is put at the URL {feed}."""

    flag: str = ""
    variable: str = ""
    always: dict[str, Any] = field(default_factory=dict)
    sandboxed: dict[str, Any] = field(default_factory=dict)
    status_line: StatusLine | None = None
    plugin: str = ""
    env: str = ""  # the key of its table of variables, which wins over those in the agent's files


class StateRule(_Table, frozen=True):
    """A regular expression for the title, or for the last lines of the screen. Its groups are the message."""

    state: Literal["working", "waiting", "idle", "error"]
    match: str
    lines: Annotated[int, Meta(ge=1)] = 3

    def __post_init__(self) -> None:
        try:
            re.compile(self.match)
        except re.error as error:
            raise ValueError(f"`match` is not a regular expression: {error}") from None


class UsageRule(_Table, frozen=True):
    """Dotted keys in the lines of a conversation or of the feed. The values of a list are added."""

    when: dict[str, str] = field(default_factory=dict)
    id: str = ""  # a line replaces an earlier one that has the same value here
    totals: bool = False  # `tokens` and `cost` are running totals, not one request's
    model: str = ""
    answer: str = ""  # what the agent said: a text, or a list of parts that have a `text`
    context: tuple[str, ...] = ()
    context_window: tuple[str, ...] = ()
    tokens: tuple[str, ...] = ()
    cost: tuple[str, ...] = ()


class UnsafeVersion(_Table, frozen=True):
    before: str  # the first version without the fault
    reason: str


class Conversation(_Table, frozen=True):
    """Where the agent keeps its conversations, as JSON lines, and how one is continued. Keys are dotted."""

    files: str = ""  # a directory, then a pattern that starts with `*`
    id: str = ""  # the key of its id
    directory: str = ""  # the key of its working directory, or of the SHA-256 of that
    main: dict[str, str] = field(default_factory=dict)  # values beside those two, unless it is a subagent's
    begun: dict[str, str] = field(default_factory=dict)  # values that some line has, once anything is said
    resume_args: tuple[str, ...] = ()  # with "{id}" among them


class KeyPlace(Setting, frozen=True):
    """With `beside`, the setting counts only in tables that have those values too."""

    beside: dict[str, str | bool] = field(default_factory=dict)


class Login(_Table, frozen=True, kw_only=True):
    """Where the agent keeps the user's login. Keys are dotted, and with a `*` each entry is a login."""

    file: str  # JSON, and one of the profile's `copy` files
    hosts: tuple[str, ...] = ()  # where it is refreshed
    hosts_from: tuple[str, ...] = ()  # keys with the URLs of further such hosts
    paths: tuple[str, ...] = ()  # on those hosts; with none, any
    # All that a refresh changes; first the refresh token.
    tokens: Annotated[tuple[str, ...], Meta(min_length=1)]
    # Lasting tokens that are sent in a header: where each goes, as URLs or as keys that hold one.
    sent_to: dict[str, tuple[str, ...]] = field(default_factory=dict)
    details: tuple[str, ...] = ()  # passed out with a new login, once the user has confirmed it
    account: KeyPlace | None = None  # changes when someone else logs in


class PaneLogin(_Table, frozen=True, kw_only=True):
    """Where a login in the pane gets its tokens, if that is not where one of `logins` is refreshed."""

    url: str
    sent_to: tuple[str, ...] = ()  # for a token that lasts and is never refreshed: the URLs that it is for


class ApiKey(_Table, frozen=True, kw_only=True):
    variables: tuple[str, ...]  # where the key may be, besides `places`
    places: tuple[KeyPlace, ...] = ()
    url: str  # the provider's, unless the user has set another in one of the next two
    url_variable: str = ""
    further_urls: tuple[str, ...] = ()  # that get the key too
    url_places: tuple[KeyPlace, ...] = ()
    unless: KeyPlace | None = None  # while this is set the agent logs in otherwise, and the key is not used
    overridden_by: tuple[KeyPlace, ...] = ()  # the same as `url_places`


class Profile(_Table, frozen=True, kw_only=True):
    title: str = ""
    command: tuple[str, ...] = ()
    install: str = ""  # how to get it, for when it is missing
    prompt_args: tuple[str, ...] = ()  # with "{prompt}" among them; without any, the prompt is typed
    sandbox_flags: tuple[Flag, ...] = ()
    overlay: Overlay = field(default_factory=Overlay)
    version_args: tuple[str, ...] = ()
    unsafe: tuple[UnsafeVersion, ...] = ()

    permission_modes: dict[str, Mode] = field(default_factory=dict)
    directory_args: tuple[str, ...] = ()  # with "{path}": repeated for each other repository of the task
    model_args: tuple[str, ...] = ()  # with "{model}" among them
    effort_args: tuple[str, ...] = ()  # with "{effort}" among them
    efforts: tuple[str, ...] = ()

    status: Literal["guess", "reports", "progress", "jobs"] = "guess"
    titles: tuple[StateRule, ...] = ()  # exact, for an agent that sends no reports
    screens: tuple[StateRule, ...] = ()  # guesses
    usage: tuple[UsageRule, ...] = ()
    conversation: Conversation = field(default_factory=Conversation)

    hosts: tuple[str, ...] = ()
    host_variables: tuple[str, ...] = ()  # a URL in one of these is allowed too
    host_settings: tuple[Setting, ...] = ()  # and one in these
    providers: dict[str, Provider] = field(default_factory=dict)
    providers_file: str = ""
    provider_settings: tuple[Setting, ...] = ()  # each holds a provider's name, or `PROVIDER/MODEL`
    background_hosts: tuple[str, ...] = ()  # refused unasked when it is the agent's own program that calls

    pass_: tuple[str, ...] = field(default=(), name="pass")
    pass_settings: tuple[Setting, ...] = ()  # each names a variable to pass
    env: dict[str, str] = field(default_factory=dict)

    state: tuple[str, ...] = ()  # private to each agent
    own_files: tuple[str, ...] = ()  # patterns for what else it makes for itself, in the home or in /tmp
    own_state: tuple[str, ...] = ()  # names that it makes for itself in `state`; the rest is asked about
    state_variable: str = ""  # moves the first of `state`, and the others into it
    copy: tuple[str, ...] = ()  # files that are copied, and directories that are copy-on-write
    scripts: tuple[Setting, ...] = ()  # commands, whose scripts have to be there too
    settings: tuple[SettingsFiles, ...] = ()
    notes: tuple[Note, ...] = ()
    instructions: tuple[str, ...] = ()  # the user's own, whose imports are followed; `./` is the project
    imports: str = ""  # a regular expression for those, whose group is the path
    local: tuple[str, ...] = ()  # what it reads in any directory of a project, also if git does not have it
    inherited: tuple[str, ...] = ()  # what it reads in the directories above a project
    memory: tuple[str, ...] = ()  # patterns for what it remembers, which is offered back to the user
    project_names: Setting | None = None  # a table that gives `{project}` in those; else the path, dashed
    presets: tuple[Preset, ...] = ()
    projects: tuple[Projects, ...] = ()  # tables by project: only this one's entry is copied

    # Where a browser login calls back. On your machine they keep their numbers.
    login_ports: tuple[Annotated[int, Meta(ge=1024, le=65535)], ...] = ()
    logins: tuple[Login, ...] = ()
    pane_logins: tuple[PaneLogin, ...] = ()
    pane_login_files: tuple[str, ...] = ()  # where it saves logins that `logins` does not describe
    api_keys: tuple[ApiKey, ...] = ()
    token_files: tuple[str, ...] = ()  # patterns for further settings in the directories of `copy`

    def __post_init__(self) -> None:
        try:
            if self.imports and re.compile(self.imports).groups != 1:
                raise ValueError("`imports` needs one group, around the path")
        except re.error as error:
            raise ValueError(f"`imports` is not a regular expression: {error}") from None
