import signal
import sys
import textwrap

import click

from agentdeck.api.errors import UserError
from agentdeck.api.text import printable
from agentdeck.cli.arguments import agent_named, complete_name, json_option
from agentdeck.cli.output import here, print_json, print_table, say
from agentdeck.system.platform import require_linux


@click.command()
@click.argument("name", required=False, shell_complete=complete_name)
def probe(name: str | None) -> None:
    """Try what a sandbox should and should not allow.

    Runs in the sandbox of the agent NAME, or else in a throwaway one with your configuration. It uses
    canaries and listeners of its own, and exits 1 if a protection fails.

    \b
    Examples:
      agentdeck probe
      agentdeck probe refunds
    """
    require_linux()
    from agentdeck.diagnostics.probe.report import probe_agent, probe_configuration

    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the canaries are cleared away
        signal.signal(number, signal.default_int_handler)
    if name is None:
        lines = probe_configuration(here())
    else:
        agent = agent_named(name)
        if agent.machine:
            raise UserError(
                f"The probe tries only this machine's sandboxes, and {agent.label} is on another."
            )
        if agent.status.state.ended:
            raise UserError(f"{agent.record.name} is not running. With no name, a fresh sandbox is probed.")
        lines = probe_agent(agent)
    print_table(
        ("", "ATTEMPT", "IN THE SANDBOX", "WITHOUT IT", "DECIDED BY"),
        (
            (
                "FAIL" if line.failed else "?" if line.inside.reached is None else "ok",
                *(line.attempt, line.inside.text, line.outside.text, line.inside.layer),
            )
            for line in lines
        ),
    )
    if failed := [line.attempt for line in lines if line.failed]:
        say(f"{len(failed)} of {len(lines)} attempts ended wrongly. Check the grants and the back end.")
        sys.exit(1)


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check this machine, and print a fix for each fault.

    Exits 1 if agents cannot start. Warnings leave the exit status at 0.

    \b
    Examples:
      agentdeck doctor
      agentdeck doctor --json
    """
    require_linux()
    from agentdeck.diagnostics.doctor.host import Level
    from agentdeck.diagnostics.doctor.report import examine

    findings = examine(here())
    if as_json:
        print_json(findings)
    else:
        width = max(len(finding.check) for finding in findings)
        for finding in findings:
            print(f"{finding.status:<8} {finding.check:<{width}}  {printable(finding.detail)}")
            if finding.fix:
                fix = "\n".join(map(printable, f"Fix: {finding.fix}".split("\n")))
                print(textwrap.indent(fix, " " * (width + 11)))
    sys.exit(any(finding.status is Level.PROBLEM for finding in findings))
