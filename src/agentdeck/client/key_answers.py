"""Remembers which machines the user has let have an agent's API keys."""

import dataclasses
from pathlib import Path

from msgspec import Struct

from agentdeck.api.fleet import Address
from agentdeck.api.tasks import NewAgent
from agentdeck.client.registry import read_machines
from agentdeck.system import documents, paths

_FORMAT = 1


class _Answers(Struct):
    # By `PROFILE@MACHINE`. A yes does not pass to another machine that is later given the name.
    given: dict[str, Address] = {}


def _path() -> Path:
    return paths.config_dir() / "sent-keys.json"


def _read() -> _Answers:
    return documents.read_optional(_path(), _Answers, version=_FORMAT, holds="which machines get your keys")


def with_answer(request: NewAgent, profile: str | None) -> NewAgent:
    if request.send_keys is not None:
        return request
    given = _read().given.get(f"{profile}@{request.machine}")
    return dataclasses.replace(
        request, send_keys=bool(given) and given == read_machines().get(str(request.machine))
    )


def remember_answer(request: NewAgent, profile: str | None) -> None:
    if request.send_keys is None or not profile:
        return
    answers, key = _read(), f"{profile}@{request.machine}"
    answers.given.pop(key, None)
    if request.send_keys:
        answers.given[key] = read_machines()[str(request.machine)]
    documents.write_document(_path(), answers, version=_FORMAT)
