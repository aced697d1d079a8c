"""An agent that runs each line that it is sent as a turn, and reports its state as real ones do."""

from tests.support.git_lab import PRELUDE
from tests.support.waiting import eventually

# A line that starts with `do ` is run. Any other is a message, which it repeats.
SCRIPT = (
    PRELUDE
    + r"""set +e
report() { printf '\033]7501;state=%s\033\\' "$1"; }
report idle
while IFS= read -r line; do
  report working
  case $line in "do "*) eval "${line#do }";; *) echo "heard: $line";; esac
  report done
done
"""
)


def start(world, name="fix"):
    world.new(name, SCRIPT)
    eventually(lambda: not world.agent(name)["guessed"], "its first report")


def turn(world, script, name="fix"):
    world.ok("send", name, f"do {script}", "--enter")
    world.wait(name, "done")
