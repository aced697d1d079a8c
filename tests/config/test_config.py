import os
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from agentdeck.api.card import path_entry
from agentdeck.api.errors import UserError
from agentdeck.api.requests import AccessKind
from agentdeck.config.edit import change_project, remember_answer, set_value
from agentdeck.config.load import agent_overrides, answers_path, config_path, load_config
from agentdeck.config.schema import Config
from agentdeck.config.trust import trust
from agentdeck.security.policy.logins import login_matches

SAMPLE = """# mine
theme = "nord"  # calm

[sandbox.network]
allow = [
  "a.test",  # docs
]

[sandbox.files]
read = ["~/büro"]
"""
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no-last-line-end": lambda text: text.rstrip().encode(),
}
# Each of these, and the form that an edit leaves it in.
TIDIED = {
    "utf-16-be": (lambda text: f"\ufeff{text}".replace("\n", "\r\n").encode("utf-16-be"), SAVED_AS["utf-16"]),
    "mixed-line-ends": (lambda text: text.replace("\n", "\r\n", 2).encode("utf-8-sig"), SAVED_AS["bom-crlf"]),
}
FORMS = {name: (save, save) for name, save in SAVED_AS.items()} | TIDIED


def configure(content):
    config_path().parent.mkdir(parents=True, exist_ok=True)
    config_path().write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def repo(home):
    (home / "shop").mkdir()
    return home / "shop"


def test_everything_is_optional(repo):
    config = load_config(repo)
    assert config == Config()
    assert (config.sandbox.limits.memory_bytes, config.sandbox.limits.min_free_disk_bytes) == (2**33, 2**31)


@pytest.mark.parametrize("save", [save for save, _ in FORMS.values()], ids=FORMS)
def test_a_file_reads_the_same_however_it_was_saved(home, save):
    configure(save(SAMPLE))
    config = load_config(None)
    assert (config.theme, config.sandbox.files.read) == ("nord", (f"{home}/büro",))


@pytest.mark.parametrize("start", ["", "./", "~/", "{home}/"])
def test_a_profiles_paths_start_at_the_home_however_they_are_written(home, start):
    start = start.format(home=home)
    configure(
        f"""[agents.mine]
        state = ["{start}.büro/"]
        copy = ["{start}.büro/my settings.json"]
        conversation.files = "{start}.büro/*.jsonl"
        presets = [{{ file = "{start}.büro/a.json", key = "b", value = {{ file = "~/kept" }} }}]
        [[agents.mine.logins]]
        file = "{start}c"
        hosts = []
        tokens = ["t"]
        account = {{ file = "{start}d", key = "e" }}
        """
    )
    profile = load_config(None).agents["mine"]
    assert (profile.state, profile.copy) == ((".büro",), (".büro/my settings.json",))
    assert (profile.conversation.files, profile.presets[0].file) == (".büro/*.jsonl", ".büro/a.json")
    assert (profile.logins[0].file, profile.logins[0].account.file) == ("c", "d")
    assert profile.presets[0].value == {"file": "~/kept"}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('\nthme = "x"', 2, "thme: unknown key. Did you mean theme?"),
        ("[sandbox]\n\n[sandbox.netwrok]\nallow = []", 3, "Did you mean network?"),
        ('[sandbox]\nallow = ["a.test"]', 2, "Did you mean sandbox.network.allow or"),
        (
            "[agents.a]\ncommand = []\n[agents.b]\ncomand = []",
            4,
            "agents.b.comand: unknown key. Did you mean",
        ),
        ("[sandbox.limits]\nzzz = 1", 2, "The keys here are memory, processes, min_free_disk."),
        ('[sandbox]\nnested = "yes"', 2, "expected true or false, got a string"),
        ('[sandbox]\nbackend = "docker"', 2, "one of bwrap, podman, none"),
        ('sandbox.home = "open"', 1, "one of guarded, casual, bare"),
        ("[sandbox]\nask_timeout = nan", 2, "expected a number >= 0"),
        ('[sandbox.network]\nallow = "a.test"', 2, "expected a list, got a string"),
        ('[sandbox.network]\ndeny = [\n "a.test",\n "https://b.test",\n]', 4, "is not a host"),
        ('[sandbox.limits]\nmemory = "lots"', 2, "is not a size"),
        ("[sandbox.limits]\nmemory = 8", 2, "a number and a unit"),
        ('[sandbox.files]\nhide = ["~/*.pem"]', 2, "wildcards are not expanded"),
        ('[sandbox.files]\ndeny = ["~/keys/*"]', 2, "wildcards are not expanded"),
        ('[sandbox.files]\nread_only = ["~/docs/*.md"]', 2, "wildcards are not expanded"),
        ('[sandbox.files]\ndeny = [" ~/.gitconfig"]', 2, "begins or ends with a space"),
        ('[sandbox.logins]\ndeny = ["push to git.example.test/team/*"]', 2, "is not a use of a login"),
        ('[sandbox.logins]\ndeny = ["push to https://git.example.test/a"]', 2, "is not a use of a login"),
        ('[sandbox.credentials.a]\nhosts = ["example.test/a/*"]\nvariable = "A"', 2, "takes no wildcard"),
        ('[worktree]\nreuse = ["../build"]', 2, "inside the repository"),
        ('[worktree]\nbranch = "$USER/{name}"', 2, "variables are not expanded"),
        ('[sandbox.files]\nhide = ["$HOME/x"]', 2, "variables are not expanded"),
        ('[sandbox.files]\nwrite = [""]', 2, "cannot be empty"),
        ('[sandbox.env]\npass = ["TOKEN=hunter2"]', 2, "just the name"),
        ('[worktree]\ncopy = ["../x"]', 2, "inside the repository"),
        ('[worktree]\nsetup = """\nthme = 1\n"""\nthme = 1', 5, "unknown key"),
        ('theme = "a"\ntheme = nord\n', 2, "not valid TOML"),
        ('theme = "a"\n"\\u001b[2J" = 1', 2, "\\x1b[2J"),
        (b'\ntheme = "caf\xe9"', 2, "not UTF-8"),
        ('\ntheme = "a\0"', 2, "NUL character"),
        ('\ntheme =\xa0"a"', 2, "U+00A0 (no-break space)"),
        ("\ntheme = “a”", 2, "typographic quote"),
        ('theme = "a"\n\ufeff[sandbox]', 2, "U+FEFF"),
        ("\ntheme = harbor", 2, "needs quotes"),
        ('\nsandbox.files.read = ["C:\\Users\\me"]', 2, "backslash"),
        ('```toml\ntheme = "a"\n```', 1, "Markdown"),
        ('[agents.a]\nstate = ["../b"]', 2, "inside your home"),
        ('[agents.a]\ncopy = ["~"]', 2, "inside your home"),
        ('[agents.a]\nscripts = [\n{ file = "/etc/a.json", key = "b" }]', 3, "inside your home"),
        ('[agents.a]\nhosts = ["https://a.test/v1"]', 2, "is not a host"),
        ('[agents.a.providers.b]\nhosts = ["a b"]', 2, "is not a host"),
        ('[agents.a]\npass = ["TOKEN=hunter2"]', 2, "just the name"),
    ],
)
def test_an_error_names_file_line_and_cause(text, line, cause):
    configure(text)
    with pytest.raises(UserError) as caught:
        load_config(None)
    message = str(caught.value)
    assert message.startswith(f"{config_path()}:{line}: ") and cause in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "not a regular file"),
        (Path.mkdir, "Is a directory"),
        (lambda path: path.symlink_to("gone"), "link to a missing file"),
        (lambda path: path.write_text("#" * 2_000_000), "larger than 1 MiB"),
        (lambda path: path.write_text("a = " + "[" * 9000), "nested too deeply"),
        (lambda path: path.write_text("a" + ".a" * 2000 + " = 1"), "unknown key"),
    ],
)
def test_what_is_no_settings_file_is_refused(make, cause):
    config_path().parent.mkdir(parents=True)
    make(config_path())
    with pytest.raises(UserError, match=cause):
        load_config(None)


def test_lists_add_up_and_the_projects_single_values_win(repo):
    configure(
        'theme = "mine"\n[sandbox]\nnested = true\nnetwork.allow = ["A.test"]\nfiles.read = ["notes"]\n'
        '[agents.x]\ncommand = ["x", "-a"]'
    )
    (repo / ".agentdeck.toml").write_text(
        'theme = "ours"\n[sandbox]\nnetwork.allow = ["b.test"]\nfiles.read = ["../lib"]\n'
        '[agents.x]\ncommand = ["y"]'
    )
    trust(repo)
    remember_answer(AccessKind.NETWORK, "c.test:443", True, repo)
    config = load_config(repo)
    assert (config.theme, config.sandbox.nested) == ("ours", True)
    assert config.sandbox.network.allow == ("a.test", "b.test", "c.test:443")
    assert config.sandbox.files.read == (f"{config_path().parent}/notes", f"{repo.parent}/lib")
    assert agent_overrides(repo) == {"x": {"command": ["y"]}}


def test_a_missing_or_broken_project_file_cannot_be_trusted_and_stops_nothing(repo):
    with pytest.raises(UserError, match="nothing to trust"):
        trust(repo)
    (repo / ".agentdeck.toml").write_text("[[[")
    with pytest.raises(UserError, match=r"\.agentdeck\.toml:1"):
        trust(repo)
    assert load_config(repo) == Config()


@pytest.mark.parametrize(("save", "saved_again"), FORMS.values(), ids=FORMS)
def test_edits_change_nothing_else_in_a_linked_file(home, save, saved_again):
    real = home / "dotfile.toml"
    real.write_bytes(save(SAMPLE))
    real.chmod(0o664)
    config_path().parent.mkdir(parents=True)
    config_path().symlink_to(real)
    for _ in range(2):
        remember_answer(AccessKind.NETWORK, "b.test:443", True, None)
    remember_answer(AccessKind.READ, f"{home}/büro", True, None)
    set_value(("theme",), "dusk")
    expected = SAMPLE.replace("# docs\n", '# docs\n  "b.test:443",\n').replace("nord", "dusk")
    assert real.read_bytes() == saved_again(expected)
    assert config_path().is_symlink() and real.stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        "sandbox.nested = true\ntheme = 'x'",
        "sandbox = { nested = true }",
        "sandbox = { network = { deny = ['z.test'] } }",
        "[sandbox]\nnetwork.deny = ['z.test']\nnested = true",
        "sandbox.network.deny = ['z.test']\nsandbox.nested = true\n[worktree]",
        "[sandbox.files]\nread = []\n[worktree]\n[sandbox.env]\n[sandbox]\nnested = true",
    ],
)
def test_an_answer_fits_any_layout(text):
    configure(text)
    before = load_config(None)
    remember_answer(AccessKind.NETWORK, "a.test:443", True, None)
    remember_answer(AccessKind.WRITE, "/data", False, None)
    set_value(("default_agent",), "codex")
    after = load_config(None)
    assert (after.sandbox.network.allow, after.sandbox.files.read_only) == (("a.test:443",), ("/data",))
    assert after.default_agent == "codex"
    assert (after.theme, after.sandbox.nested) == (before.theme, before.sandbox.nested)
    assert after.sandbox.network.deny == before.sandbox.network.deny


SETTINGS = (
    "theme = 'x'",
    "worktree.check = 'make'",
    "sandbox.nested = true",
    "sandbox.home = 'bare'",
    "sandbox.env.pass = ['A']",
    "sandbox.files.read = ['/a']",
    "sandbox.files.hide = ['/b']",
    "sandbox.network.deny = ['z.test']",
)


def laid_out(random):
    """Some settings in any order, each with a comment, and each under any header that TOML allows."""
    tables = {"": []}
    for setting in random.sample(SETTINGS, random.randint(0, len(SETTINGS))):
        key, value = setting.split(" = ")
        parts = key.split(".")
        split = random.randrange(len(parts))
        line = f"{'.'.join(parts[split:])} = {value}  # about {key}"
        tables.setdefault(".".join(parts[:split]), []).append(line)
    lines = tables.pop("")
    for header, below in tables.items():
        lines += [f"# above {header}", f"[{header}]", *below]
    return lines


def test_an_answer_keeps_every_line_of_a_random_layout():
    random, tried = Random(0), 0
    while tried < 150:
        lines = laid_out(random)
        configure("\n".join(lines))
        try:
            before = load_config(None)
        except UserError:  # a table may not be defined both by a header and by dotted keys
            continue
        tried += 1
        remember_answer(AccessKind.NETWORK, "a.test", True, None)
        remember_answer(AccessKind.WRITE, "/data", False, None)
        set_value(("notify", "desktop"), "never")
        after = load_config(None)
        assert (after.sandbox.network.allow, after.sandbox.files.read_only) == (("a.test",), ("/data",))
        assert (after.notify.desktop, after.sandbox.env) == ("never", before.sandbox.env)
        assert [line for line in config_path().read_text().splitlines() if line in lines] == lines


def test_a_project_answer_stays_with_its_project_and_replaces_its_opposite(repo, home):
    remember_answer(AccessKind.READ, "/data/a*b", False, repo)
    assert load_config(repo).sandbox.files.deny == ("/data/a*b",)
    remember_answer(AccessKind.READ, "/data/a*b", True, repo)
    files = load_config(repo).sandbox.files
    assert (files.read, files.deny) == (("/data/a*b",), ())
    assert load_config(home) == Config() and list(repo.iterdir()) == []


def test_stored_paths_use_a_tilde_and_either_spelling_is_found_again(repo, home):
    remember_answer(AccessKind.READ, f"{home}/a", True, repo)
    remember_answer(AccessKind.READ, f"{home}-other", True, repo)
    changes = path_entry(f"{home}/b", "").changes
    change_project(repo, undo=(), make=changes)
    file = answers_path(repo)
    assert f'["~/a", "{home}-other", "~/b"]' in file.read_text()
    assert load_config(repo).sandbox.files.read == (f"{home}/a", f"{home}-other", f"{home}/b")
    for spelling in ("~/b", f"{home}/b"):
        file.write_text(f'[sandbox.files]\nread = ["{spelling}"]')
        change_project(repo, undo=(), make=changes)
        assert load_config(repo).sandbox.files.read == (f"{home}/b",)
        change_project(repo, undo=changes, make=())
        assert load_config(repo).sandbox.files.read == ()


def test_an_edit_never_overwrites_a_broken_file_nor_breaks_a_good_one():
    configure("theme = ")
    with pytest.raises(UserError, match="not valid TOML"):
        remember_answer(AccessKind.NETWORK, "a.test", True, None)
    assert config_path().read_text() == "theme = "
    configure(SAMPLE)
    with pytest.raises(UserError, match="expected a string"):
        set_value(("theme",), 3)
    with pytest.raises(UserError, match="not UTF-8"):
        remember_answer(AccessKind.READ, "/caf\udce9", True, None)
    assert config_path().read_text() == SAMPLE


def test_parallel_answers_are_all_kept():
    script = (
        "import sys\nfrom agentdeck.config.edit import AccessKind, remember_answer\n"
        "for port in range(1, 11):\n"
        "    remember_answer(AccessKind.NETWORK, f'{sys.argv[1]}.test:{port}', True, None)"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script, name]) for name in "abcd"]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert len(load_config(None).sandbox.network.allow) == 40


def test_a_denied_push_is_denied_in_any_case_and_an_allowed_one_only_as_written():
    rule, target = "push to git.example.test/Team", "push to git.example.test/team/shop"
    assert login_matches(rule, target, denying=True) and not login_matches(rule, target)
