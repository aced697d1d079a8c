"""A whole working day in the dashboard, with real agents, the real `gh`, and a colleague."""

import json

import pytest

from tests.stories.test_coming_back import reboot
from tests.support.git_lab import outside, subjects
from tests.support.model_server import FINISHED
from tests.support.waiting import eventually
from tests.support.world import git, make_repo
from tests.tui.dashboard.test_attention import read_it

DESK, LAPTOP, PHONE = (150, 44), (80, 24), (45, 24)
RIGHT = "\x1b[C"


def move_to(terminal, size):
    def is_redrawn():
        footer = terminal.rows()[-1].text.rstrip()
        return footer.endswith("? help") and len(footer) == size[0] - 1

    terminal.resize(*size)
    terminal.until(is_redrawn, "the footer at the new size")


def fill_in(terminal, task, **fields):
    """Opens the form. Each field gets its keys."""
    terminal.command("c")
    terminal.see("New task in shop", "reaches")
    terminal.send(task)
    for label, keys in fields.items():
        terminal.click(*terminal.find(f"{label.capitalize()}  "))
        terminal.send(keys)


def start(terminal, world, *names):
    terminal.send("\r")
    terminal.until(lambda: set(names) <= {each["name"] for each in json.loads(world.ok("ls", "--json"))})
    terminal.see_no("New task in")
    terminal.see_no("Starting")


def go_to(terminal, world, name):
    terminal.command(str(world.agent(name)["number"]))
    terminal.see(f"─ {name} · ")


def answer(terminal, key, *shown):
    terminal.see(*shown)
    read_it()
    terminal.send(key)


def land(terminal, way, question):
    terminal.send("m")
    terminal.see("Type to search", way)
    terminal.send(f"{way}\r")
    terminal.see(question)
    terminal.send("\r")


def close_review(terminal):
    terminal.command("g")
    terminal.see_no("Review · ")


def model_hears(model, text):
    eventually(lambda: any(text in json.dumps(body) for _, body in list(model.requests)), repr(text))


def continue_a_pull_request(world, model, forge, terminal):
    colleague = world.home / "ann"
    git(world.home, "clone", "-q", forge.repository(), colleague)
    outside(colleague, "git checkout -qb ann/refunds; save refunds; git push -q origin HEAD")
    pull = forge.open("team/shop", "ann/refunds", checks="failed", review="changes", log="FAILED test_total")
    pull.comments = [("bob", "Round the total", False)]

    fill_in(terminal, "run: touch total && git add . && git commit -m Total", name="refunds", branch="#1")
    start(terminal, world, "refunds")
    terminal.see("1 waiting", "#1 ✗ checks ✗ review")
    assert "--queue" in world.run("send", "refunds", "Go on", "--enter").stderr
    terminal.command("i")
    answer(terminal, "1", "git commit -m Total", "1-9 choose")
    world.wait("refunds", "done")
    terminal.see("Nothing is waiting")
    terminal.command("x")

    terminal.command("f")
    terminal.see("FAILED test_total", "Round the total", "send 2")
    terminal.send("\r")
    model_hears(model, "> Round the total")

    outside(colleague, "save rounding; git push -q origin HEAD")
    terminal.command("g")
    terminal.see("2 files")
    land(terminal, "Push to pull request #1", "Push to pull request #1?")
    terminal.see("Nothing was pushed", "rounding")
    terminal.send("\r")
    terminal.see_no("Nothing was pushed")
    terminal.command("m")
    terminal.see("Follow-up for refunds")
    terminal.send("run: git merge --no-edit origin/ann/refunds\r")
    terminal.see("1 waiting")
    move_to(terminal, LAPTOP)
    terminal.command("a")
    answer(terminal, "1", "git merge --no-edit", "1. Yes", ". No")  # beside the review, `No` would be hidden
    terminal.see(FINISHED, "· #1 ✗ checks ✗ review")  # there is no sidebar
    move_to(terminal, DESK)
    terminal.command("g")
    terminal.see("3 files")
    land(terminal, "Push to pull request #1", "Push to pull request #1?")
    terminal.see("Pushed ann/refunds")
    assert {"refunds", "Total", "rounding"} < set(subjects(forge.repository(), "ann/refunds"))
    close_review(terminal)


def compare_two_and_open_a_pull_request(world, forge, terminal):
    task = "run: echo $$$RANDOM > price && git add . && git commit -m 'Fix the price' -m 'It was wrong.'"
    fill_in(terminal, task, name="price", agent=f"{RIGHT} {RIGHT * 4}")
    terminal.see("The task goes to Codex, pi.")
    start(terminal, world, "price-codex", "price-pi")
    for name in ("price-codex", "price-pi"):
        world.wait(name, "done")
    go_to(terminal, world, "price-codex")
    terminal.command("C")
    terminal.see("2 agents", "1 not the same")
    terminal.send("K")
    terminal.see("Keep only price-codex?")
    terminal.send("\r")
    terminal.see_no("price-pi")
    assert "price-pi" in world.ok("trash")

    go_to(terminal, world, "price-codex")
    terminal.command("g")
    terminal.see("1 file", "0 viewed")
    land(terminal, "Open a pull request", "Title, then the description")
    terminal.see("Pull request: ")
    pull = forge.pulls[1]
    assert (pull.head, pull.title) == ("agentdeck/price-codex", "Fix the price")
    assert FINISHED in pull.body and "It was wrong." in pull.body
    close_review(terminal)
    terminal.see("#2 open")


def follow_on_in_two_repositories(world, terminal):
    library = make_repo(world.home / "src/lib")
    fill_in(terminal, "run: cp price tax && cp price ../lib/rate", name="tax", after="price-codex")
    start(terminal, world, "tax")
    terminal.see("1 waiting")
    move_to(terminal, PHONE)
    terminal.command("a")
    answer(terminal, "w", "~/src/lib", "w use a worktree of lib")
    world.wait("tax", "done")
    assert not (library / "rate").exists()
    move_to(terminal, LAPTOP)
    terminal.see("Nothing is waiting")
    terminal.command("x")

    go_to(terminal, world, "tax")
    terminal.command("g")
    terminal.see("3 files", "../lib/rate")
    land(terminal, "Squash into main", "That includes its work in ../lib.")
    terminal.see("✓ Landed")
    eventually(lambda: world.agent("tax")["work"]["landed"], "its runner to notice")
    price = (world.worktree("price-codex") / "price").read_text()
    assert (world.repo / "tax").read_text() == price == (library / "rate").read_text()
    close_review(terminal)


def go_away(world, model, terminal):
    terminal.command("d")
    assert terminal.process.wait() == 0
    world.configure(f"sandbox.ask_timeout = 1\n{world.config.read_text()}")
    world.write("notes/plan.md", "the plan")
    world.ok("new", "plan", "--agent", "pi", "--prompt", "run: cat ~/notes/plan.md")
    world.ok("send", "refunds", "hang", "--queue")
    world.ok("stop", "price-codex")
    world.wait("plan", "done")
    eventually(model.hanging.is_set)
    world.wait("refunds", "working")
    reboot(world, "refunds", "tax", "plan")


def come_back(world, model, terminal):
    terminal.see("Meanwhile: 1 blocked, 1 cut off")
    terminal.command("R")
    terminal.see("Resume 2 agents?", "refunds, cut off mid-turn")
    terminal.send("\r")
    terminal.until(lambda: {world.agent(name)["state"] for name in ("refunds", "plan")} == {"idle"}, "both")
    assert [world.agent(name)["state"] for name in ("price-codex", "tax")] == ["stopped", "stopped"]

    terminal.command("u")
    terminal.see("blocked on reading ~/notes/plan.md", "y allow and retry")
    terminal.send("y")
    model_hears(model, "It is allowed now, so please try again")
    assert world.inside("plan", "cat ~/notes/plan.md").output == "the plan"


@pytest.mark.full
@pytest.mark.parametrize("forge", ["gh"], indirect=True)
def test_a_working_day(world, model, forge, dashboard):
    terminal = dashboard(size=DESK)
    continue_a_pull_request(world, model, forge, terminal)
    compare_two_and_open_a_pull_request(world, forge, terminal)
    follow_on_in_two_repositories(world, terminal)
    go_away(world, model, terminal)
    come_back(world, model, dashboard(size=LAPTOP))
