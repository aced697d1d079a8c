"""Times creating a workspace, and commits crossing between the sandbox and the user's repository.

Run from the checkout: .venv/bin/python -m benchmarks.git_sync
"""

import asyncio
import os
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from agentdeck.git.watcher import keep_in_sync
from tests.support.git_lab import create, outside, sandbox_command
from tests.support.world import git, make_repo

ROUNDS = 15


def report(label, seconds):
    median = statistics.median(seconds)
    print(f"  {label:<42} median {median * 1000:5.0f} ms, worst {max(seconds) * 1000:5.0f} ms")


def timed(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def fill(repo, files, branches):
    for number in range(files):
        path = repo / f"dir{number % 100}" / f"file{number}"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{number}\n" * 100)
    commit = "commit refs/remotes/origin/b{0}\ncommitter T <t@example.test> {0} +0000\ndata 0\nfrom main\n\n"
    outside(repo, "git add .; git -c gc.auto=0 commit -q --allow-empty -m files")
    stream = "".join(commit.format(number) for number in range(branches))
    subprocess.run(["git", "fast-import", "--quiet"], cwd=repo, input=stream, text=True, check=True)
    git(repo, "gc", "-q")


def wait_for(path, commit):
    while path.read_text().strip() != commit:
        time.sleep(0.001)


def measure(home, files, branches):
    print(f"{files} files, {branches} remote branches")
    repo = make_repo(home / "shop")
    fill(repo, files, branches)
    plain, ours = [], []
    for number in range(5):
        plain.append(timed(git, repo, "worktree", "add", "-q", home / f"plain{number}"))
        ours.append(timed(create, home, repo, f"a{number}"))
    report("git worktree add", plain)
    report("discover and create", ours)

    workspace = create(home, repo)
    ref = f"refs/heads/{workspace.branch}"
    loop = asyncio.new_event_loop()
    task = loop.create_task(keep_in_sync(workspace, print))
    thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
    thread.start()
    script = sandbox_command(workspace, 'while read -r name; do save "$name"; git rev-parse HEAD; done')
    outward, inward = [], []
    with subprocess.Popen(
        script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as agent:
        for number in range(ROUNDS):
            time.sleep(0.4)  # from rest
            agent.stdin.write(f"agent{number}\n")
            outward.append(timed(wait_for, repo / ".git" / ref, agent.stdout.readline().strip()))
            time.sleep(0.4)
            commit = outside(workspace.worktree, f"save user{number}; git rev-parse HEAD")
            inward.append(timed(wait_for, workspace.checkouts[0].private / ref, commit))
    loop.call_soon_threadsafe(task.cancel)
    thread.join()
    loop.run_until_complete(loop.shutdown_default_executor())
    report("the agent's commit to the user's branch", outward)
    report("the user's commit to the agent", inward)


if __name__ == "__main__":
    for size in ((10, 0), (10_000, 2_000)):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["HOME"] = scratch
            Path(scratch, ".gitconfig").write_text(
                "[user]\nname = Test\nemail = test@example.test\n[init]\ndefaultBranch = main\n"
            )
            measure(Path(scratch), *size)
