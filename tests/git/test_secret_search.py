import pytest

from agentdeck.git.review.secret_search import SecretSearch

TOKEN = "ghp_" + "a1B2" * 9


def search(text, step=1 << 16):
    finder, data = SecretSearch(), text.encode()
    for start in range(0, len(data), step):
        finder.feed(data[start : start + step])
    return [secret.line for secret in finder.finish()]


@pytest.mark.parametrize(
    "line",
    [
        TOKEN,
        "id = AKIA" + "ABCD1234" * 2,
        "-----BEGIN OPENSSH " + "PRIVATE KEY-----",
        "use sk-ant-" + "api03-" + "x1" * 20,
        "postgres://app:s3cr3tpass@db.example.test/app",
        "export DB_PASSWORD=c0rrect4horse9",
        '  "apiKey": "f00dfeedf00dfeed",',
    ],
)
@pytest.mark.parametrize("step", [1, 7, 1 << 16])
def test_a_secret_is_found_however_the_file_is_cut(line, step):
    assert search(f"first\n\n{line}\nlast", step) == [3]


@pytest.mark.parametrize(
    "line",
    [
        'token = os.environ["GITHUB_TOKEN"]',
        "password = read_password_v2(prompt)",
        "API_KEY=your-key-goes-here",
        'cache_key = "a1b2c3d4e5f6a7b8"',
        '"integrity": "sha512-' + "Ab1+" * 22 + '"',
        "postgres://user:password@localhost/app",
        "task-ant-colony-optimisation-for-routes",
    ],
)
def test_ordinary_code_is_not(line):
    assert search(line) == []


def test_a_secret_far_into_one_long_line():
    assert search("\n" + "word " * 100_000 + TOKEN + " word" * 1000) == [2]
