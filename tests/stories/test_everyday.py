"""Everyday things that a sandbox or a pane could break, and that have to work with no prompt."""

import shutil

import pytest

from tests.support.model_server import GREETING
from tests.support.real_agents import TOOLS
from tests.support.waiting import eventually

# As agent CLIs do it.
SUSPENDS_ITSELF = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
os.kill(0, signal.SIGTSTP)
signal.sigwait([signal.SIGCONT])
print("going on")
"""
CLIMBS = 'for _ in $(seq 50); do cd .. || exit; done; echo "reached $PWD"'
PAGE = '<script>document.title = "sum " + (1 + 1)</script>'
DRIVES = """
const browser = await require("%s")%s.launch({executablePath: "/usr/bin/chromium"});
const page = await browser.newPage();
await page.goto("file://" + process.cwd() + "/page.html");
console.log(await page.title());
await browser.close();
"""


def test_a_program_that_suspends_itself_goes_on(world):
    world.ok("new", "a", "--", "python3", "-c", SUSPENDS_ITSELF)
    assert "going on" in world.finish("a")


@pytest.mark.full
@pytest.mark.parametrize("agent", ["claude", "pi", "opencode"])
def test_an_agent_still_listens_after_ctrl_z(world, model, agent):
    world.ok("new", "a", "--agent", agent, "--prompt", "hello")
    eventually(lambda: world.agent("a")["state"] == "done", lambda: world.screen("a"), timeout=120)
    world.ok("send", "a", "\x1a")

    def answers():
        """What is typed while it has given up the terminal can be lost."""
        world.run("send", "a", "hello", "--enter")
        return len(model.requests) > 1

    eventually(answers, lambda: world.screen("a"), timeout=60)
    world.see("a", GREETING)


def test_a_script_can_climb_to_the_root_but_sees_nothing_on_the_way(world):
    world.write("src/other/note", "")
    done = world.run("run", "--no-ask", "--", "bash", "-c", f"ls ..; cd ../other; ({CLIMBS})")
    assert done.stdout == "reached /\n" and done.stderr.count("Permission denied") == 2


@pytest.mark.full
def test_maven_starts_where_nobody_is_asked(world):
    assert "Apache Maven" in world.ok("run", "--no-ask", "--", "mvn", "-v")


@pytest.mark.full
def test_headless_browsers_run_although_user_namespaces_stay_refused(world, monkeypatch):
    monkeypatch.setenv("PATH", f"{TOOLS}/node/bin:/usr/bin:/bin")
    world.idle("a")
    worktree = world.worktree("a")
    shutil.copytree(TOOLS / "browsers/node_modules", worktree / "node_modules", symlinks=True)
    world.write(worktree / "page.html", PAGE)
    assert "sum 2" in world.inside("a", "chromium --headless --dump-dom page.html").output
    for driver in (("puppeteer-core", ""), ("playwright-core", ".chromium")):
        world.write(worktree / "drive.cjs", f"(async () => {{{DRIVES % driver}}})()")
        assert world.inside("a", "node drive.cjs").output == "sum 2\n"
    assert world.inbox() == []
    assert world.inside("a", "unshare --user true").code != 0 == world.outside("unshare --user true").code
