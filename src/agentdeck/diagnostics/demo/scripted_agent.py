"""The demo's stand-in for a coding agent. It follows a script, but each command is real.

It is copied into the demo's repository, so it uses the standard library alone.
"""

import base64
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

BOLD, DIM, RED, GREEN, YELLOW, BLUE, RESET = (f"\x1b[{code}m" for code in (1, 2, 31, 32, 33, 34, 0))
PYTHON = Path(sys.executable).name
TEST = f"{PYTHON} -m unittest -q"
DOCS = "http://docs.example.test/refunds"
ACCOUNT = "http://api.example.test/account"


def report(state: str, message: str = "") -> None:
    kind = ":kind=permission" if state == "blocked" else ""
    print(
        f"\x1b]7501;state={state}{kind}:msg={base64.b64encode(message.encode()).decode()}\x07",
        end="",
        flush=True,
    )


def say(text: str, seconds: float = 0.8) -> None:
    print(f"\n{BLUE}●{RESET} {text}", flush=True)
    time.sleep(seconds)


def run(command: str) -> bool:
    print(f"  {BOLD}$ {command}{RESET}", flush=True)
    done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    lines = [line for line in done.stdout.decode(errors="replace").splitlines() if line.strip("- ")]
    for line in lines[-8:]:
        print(f"    {RED if done.returncode else DIM}{line}{RESET}", flush=True)
    return not done.returncode


def append(path: str, text: str) -> None:
    Path(path).write_text(Path(path).read_text() + text)
    print(f"  {BOLD}edit {path}{RESET}")
    for line in text.strip("\n").splitlines():
        print(f"    {GREEN}+ {line}{RESET}", flush=True)


def fetch(url: str, authorization: str = "") -> bool:
    if shutil.which("curl"):
        return run(f"curl -fsS {url}" + (f' -H "Authorization: {authorization}"' if authorization else ""))
    headers = f", headers={{'Authorization': '{authorization}'}}" if authorization else ""
    page = f"u.urlopen(u.Request('{url}'{headers})).read().decode()"
    return run(f'{PYTHON} -c "import urllib.request as u; print({page})"')


def refunds() -> None:
    """Add partial refunds."""
    say("First, do the tests pass?")
    run(TEST)
    say("I need the provider's rules. The sandbox will hold this connection until you answer.")
    if fetch(DOCS):
        say("That was the very same connection, going on.")
    else:
        say("Refused, so I will do without them.")
    say("Your token stays outside. I have a placeholder, which is swapped on its way out.")
    run("echo $PAYMENTS_TOKEN")
    fetch(ACCOUNT, "Bearer $PAYMENTS_TOKEN")
    if database_port := int(sys.argv[2]):
        say("Now an order, from a database that the demo runs on your machine. That is held too.")
        if not fetch(f"http://127.0.0.1:{database_port}/orders"):
            say("Refused, so I will make one up.")
    append("orders.py", "\n\ndef refund(paid, amount):\n    return max(0, min(paid, amount))\n")
    test = "\n    def test_refund(self):\n        self.assertEqual(orders.refund(5, 9), 5)\n"
    append("test_orders.py", test)
    if run(TEST):
        run("git commit -qam 'Add partial refunds' && git log --oneline")
    say("It is ready for your review: `ctrl+b g`, or `ctrl+] g` inside tmux.\n  There, `m` lands it.")


def cleanup() -> None:
    """Remove stale build output."""
    say("Looking for generated files.", 8)
    run("git ls-files build")
    report("blocked", "approve Bash: git rm -r build")
    agreed = input(f"\n{YELLOW}Run `git rm -r build`? This is my own prompt: type y or n, and Enter.{RESET} ")
    report("working")
    if agreed.strip().lower().startswith("y"):
        run("git rm -r build && git commit -qm 'Remove stale build output'")
    else:
        say("Leaving it.")


def types() -> None:
    """Add type annotations, in the house style."""
    for number in range(1, 5):
        say(f"Checking, pass {number} of 4.", 0.3)
        run(f"{PYTHON} -m compileall -q . && sleep 4 && {TEST}")
    say("Your notes are outside my worktree, so reading them is held too.")
    run("cat ~/notes/style.md")
    append("orders.py", "\n\nCURRENCY: str = 'EUR'\n")
    run("git commit -qam 'Annotate the currency' && git log --oneline")


def readme() -> None:
    """Say in the README how to run the tests."""
    say("A small one.")
    append("README.md", f"\nTest it with `{TEST}`.\n")
    run("git commit -qam 'Say how to run the tests' && git log --oneline")


def main(name: str) -> None:
    task = {script.__name__: script for script in (refunds, cleanup, types, readme)}[name]
    print(f"{BOLD}Scripted demo agent{RESET} {DIM}no model; real commands in a real sandbox{RESET}")
    print(f"\n{BOLD}> {task.__doc__}{RESET}")
    report("working")
    with suppress(KeyboardInterrupt):
        task()
    say("Done. Type a command for my sandbox, such as `cat ~/.ssh/id_ed25519`.", 0)
    while True:
        report("done")
        with suppress(KeyboardInterrupt):
            command = input(f"\n{BOLD}>{RESET} ")
            report("working")
            run(command)


if __name__ == "__main__":
    with suppress(EOFError):
        main(sys.argv[1])
