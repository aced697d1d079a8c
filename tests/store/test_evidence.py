import pytest

from agentdeck.store.run_commands import classify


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
        ("make -j 4 test", "test"),
        ("make -C api -f ci.mk clean test", "test"),
        ("make -j 4", "build"),
        ("npm --prefix web test", "test"),
        ("yarn workspace web run lint", "lint"),
        ("cargo +nightly test", "test"),
        ("./gradlew clean :app:test", "test"),
        ("python3 -u -m pytest -n 4", "test"),
        ("bash -ex test.sh", "test"),
        ("bash -euo pipefail test.sh", "test"),
        ("python3 -W ignore -X dev -m unittest", "test"),
        ("python3 -Werror -um pytest", "test"),
        ("python3 -mpytest", "test"),
        ("node --experimental-vm-modules node_modules/.bin/jest", "test"),
        ("node --import tsx --test", "test"),
        ("python3 -W ignore -c pytest", None),
        ("make -n test", None),
        ("make -kn test", None),
        ("make test --dry-run", None),
        ("make -i test", None),
        ("make -C test clean", None),
        ("pytest " + "a " * 50 + "--collect-only", None),
        ("cargo test --no-run", None),
        ("go test -list .", None),
        ("mvn verify -DskipTests", None),
        ("playwright install", None),
        ("ruff format", None),
        ("bash -n test.sh", None),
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
