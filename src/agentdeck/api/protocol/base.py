from msgspec import Struct


class Message(Struct, tag=True, omit_defaults=True):
    """Its class name is its name on the wire, so a released message is never renamed."""


class Unknown(Message):
    """Stands in for a message of a later release."""

    name: str
