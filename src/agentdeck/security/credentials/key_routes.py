"""Where the runner takes an agent's model requests, and which keys it adds on the way."""

from msgspec import Struct

RELAY_PORT = 61081
RELAY_URL = f"http://127.0.0.1:{RELAY_PORT}"


class KeyRoute(Struct, frozen=True):
    url: str
    keys: dict[str, str]  # placeholder -> the real key
