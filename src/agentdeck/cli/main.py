"""The `agentdeck` command: what surrounds every one of its commands."""

import os
import sys

from agentdeck.system.loading import loading


def _fill_closed_streams() -> None:
    """Or the next file that is opened, such as an agent's lock, would be taken for one of them."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
        name = ("stdin", "stdout", "stderr")[descriptor]
        setattr(sys, name, open(descriptor, "w" if descriptor else "r", closefd=False))  # noqa: SIM115
    os.close(descriptor)


def _dispatch(arguments: list[str]) -> None:
    instruction = os.environ.get("_AGENTDECK_COMPLETE")
    if arguments[:2] == ["run", "--"] and arguments[2:] and not instruction:
        # Scripts call this in loops. It has nothing to parse, and click is slow to load.
        from agentdeck.cli.foreground import run_and_exit

        run_and_exit(arguments[2:])
    with loading():
        from agentdeck.cli.group import agentdeck
    if instruction:
        from agentdeck.cli.completion import answer_shell

        answer_shell(agentdeck, instruction)
    else:
        agentdeck(arguments, prog_name="agentdeck")


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":  # no accented path, prompt or setting could be used
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    _fill_closed_streams()
    if sys.stdout.encoding != "utf-8":  # a legacy locale has no arrows
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        if sys.platform not in ("linux", "darwin"):
            from agentdeck.api.errors import UserError  # not earlier: `run` loads the libraries its own way

            raise UserError("agentdeck runs on Linux and macOS. On Windows, use WSL2.")
        _dispatch(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)  # as a shell reports it
    except Exception as error:
        try:
            from agentdeck.cli.output import say
            from agentdeck.system.failures import describe_failure
        except OSError:  # out of descriptors
            sys.exit(f"agentdeck: {error}")
        say(describe_failure(error))
        sys.exit(1)
    finally:
        try:
            sys.stdout.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):  # that is only `agentdeck trace NAME | head`
                sys.exit(f"agentdeck: Cannot write the output: {error.strerror}.")
