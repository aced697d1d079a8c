import itertools
import random
import sqlite3

from agentdeck.store.trace_queries import Search

COUNT = 5
CLOCK = itertools.count()


def new_log():
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE events (id INTEGER PRIMARY KEY, time, argv, target)")
    return database


def add(database, words):
    database.executemany("INSERT INTO events (time, argv) VALUES (?, ?)", zip(CLOCK, words, strict=False))


def test_it_finds_what_a_search_from_scratch_would_while_the_log_grows():
    chance = random.Random(1)
    for _ in range(50):
        database, search, words = new_log(), Search("needle", COUNT), []
        share = chance.choice([0, 0.02, 0.2, 0.9])
        for _ in range(60):
            new = [
                "needle" if chance.random() < share else "hay" for _ in range(chance.choice([0, 3, 3, 40]))
            ]
            add(database, new)
            words += new
            start = chance.choice([0, chance.randrange(len(words) + 1)])
            end = chance.choice([1 << 62, chance.randrange(start, len(words) + 2)])
            order = chance.choice(["ASC", "DESC"])
            ids = [n for n, word in enumerate(words, 1) if word == "needle" and start <= n < end]
            assert search.nearest(database, start, end, order) == sorted(ids, reverse=order == "DESC")[:COUNT]


def test_only_what_is_new_is_searched_again():
    database, search, steps = new_log(), Search("needle", COUNT), []
    add(database, ["needle", *["hay"] * 20_000])
    database.set_progress_handler(lambda: steps.append(1), 1000)
    assert search.nearest(database, 0, 1 << 62, "DESC") == [1] and len(steps) > 100
    add(database, ["needle"])
    steps.clear()
    assert search.nearest(database, 0, 1 << 62, "DESC") == [20_002, 1] and len(steps) < 2


def test_the_longer_log_of_a_later_agent_of_that_name_is_searched_anew():
    first, second, search = new_log(), new_log(), Search("needle", COUNT)
    add(first, ["needle", "hay"])
    add(second, ["hay", "needle", "hay"])
    assert search.nearest(first, 0, 1 << 62, "DESC") == [1]
    assert search.nearest(second, 0, 1 << 62, "DESC") == [2]
