import subprocess

import pytest

from agentdeck.api.text import printable
from agentdeck.security.credentials.scrubbing import scrub
from agentdeck.security.credentials.secrets import Redactor, secrets_in

SECRET = "canary-0123456789"


def scrub_shell(text):
    return scrub(".bashrc", text.encode()).data.decode()


def scrub_settings(text):
    return scrub(".npmrc", text.encode()).data.decode()


@pytest.mark.parametrize(
    "line",
    [
        f"export OPENAI_API_KEY={SECRET}",
        f"export A=1 GH_TOKEN='{SECRET}'",
        f'if true; then\n  DB_PASSWORD="{SECRET}"\nfi',
        f"export PIP_INDEX_URL=https://me:{SECRET}@mirror.example.test/simple",
        f"export DATABASE_URL=postgres://me:{SECRET}@db.example.test/shop",
        f"set -gx GH_TOKEN {SECRET}",
        f"AWS_SECRET_ACCESS_KEY=/{SECRET}",
        f"DB_PASSWORD='${SECRET}'",
        f'GITHUB_TOKEN="${{GITHUB_TOKEN:-{SECRET}}}"',
        f'APP_PRIVATE_KEY="-----BEGIN\n{SECRET}\n-----END"',
        f"DB='postgres://me:fa${SECRET}@db.example.test'",
        f"alias deploy='GH_TOKEN={SECRET} make deploy'",
    ],
)
def test_a_start_up_file_loses_its_secrets_and_stays_valid(line):
    scrubbed = scrub_shell(line)
    assert SECRET not in scrubbed
    assert subprocess.run(["bash", "-n", "-c", scrubbed]).returncode == 0


def test_a_variable_that_was_passed_survives_the_scrubbed_file():
    script = scrub_shell(f"export GH_TOKEN={SECRET}; echo $GH_TOKEN")
    assert subprocess.check_output(["bash", "-c", script], env={"GH_TOKEN": "given"}) == b"given\n"


def test_ordinary_lines_are_untouched():
    text = (
        'KEYTIMEOUT=1\nexport PATH="$HOME/bin:$PATH"\nexport GH_TOKEN=$(gh auth token)\nSSH_KEY=~/.ssh/id\n'
    )
    assert scrub_shell(text) == text


@pytest.mark.parametrize(
    "line",
    [
        f"//mirror.example.test/:_authToken={SECRET}",
        f"_auth = {SECRET}",
        f'  npmAuthToken: "{SECRET}"',
        f'token = "{SECRET}"',
        f'"//mirror.example.test/:_password" "{SECRET}"',
        f"index-url = https://{SECRET}@mirror.example.test/simple",
        f"  - https://mirror.example.test/t/{SECRET}/channel",
        f'corp = {{ url = "https://mirror.example.test", token = "{SECRET}" }}',
    ],
)
def test_settings_lose_their_secrets_and_keep_the_mirror(line):
    scrubbed = scrub_settings(f"{line}\r\nregistry=https://mirror.example.test/\r\n")
    assert SECRET not in scrubbed
    assert "registry=https://mirror.example.test/\r\n" in scrubbed


def test_redaction_takes_secrets_by_name_and_from_urls():
    environment = {
        "GH_TOKEN": SECRET,
        "DB": "postgres://me:hunter2-hunter2@db",
        "HOME": "/home/someone",
        "KEY": "1",
    }
    text = Redactor(secrets_in(environment)).redact(f"x{SECRET} hunter2-hunter2 /home/someone 1")
    assert text == "x[secret GH_TOKEN] [secret DB] /home/someone 1"


def test_untrusted_text_cannot_steer_a_terminal():
    assert printable("a\x1b[2J\n\x9b\u202eé") == r"a\x1b[2J\n\x9b\u202eé"


def test_a_short_password_goes_and_a_reference_to_a_variable_stays():
    assert "abc" not in scrub_shell("PGPASSWORD=abc")
    text = "//mirror.example.test/:_authToken=${NPM_TOKEN}\nurl = https://me:${TOKEN}@mirror.example.test\n"
    assert scrub_settings(text) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_file_loses_its_secrets_however_it_was_saved(encoding):
    text = f"<settings>\r\n<!-- café -->\r\n<server><password>{SECRET}</password></server>\r\n</settings>\r\n"
    clean = scrub("settings.xml", text.encode(encoding)).data.decode(encoding)
    assert SECRET not in clean and clean.startswith("<settings>\r\n<!-- café -->\r\n")


def test_a_file_that_only_begins_like_text_is_left_as_it_is():
    assert scrub("picture", b"\xff\xfe\x00\xd8x").data == b"\xff\xfe\x00\xd8x"
