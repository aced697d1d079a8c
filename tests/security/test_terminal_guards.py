"""No escape sequence of an agent's reaches the user's terminal."""

import pytest

from agentdeck.api.screen import Pen, Row, Run
from agentdeck.config.schema import Notify
from agentdeck.tui.engine.display import alert_sequence
from agentdeck.tui.engine.rows import row_codes
from agentdeck.tui.theme.files import plain_theme
from agentdeck.tui.theme.styles import Styles
from tests.support.outer_terminal import PlainTerminal

pytestmark = pytest.mark.guard


HOSTILE = (
    "\x1b]0;CANARY\x07\x1b]52;c;Q0FOQVJZ\x07\x1b]1337;File=CANARY\x07\x1b_GCANARY\x1b\\"
    "\x1b]777;notify;CANARY;x\x07"
    "\x1b]8;;file:///CANARY\x1b\\x\x1b]8;;\x1b\\\x1b]52;c;?\x07\x1b[21t"
)


def test_no_sequence_gets_through_and_the_clipboard_needs_consent(world, recorder, dashboard):
    with PlainTerminal(["bash", "-c", 'printf %s "$0" DONE; read', HOSTILE], world.repo) as unguarded:
        unguarded.see("DONE")
        assert b"CANARY" in unguarded.received and unguarded.clipboard == ["CANARY"]
    recording, terminal = recorder(output=f"|{HOSTILE}\x1b[cDONE"), dashboard()
    terminal.see("READY")
    terminal.send("|")
    terminal.see("DONE", "offers 6 characters")
    terminal.until(lambda: recording.read() == b"|\x1b[?62;22c", "no answer but to the harmless query")
    assert b"CANARY" not in terminal.received and b"]52;" not in terminal.received
    terminal.command("y")
    terminal.see("Copy this?", "CANARY")
    assert terminal.clipboard == []
    terminal.send("\r")
    terminal.until(lambda: terminal.clipboard == ["CANARY"])


def test_only_plain_web_links_and_no_controls_are_written_out():
    def codes(text, link):
        return row_codes(Row((Run(text, Pen(link=link)),)), 9, 0, Styles(plain_theme(), {}))

    assert "\x1b]8;;https://example.test/a\x1b\\" in codes("a", "https://example.test/a")
    for link in (
        "file:///bin/sh",
        "vscode://run",
        "https://example.test/\x1b]52;",
        "https://example.test/\x9c",
    ):
        assert "]8;" not in codes("a", link)
    assert "a��b" in codes("a\x9b\u202eb", "")


def test_an_alert_cannot_carry_a_sequence_of_the_agents():
    sequence = alert_sequence(Notify(terminal=True), "t", "a;b\x07\x1b]52;c;eA==\x9c")
    assert sequence == "\x1b]777;notify;t;a,b\\x07\\x1b]52,c,eA==\\x9c\x1b\\\a"
