import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdeck.api.errors import UserError
from agentdeck.config.env_files import read_env_files

SAMPLE = """# keys
export A=1
  B = two words  # why
C="line\\nbreak \\"quoted\\" # kept"  # dropped
D='$HOME\\n'

E=
F=a#b=c
G="first
second"
H=büro"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_the_usual_forms(home, encoding, newline):
    (home / "a").write_text(SAMPLE, encoding, newline=newline)
    assert read_env_files([home / "a"]) == {
        "A": "1",
        "B": "two words",
        "C": 'line\nbreak "quoted" # kept',
        "D": "$HOME\\n",
        "E": "",
        "F": "a#b=c",
        "G": "first\nsecond",
        "H": "büro",
    }


def test_the_later_file_wins(home):
    (home / "a").write_text("A=1\nB=1")
    (home / "b").write_text("B=2")
    assert read_env_files([home / "a", str(home / "b")]) == {"A": "1", "B": "2"}


@pytest.mark.parametrize(
    "line",
    ["hunter2", "A: hunter2", "1A=hunter2", 'A="hunter2', "A='hunter2'x", "A=hunter2\0", "A=“hunter2”"],
)
def test_an_error_has_the_line_but_not_the_value(home, line):
    (home / "a").write_text(f"OK='two\nlines'\n{line}\n")
    with pytest.raises(UserError, match=f"^{home}/a:3: ") as caught:
        read_env_files([home / "a"])
    assert "hunter2" not in str(caught.value)


def test_an_invisible_character_is_named(home):
    (home / "a").write_text("A=1\n\ufeffB=2\n")  # two files, joined
    with pytest.raises(UserError, match=r":2: .*U\+FEFF"):
        read_env_files([home / "a"])


def test_a_missing_file_and_a_value_too_long_to_pass_are_refused(home):
    with pytest.raises(UserError, match="no such file"):
        read_env_files([home / "a"])
    (home / "a").write_text("A=" + "x" * 200_000)
    with pytest.raises(UserError, match="128 KiB"):
        read_env_files([home / "a"])


@given(value=st.text(st.characters(codec="utf-8", exclude_characters="\0\r")))
def test_any_value_survives_double_quotes(home, value):
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    (home / "a").write_text(f'A="{escaped}"\nB=after')
    assert read_env_files([home / "a"]) == {"A": value, "B": "after"}
