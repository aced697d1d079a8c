"""The index that spares a search of a large directory must never hide a change."""

import os

from agentdeck.machine.run.guards import guard_for
from agentdeck.security.workdir import search
from agentdeck.security.workdir.search import Kind
from tests.support.waiting import eventually


def test_a_later_search_lists_only_what_has_changed_even_if_its_times_are_forged(home, monkeypatch):
    root, listed = home / "big", []
    for number in range(50):
        (root / f"{number}/deep").mkdir(parents=True)
    entries_in = search.entries_in
    monkeypatch.setattr(search, "_WORTH_KEEPING", 1)
    monkeypatch.setattr(
        search, "entries_in", lambda path, reopen: listed.append(path) or entries_in(path, reopen=reopen)
    )

    def search_anew():
        listed.clear()
        fresh = guard_for(str(root)).search
        found = fresh.run()
        fresh.keep_index()
        return found

    eventually(lambda: not search_anew() and not listed, "the index to settle")
    deep = root / "7/deep"
    before = deep.stat()
    (deep / ".envrc").touch()
    os.utime(deep, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert search_anew() == {f"{deep}/.envrc": Kind.RISKY} and listed == [str(deep)]

    for index in home.rglob("run-indexes/*"):
        index.write_bytes(b"damaged")
    assert search_anew() == {f"{deep}/.envrc": Kind.RISKY} and len(listed) == 101
