"""The parts of a profile that say how its agent proves who the user is. Keys are dotted."""

from msgspec import Struct, field


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Place(_Table, frozen=True):
    """A value in a JSON or TOML file of the home. With `beside`, only in tables with those values too."""

    file: str
    key: str
    beside: dict[str, str | bool] = field(default_factory=dict)


class Login(_Table, frozen=True, kw_only=True):
    file: str  # JSON, and one of the profile's `copy` files
    hosts: tuple[str, ...]  # where it is refreshed
    tokens: tuple[str, ...]  # all that a refresh passes out; without the first there is no login
    details: tuple[str, ...] = ()  # passed out with a new login, once the user has confirmed it
    account: Place | None = None  # changes when someone else logs in


class ApiKey(_Table, frozen=True, kw_only=True):
    variables: tuple[str, ...]  # where the key may be, besides `places`
    places: tuple[Place, ...] = ()
    url: str  # the provider's, unless the user has set another in one of the next two
    url_variable: str = ""
    url_places: tuple[Place, ...] = ()  # those without `*` are created if there is no `url_variable`
    unless: Place | None = None  # while this is set the agent logs in otherwise, and keeps its own URL
    overridden_by: tuple[Place, ...] = ()  # URLs of the user's that we cannot change, so the key is passed
