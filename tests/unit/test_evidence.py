import pytest

from agentdeck.model.evidence import classify


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        (".venv/bin/python3.12 -m pytest -q", "test"),
        ("node /usr/bin/npm run test:unit", "test"),
        ("node --test", "test"),
        ("cargo test --lib", "test"),
        ("scripts/test", "test"),
        ("python3 test_cart.py", "test"),
        ("cargo clippy", "lint"),
        ("ruff check .", "lint"),
        ("go build ./...", "build"),
        ("make -j4 CC=clang", "build"),
        ("/usr/bin/test -f x", None),
        ("bash -c pytest", None),
        ("grep pytest README.md", None),
        ("pytest --version", None),
        ("npm install jest", None),
        ("make clean", None),
        ("python3", None),
        ("", None),
    ],
)
def test_commands_are_told_by_kind(command, kind):
    found = classify(command.split())
    assert (found and found[0]) == kind
