import codecs
import io
import sys
import time
from collections.abc import Iterable
from functools import partial

import click

from agentdeck.api.agent import Agent
from agentdeck.api.clashes import clashes_of
from agentdeck.api.errors import UserError
from agentdeck.api.evidence import Run, describe_end
from agentdeck.api.review import Review, about
from agentdeck.api.text import printable
from agentdeck.api.work import FileChange, name_list, storable
from agentdeck.cli.arguments import agent_named, complete_name, json_option, name_argument
from agentdeck.cli.output import print_json, print_table, say
from agentdeck.client import connect

_COLORS = {"+": "green", "-": "red", "@": "cyan"}

_committed_only_option = click.option("--committed-only", is_flag=True, help="Leave uncommitted work out.")
_into_option = click.option(
    "--into", metavar="BRANCH", help="As it would land there. By default, on the branch that it started from."
)


@click.command()
@name_argument
@json_option
@click.option("--stat", is_flag=True, help="Only list the files.")
@_committed_only_option
@_into_option
@click.option("--checkpoint", type=int, metavar="NUMBER", help="Only what that turn changed.")
@click.option(
    "--against", metavar="OTHER", shell_complete=complete_name, help="How it differs from that agent's work."
)
def diff(
    name: str,
    as_json: bool,
    stat: bool,
    committed_only: bool,
    into: str | None,
    checkpoint: int | None,
    against: str | None,
) -> None:
    """Show what landing an agent's work would change, committed or not.

    `agentdeck merge` lands the change that this showed last.

    \b
    Examples:
      agentdeck diff refunds
      agentdeck diff refunds --checkpoint 3 --stat
      agentdeck diff flaky-claude --against flaky-codex
    """
    machine, agent = connect(), agent_named(name)
    is_landing, patch = checkpoint is None and against is None, partial(machine.patch, agent)
    if against is not None:
        if committed_only or into or checkpoint is not None:
            raise click.UsageError("--against goes with none of --committed-only, --into and --checkpoint.")
        other = _other_agent(agent, against)
        review, carried, clashes = machine.review_against(agent, other), "", dict[str, tuple[str, ...]]()
        patch = partial(machine.patch_against, agent, other)
    elif checkpoint is None:
        review, carried = machine.show_review(agent, into=into, committed_only=committed_only)
        clashes = clashes_of(agent, machine.list_agents().agents)
    else:
        review, carried, clashes = machine.review_checkpoint(agent, checkpoint), "", {}
    if review.mid_operation:
        say("The agent is in the middle of a merge or a rebase, so its files may be half done.")
    for remark in filter(None, (review.problem, carried, review.revert_warning)):
        say(remark)
    if as_json:
        standing = {
            **{field: getattr(review, field) for field in ("base", "ahead", "behind", "landed")},
            "conflicts": list(map(storable, review.conflicts)),
            "clashes": [{"name": rival, "files": files} for rival, files in clashes.items()],
        }
        print_json({"files": files_fields(agent, review), **(standing if is_landing else {})})
        return
    if review.files:
        print_table(("FILE", "ADDED", "REMOVED", ""), map(_file_row, review.files))
        if not stat:
            print()
            _print_patch(patch(review))
    sys.stdout.flush()
    if is_landing:
        for part in review.each:
            say(about(part.prefix, _standing(part)))
        offer_memory(agent)
    elif against is not None and not review.files:
        say(f"No file differs from that of {review.base}.")
    for rival, files in clashes.items():
        say(f"It conflicts with the agent {rival} in {name_list(files)}.")


def _other_agent(agent: Agent, name: str) -> Agent:
    other = agent_named(name)
    if other.key == agent.key:
        raise UserError(f"That would compare {agent.record.name} with itself. Name another agent.")
    return other


def files_fields(agent: Agent, review: Review) -> list[dict[str, object]]:
    return [
        _file_fields(change, record.repo)
        for record, part in zip(agent.record.parts, review.each, strict=False)
        for change in part.files
    ]


def _file_fields(change: FileChange, repo: str) -> dict[str, object]:
    return {
        "repo": repo,
        "path": storable(change.path),
        "added": change.added,
        "removed": change.removed,
        "risky": bool(change.risks()),
        "risk": change.risks() or None,
        "status": change.status,
        "old_path": change.old_path and storable(change.old_path),
        "uncommitted": change.uncommitted,
        "only_in_history": change.only_in_history,
    }


def _file_row(change: FileChange) -> tuple[str, ...]:
    remarks = (
        "only in history" if change.only_in_history else change.status.removeprefix("modified"),
        "uncommitted" if change.uncommitted else None,
        change.risks() and f"RISKY: {change.risks()}",
    )
    return (
        f"{change.old_path} → {change.path}" if change.old_path else change.path,
        "-" if change.added is None else str(change.added),
        "-" if change.removed is None else str(change.removed),
        ", ".join(filter(None, remarks)),
    )


def _standing(review: Review) -> str:
    if review.landed:
        return f"Landed: {review.base} has all of this work."
    conflicts = (
        f" It conflicts with {review.base} in {name_list(review.conflicts)}." if review.conflicts else ""
    )
    nothing = "" if review.changed else "No changes. "
    return f"{nothing}{review.ahead} ahead of {review.base}, {review.behind} behind.{conflicts}"


def _plain(line: str) -> str:
    return line if line.isprintable() else "\t".join(map(printable, line.split("\t")))


def _print_patch(patch: Iterable[bytes]) -> None:
    """A piece at a time, since one line may be as long as its file."""
    colored, start = sys.stdout.isatty(), ""  # `start` is how the current line began
    for text in codecs.iterdecode(patch, "utf-8", errors="surrogateescape"):
        for piece in io.StringIO(text, newline="\n"):
            start = (start + piece)[: len("diff ")]
            shown = _plain(piece.removesuffix("\n"))
            if colored and (start == "diff " or start[0] in _COLORS):
                shown = click.style(shown, fg=_COLORS.get(start[0]), bold=start == "diff " or None)
            if piece.endswith("\n"):
                shown, start = f"{shown}\n", ""
            sys.stdout.write(shown)


def offer_memory(agent: Agent) -> None:
    if connect().memory_additions(agent):
        name = agent.record.name
        say(f"{name} has added to its memory. `agentdeck memory {name}` shows that, for you to keep.")


@click.command()
@name_argument
@json_option
@click.option(
    "--check", "run_first", is_flag=True, help="Run `worktree.check` in its sandbox; exit 1 if that fails."
)
@_committed_only_option
@_into_option
def evidence(name: str, as_json: bool, run_first: bool, committed_only: bool, into: str | None) -> None:
    """Show which tests, linters and builds an agent ran, and what it reached.

    \b
    Example:
      agentdeck evidence refunds --check
    """
    machine, agent = connect(), agent_named(name)

    def echo(line: str) -> None:
        print(_plain(line), file=sys.stderr)

    look = partial(machine.review, agent, into=into, committed_only=committed_only)
    failed = run_first and machine.run_check(agent, look(), echo).exit_code
    found = machine.evidence(agent, look())
    if as_json:
        print_json(found)
    else:
        rows = [(f"observed {run.kind}", _describe(run)) for run in found.runs] or [
            ("observed", "no test, lint or build command")
        ]
        if check := found.check:
            end = describe_end(check.exit_code, True, _clock(check.time), found.changed_since_check)
            rows.insert(0, ("your check", f"{check.command} {end}"))
        rows += [("reached", host) for host in found.hosts] + [("granted", path) for path in found.paths]
        rows += [("memory", path) for path in found.memory]
        for label, text in rows:
            print(f"{label:<15} {printable(text)}")
    if failed:
        raise UserError(f"The check exited with status {failed}.")


def _describe(run: Run) -> str:
    return f"{run.title} {describe_end(run.exit_code, run.ended, _clock(run.time), run.changed_since)}"


def _clock(moment: float) -> str:
    return time.strftime("%H:%M" if time.time() - moment < 86400 else "%b %d %H:%M", time.localtime(moment))


@click.command()
@name_argument
@json_option
def checkpoints(name: str, as_json: bool) -> None:
    """List the states of an agent's worktree, saved at the end of each turn.

    \b
    Example:
      agentdeck checkpoints refunds
    """
    found = connect().checkpoints(agent_named(name))
    if as_json:
        print_json([{"number": each.number, "time": each.time, "label": each.label} for each in found])
    else:
        print_table(
            ("NUMBER", "TIME", ""), ((str(each.number), _clock(each.time), each.label) for each in found)
        )


@click.command()
@name_argument
@click.argument("number", type=int)
def rollback(name: str, number: int) -> None:
    """Put an agent's files back as they were at a checkpoint. Its commits stay.

    \b
    Example:
      agentdeck rollback refunds 2
    """
    done = connect().roll_back(agent_named(name), number)
    say(f"Rolled back to checkpoint {number}. `agentdeck rollback {name} {done.undo}` undoes that.")
    for remark in done.remarks:
        say(remark)
