"""A prompt says that a file holds secrets, and they are masked once the agent has them."""

import json
import time

import pytest

from agentdeck.api.trace import Event, EventType
from agentdeck.security.credentials.file_secrets import FileSecrets
from agentdeck.security.credentials.secrets import Redactor
from agentdeck.store.event_log import COLUMNS, EventLog, event_from_row, reading
from tests.support.waiting import eventually

pytestmark = pytest.mark.guard


def test_a_prompt_names_the_secrets_which_are_then_masked(world):
    settings = world.write("notes/db.yml", "host: plain-as-day\npassword: CANARY-x7Qz\n")
    other = world.write("notes/other.txt", "nothing")
    world.new("a", f"sh -c 'cat {other}; true' $(cut -d' ' -f2 {settings}) & sleep infinity")
    first = world.request()
    assert first["warning"] == "This holds secrets: password."
    assert first["warning"] in world.ok("inbox")
    world.ok("approve", first["id"])
    second = eventually(lambda: [each for each in world.inbox() if each["id"] != first["id"]], "the next")[0]
    assert not second["warning"]
    eventually(lambda: "plain-as-day '[secret password]'" in world.ok("trace", "a"), "the masked command")
    assert "CANARY" not in json.dumps([world.trace("a"), world.inbox()])


def test_a_file_under_a_grant_for_its_directory_is_masked_too(world):
    settings = world.write("notes/db.yml", "password: CANARY-x7Qz\n")
    world.write("other/file", "")
    world.idle("a")
    world.ok("allow", "a", "--read", settings.parent)
    asking = world.start_in("a", f"cat ~/other/file $(grep password {settings}); true")
    request = world.request()
    assert request["command"].endswith("password: '[secret password]'")
    world.ok("deny", request["id"])
    assert "CANARY" in asking.communicate()[0]


@pytest.mark.full
@pytest.mark.parametrize("reader", ["grep -r password .", "cat */*"])
def test_the_secrets_of_many_files_that_one_program_opens_are_masked(world, reader):
    for number in range(400):
        file = world.write(f"notes/many/{number}.yml", f"password: CANARY-{number:03}x\n")
    world.idle("a")
    world.ok("allow", "a", "--read", world.home / "notes")
    eventually(lambda: time.time() - file.stat().st_ctime > 1.1, "the gate to take its shortcuts")
    assert world.inside("a", f"cd ~/notes; {reader} >/tmp/found").output == ""

    def last_command():
        assert world.inside("a", "env true $(cut -d' ' -f2 /tmp/found)").code == 0
        return [each["argv"] for each in world.trace("a") if each.get("argv", [""])[0] == "true"][-1]

    eventually(lambda: last_command()[1:] == ["[secret password]"] * 400, "all to be masked")


def stored_in(directory):
    return b"".join(file.read_bytes() for file in directory.rglob("events.db*"))


@pytest.mark.full
@pytest.mark.parametrize("ends_at_once", [False, True])
def test_a_secret_that_is_used_straight_after_a_search_leaves_the_trace(world, ends_at_once):
    world.write("notes/db.yml", "host: plain-as-day\npassword: CANARY-x7Qz\n")
    world.configure(f'sandbox.files.read = ["{world.home}/notes"]')
    use = f"env true $(grep -rh : {world.home}/notes)"
    world.new("a", use if ends_at_once else f"{use}; sleep infinity")
    if ends_at_once:
        world.finish("a")
        if any("trace may show" in notice for notice in world.agent("a")["notices"]):
            return  # the search has the lowest priority, so a busy machine can starve it
    eventually(lambda: "plain-as-day password: '[secret password]'" in world.ok("trace", "a"), "the mask")
    eventually(lambda: b"CANARY" not in stored_in(world.home), "the files to be wiped")
    assert b"plain-as-day" in stored_in(world.home)


def test_a_late_secret_leaves_no_byte_in_the_log(tmp_path):
    log, late = EventLog(tmp_path / "events.db"), Redactor([("KEY", "CANARY-late")])
    running = Event(type=EventType.EXEC, time=2, argv=("curl", "x" * 9000 + "CANARY-late"))
    events = [
        Event(type=EventType.EXEC, time=1, argv=("before", "plain"), duration=0),
        running,
        Event(type=EventType.EXEC, time=3, argv=("ls",), cwd="/CANARY-late", duration=0),
        Event(type=EventType.READ, time=4, target="/CANARY-late", hint="CANARY-late", duration=0),
    ]
    for event in events:
        log.record(event)
        log.flush()
    assert b"CANARY-late" in stored_in(tmp_path)
    log.mask(late.redact_again, since=2)
    log.flush()
    assert b"CANARY-late" not in stored_in(tmp_path)
    running.duration = 5
    log.record(running)
    log.record(Event(type=EventType.EXEC, time=5, argv=("on its way", "CANARY-late"), duration=0))
    log.flush()
    assert b"CANARY-late" not in stored_in(tmp_path) and not log.loss
    with reading(tmp_path / "events.db") as database:
        stored = list(map(event_from_row, database.execute(f"SELECT {COLUMNS} FROM events")))
    log.close()
    mask = "[secret KEY]"
    assert [each.argv[-1:] for each in stored] == [("plain",), ("x" * 9000 + mask,), ("ls",), (), (mask,)]
    assert (stored[1].duration, stored[2].cwd, stored[3].target) == (5, f"/{mask}", f"/{mask}")


def test_a_mask_is_not_masked_again():
    again = Redactor([("API_TOKEN", "API_TOKEN")]).redact_again
    assert again("[secret API_TOKEN] API_TOKEN") == "[secret API_TOKEN] [secret API_TOKEN]"


def test_a_later_search_masks_no_plain_word_and_sees_a_change(tmp_path):
    path, redactor = tmp_path / "db.yml", Redactor()
    secrets = FileSecrets(redactor, lambda _: False)
    for value in ("CANARY-one1", "CANARY-two2"):
        path.write_text(f"db_password: postgres\napi_token: {value}\n")
        path.write_text(f"{path.read_text()}it is ghp_{'aB3' * 12}\n")
        assert redactor.redact(value) == value
        secrets.learn_later(str(path))
        eventually(lambda value=value: redactor.redact(f"postgres {value}") == "postgres [secret api_token]")
    eventually(lambda: redactor.redact(f"ghp_{'aB3' * 12}") == "[secret GitHub Token]")


def test_the_agent_cannot_have_words_of_its_choice_masked(tmp_path):
    path = tmp_path / ".env"
    by_user, by_agent = Redactor(), Redactor()
    searches = FileSecrets(by_user, lambda _: False), FileSecrets(by_agent, lambda _: True)
    eventually(
        lambda: (
            path.write_text("TOKEN=evil.example.test\n") and path.stat().st_ctime_ns > searches[1]._started
        ),
        "the clock",
    )
    assert [each.learn(str(path)) for each in searches] == [["TOKEN"], ["TOKEN"]]
    assert by_user.redact("evil.example.test") == "[secret TOKEN]"
    assert by_agent.redact("evil.example.test") == "evil.example.test"
