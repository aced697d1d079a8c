"""Planted secrets go, harmless lines stay, and what is left still parses."""

import json
import random
import string
import subprocess
import time
import tomllib

import pytest

from agentdeck.security.credentials.recognition import find_secrets, is_secret
from agentdeck.security.credentials.scrubbing import scrub


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


LABEL = "OPENSSH PRIVATE KEY-----"
KEY = f"-----BEGIN {LABEL}\n{made_up(70)}\n{made_up(64)}\n-----END {LABEL}"

# `@@` stands for a secret that only its name or its use gives away.
SHELL = [
    "export MYSQL_PWD=@@",
    "export BW_SESSION='@@'",
    'export OPENAI_API_KEY2="@@"',
    "typeset -gx GITHUB_TOKEN_WORK=@@",
    "export A=1 BORG_PASSPHRASE='two words @@' B=2",
    "DB_PASS='it'\\''s @@'",
    "DB_PASS=$'a\\'b @@'",
    'DB_PASS="pre"@@',
    "DB_PASS=\\\n@@",
    'APP_SECRET="first\n@@\nlast"',
    ': "${NPM_TOKEN:=@@}"',
    "# export OLD_TOKEN=@@ isn't used",
    "export SLACK_WEBHOOK_URL=https://hooks.example.test/services/T0/B0/@@",
    'export STORAGE="AccountName=a;AccountKey=@@;Suffix=x"',
    'export MAVEN_OPTS="-Xmx1g -Ddb.password=@@"',
    "export FEED='https://example.test/feed?user=me&access_token=@@&x=1'",
    "export REDIS_URL=redis://:@@@db.example.test",
    "alias prod='mysql -u root -p@@ shop'",
    "alias prod=\"mysql -u root -p'@@' shop\"",
    "alias prod='psql \"host=db password=@@\"'",
    "alias deploy='GH_TOKEN=@@ make'",
    "alias deploy=\"GH_TOKEN='@@' make\"",
    'alias deploy="GH_TOKEN=\\"@@\\" make"',
    "alias api='curl -H \"Authorization: Bearer @@\" https://api.example.test'",
    "export JWT_SIGNING_KEY=@@ NO_REPLY_PASSWORD=@@ VAULT_SECRET_ID=@@",
    "export API_TOKEN=$(echo @@ | base64 -d)",
    "export http_proxy=me:@@@proxy.example.test:8080 DB='Uid=sa;Pwd=@@;'",
    "API_KEYS=(@@\n  '@@')",
    "zstyle ':tool' api-token '@@'",
    "alias a='lftp -u me,@@ host' b='sqlcmd -U sa -P @@' c='xfreerdp /u:me /p:@@'",
    "alias nas='sshpass -p @@ ssh nas'",
    "f() {\n  curl -s \\\n    -u me:@@ https://example.test\n}",
    "f() { curl -H 'X-Api-Key: @@' https://example.test; }",
    'f() { curl -d \'{"user": "me", "password": "@@"}\' https://example.test; }',
    'f() { curl -d "{\\"password\\": \\"@@\\"}" https://example.test; }',
    "f() { local password=@@; tool --token @@ --password=@@; }",
    "f() { echo @@ | docker login --password-stdin; docker login -u me -p @@; }",
    "f() { redis-cli -h db -a @@; echo '@@' | sudo -S true; }",
    "f() { npm config set //registry.example.test/:_authToken @@; }",
    "f() { cat <<EOF\npassword: @@\nEOF\n}",
]
PLANTED = [
    *((".bashrc", line) for line in SHELL),
    ("config.fish", "set -gx GH_TOKEN @@"),
    ("config.fish", "function f\n  set --export DB_PASSWORD 'it\\'s\n@@'\n  env API_KEY=@@ tool\nend"),
    ("config.fish", "abbr prod 'mysql -p@@'"),
    ("config.toml", '[env]\nGH_PAT = "@@"\nDB_PASS = \'@@\' # mine\nAPP_SECRET = """\n@@\n"""'),
    ("config.toml", 'corp = { url = "https://example.test", token = "@@" }'),
    (
        "state.json",
        '{"env_vars": {"HF_TOKEN": "@@"}, "args": ["--token", "@@", "https://u:@@@example.test"]}',
    ),
    (
        "init.lua",
        'vim.env.OPENAI_API_KEY = "@@"\nsetup({ api_key = [[@@]] })\nvim.fn.setenv("GH_TOKEN", "@@")',
    ),
    (".vimrc", "let g:gist_token = '@@'\nlet $API_KEY=\"@@\"\n\" let g:old_token = '@@'"),
    ("tool.py", 'PASSWORD = b"@@"\nAPI_TOKEN: str = "@@"\nos.environ.get("API_TOKEN", "@@")'),
    ("config.yml", "db:\n  password: @@\n  secret: |\n    one\n    @@\n  host: db"),
    ("settings.xml", "<server><password>@@</password></server>"),
    ("settings.xml", "<password>\r\n  @@\r\n</password><passphrase><![CDATA[<@@]]></passphrase>"),
    ("settings.xml", "<password>$@@</password><password>{@@}</password><password><!-- new -->@@</password>"),
    ("settings.xml", "<gpg.passphrase>@@</gpg.passphrase><!-- <sonar.token>@@</sonar.token> -->"),
    (
        "settings.xml",
        "<name>Private-Token</name>\n<value>@@</value><name>Authorization</name><value>@@</value>",
    ),
    (".env", "\ufeffAPI_TOKEN=@@\r\nACME=@@\r\nDB_PASSWORD = @@\r\n"),
    ("openai.key", "@@"),
    ("github_token", "@@"),
]
SHAPED = [
    "ghp_" + made_up(36),
    "AKIA" + made_up(16, string.ascii_uppercase),
    "sk-ant-api03-" + made_up(90),
    "glpat-" + made_up(20),
    "xoxb-" + "123456789012-1234567890123-" + made_up(24),
    f"eyJ{made_up(20)}.eyJ{made_up(40)}.{made_up(43)}",
    KEY,
]
HARMLESS = r"""
export KEYTIMEOUT=1 DESKTOP_SESSION=gnome-classic TMUX_SESSION=main-work OLDPWD=/somewhere/else
export GH_TOKEN=$(gh auth token) NPM_TOKEN="$(pass show npm)" API_KEY=`cat ~/.key` A_TOKEN="$OTHER_TOKEN"
export SSH_KEY=~/.ssh/id PASSWORD_STORE_DIR=/data/pass SSH_ASKPASS=ksshaskpass GPG_KEY=0123456789ABCDEF
export TOKENIZERS_PARALLELISM=false THINKING_TOKENS=32000 CLAUDE_CODE_MAX_OUTPUT_TOKENS=64000
export AWS_PROFILE=work-admin API_KEY_FILE=keys/api.txt USE_TOKEN=true DB_PASSWORD=op://work/db/password
export COMMIT=3f786850e387550fdab836ed7e6dc881de23001b JAVA_HOME=/usr/lib/jvm/java-17-openjdk-amd64
export PATH="$HOME/bin:$PATH" LS_COLORS='di=01;34:ln=01;36' FZF_DEFAULT_OPTS='--bind=ctrl-k:up --height 40%'
alias gettoken='gh auth token' pass='gopass' db='mysql -u root -p shop' m='mkdir -p some/where'
alias api='curl -H "Authorization: Bearer $TOKEN" -u "$USER:$PASS" https://example.test'
alias clone='git clone ssh://git@example.test/x' up='docker run -p 8080:80 image'
_arguments '--token=[the token to use]:token' '--password=:password' '-t[set password timeout]'
echo "usage: login <password> here"; cat </dev/null
login() {
  read -rsp "Password: " password; echo "done"
  token=$(grep "TOKEN=" file | cut -d"=" -f2); local key="$1" secret=
  [[ $token == expired ]] && echo "usage: login --token TOKEN"
  case $1 in --password=*) password="${1#*=}" ;; esac
  export API_TOKEN="${API_TOKEN:-$token}" AUTH_HEADER="Bearer $token"
}
"""
PARSERS = {".bashrc": (["bash", "-n"], ["zsh", "-fn"]), "config.fish": (["fish", "--no-config", "-n"],)}


def assert_parses(path, text):
    for command in PARSERS.get(path, ()):
        subprocess.run(command, input=text, text=True, check=True)
    if path.endswith((".toml", ".json")):
        (tomllib if path.endswith(".toml") else json).loads(text)


@pytest.mark.parametrize(("path", "template"), PLANTED)
def test_a_secret_is_known_by_its_name_or_its_use(path, template):
    text = template.replace("@@", "CANARY-x7Qz") + "\n"
    assert_parses(path, text)
    scrubbed = scrub(path, text.encode())
    assert b"CANARY" not in scrubbed.data
    assert scrubbed.withheld
    assert "CANARY" not in repr(scrubbed.withheld)
    assert_parses(path, scrubbed.data.decode())


@pytest.mark.parametrize("token", SHAPED, ids=range(len(SHAPED)))
def test_a_secret_is_known_by_its_shape(token):
    text = f"WORK='{token}'\nf() {{ tool \"{token}\"; }}\ncat <<EOF\n{token}\nEOF\necho last\n"
    clean = scrub(".bashrc", text.encode()).data.decode()
    assert max(token.split(), key=len)[-12:] not in clean
    assert clean.endswith("EOF\necho last\n")
    assert_parses(".bashrc", clean)
    assert is_secret("WORK", token)


def test_a_random_value_needs_no_name():
    assert is_secret("ACME", made_up(40))
    assert not is_secret("ACME", "SomeLongCamelCaseName2ForTheThing")


def test_harmless_lines_stay():
    assert_parses(".bashrc", HARMLESS)
    assert find_secrets(HARMLESS, ".bashrc") == []


def test_the_rest_of_a_line_still_runs():
    text = b"export A=1 DB_PASSWORD='x\ny' B=2; f() { echo $A$B${DB_PASSWORD}; }; f\n"
    assert subprocess.check_output(["bash"], input=scrub(".bashrc", text).data) == b"12\n"


def test_lines_are_counted_and_other_bytes_are_kept():
    scrubbed = scrub("/x/.zshrc", b"# \xff\r\n\r\nexport GH_TOKEN=abc\r\n")
    assert scrubbed.data == b'# \xff\r\n\r\nexport GH_TOKEN="${GH_TOKEN-}"\r\n'
    assert [(each.line, each.name) for each in scrubbed.withheld] == [(3, "GH_TOKEN")]


@pytest.mark.full
@pytest.mark.parametrize(
    "piece",
    ["a", "a=", "token=", "aB1", '"', "://", "a: '", "curl ", "BEGIN PRIVATE KEY ", "sk-", "a-1", " "],
)
@pytest.mark.parametrize("path", [".bashrc", "x.toml"])
def test_no_text_makes_the_search_hang(piece, path):
    start = time.process_time()
    find_secrets(piece * (100_000 // len(piece)), path)
    assert time.process_time() - start < 3
