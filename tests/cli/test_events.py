import json
import subprocess

from tests.support.world import AGENTDECK


def test_without_follow_it_prints_the_present(world):
    assert world.ok("events") == ""
    world.new("a", "exit 3")
    world.wait("a", "exited")
    events = {event["type"]: event for event in map(json.loads, world.ok("events").splitlines())}
    assert (events["added"]["name"], events["added"]["repo"]) == ("a", str(world.repo))
    assert (events["added"]["branch"], events["added"]["machine"]) == ("agentdeck/a", None)
    assert (events["state"]["state"], events["state"]["exit_code"]) == ("exited", 3)


def test_it_follows_an_agent_from_start_to_removal(world):
    note = world.write("docs/note", "one\ntwo\n")
    with subprocess.Popen([*AGENTDECK, "events", "--follow"], stdout=subprocess.PIPE) as follower:

        def next_event(**wanted):
            return next(
                event for event in map(json.loads, follower.stdout) if event.items() >= wanted.items()
            )

        try:
            world.new("a", f"cp {note} .; read")
            next_event(type="added", name="a")
            request = next_event(type="request", kind="read", target=str(note))
            next_event(type="state", state="waiting")
            world.ok("approve", request["id"])
            next_event(type="request-ended", id=request["id"])
            next_event(type="work", files=1, added=2)
            world.ok("stop", "a")
            next_event(type="state", state="stopped")
            world.ok("resume", "a")
            world.ok("send", "a", "", "--enter")
            next_event(type="state", state="exited", exit_code=0)
            world.ok("rm", "a")
            next_event(type="removed", name="a")
        finally:
            follower.kill()


def test_a_notice_has_a_code(world):
    world.idle("a")
    world.ok("allow", "a", "--read", note := world.write("docs/note", ""))
    world.ok("stop", "a")
    note.unlink()
    note.symlink_to(world.write("other", ""))
    world.ok("resume", "a")
    (notice,) = [
        each for each in map(json.loads, world.ok("events").splitlines()) if each["type"] == "notice"
    ]
    assert notice["code"] == "grant" and "symlink" in notice["text"]
