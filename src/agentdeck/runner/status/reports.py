"""The Program Status Protocol (OSC 7501, revision 0.4): what a program says about itself."""

import base64
import re

from msgspec import Struct

_MAX_BODY_BYTES = 4096
_MAX_TEXT_BYTES = {"msg": 2048, "title": 192}
_MAX_ID_BYTES, _MAX_ID_PARTS = 128, 8
_MAX_RECORDS = 256
_MAX_BLOCKED = 16  # each is an item in the inbox

_STATES = ("idle", "working", "done", "blocked", "error", "clear")
_KINDS = ("permission", "question", "auth")
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")
_ID = re.compile(r"[\w.+-]+(/[\w.+-]+)*", re.ASCII)

ROOT = ""


class StatusReport(Struct, frozen=True):
    state: str
    id: str = ROOT
    kind: str | None = None
    message: str | None = None


def parse_report(body: bytes) -> StatusReport | None:
    """None for one that has to be ignored."""
    if len(body) > _MAX_BODY_BYTES:
        return None
    pairs = (pair.partition("=") for pair in body.decode("latin-1").split(":"))
    fields = {key.strip(): value.strip() for key, equals, value in pairs if equals}
    identifier = fields.get("id", ROOT)
    if fields.get("state") not in _STATES or ("id" in fields and not _is_valid_id(identifier)):
        return None
    try:
        texts = {key: _decode_text(fields.get(key, ""), limit) for key, limit in _MAX_TEXT_BYTES.items()}
    except ValueError:
        return None
    kind = fields.get("kind") if fields["state"] == "blocked" and fields.get("kind") in _KINDS else None
    return StatusReport(fields["state"], identifier, kind, texts["msg"] or texts["title"] or None)


def _is_valid_id(identifier: str) -> bool:
    short = len(identifier) <= _MAX_ID_BYTES and identifier.count("/") < _MAX_ID_PARTS
    return short and bool(_ID.fullmatch(identifier))


def _decode_text(encoded: str, limit: int) -> str:
    bare = encoded.rstrip("=")
    data = base64.b64decode(bare + "=" * (-len(bare) % 4), validate=True)
    text = data.decode()
    if len(data) > limit or _CONTROL.search(text):
        raise ValueError("not plain text, or too long")
    return text


def apply_report(records: dict[str, StatusReport], report: StatusReport) -> dict[str, StatusReport]:
    """The records afterwards, the least recently updated first."""
    if report.state == "clear":
        below = f"{report.id}/" if report.id else ""
        return {key: record for key, record in records.items() if not f"{key}/".startswith(below)}
    kept = {key: record for key, record in records.items() if key != report.id} | {report.id: report}
    blocked = [key for key, record in kept.items() if record.state == "blocked"]
    if len(blocked) > _MAX_BLOCKED:
        del kept[blocked[0]]
    elif len(kept) > _MAX_RECORDS:
        del kept[next(iter(kept))]
    return kept


def without_unfinished(records: dict[str, StatusReport]) -> dict[str, StatusReport]:
    """What is left when the reporting program has exited."""
    return {key: record for key, record in records.items() if record.state not in ("working", "blocked")}
