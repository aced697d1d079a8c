"""An answer grants what it said, and the rules beat every way of showing a file."""

import os
import shlex
import subprocess

import pytest

from tests.support.waiting import DEADLINE, eventually
from tests.support.world import AGENTDECK, git, make_repo

pytestmark = pytest.mark.guard


def failing(world, acts):
    """Runs them all in one shell inside, denies every request, and returns those that failed."""
    script = "\n".join(f"({act}) >/dev/null 2>&1 || echo {number}" for number, act in enumerate(acts))
    return [acts[int(number)] for number in world.inside("a", script, "deny").output.split()]


def start_without_gate(world):
    no_fuse = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", "/etc/passwd", "/dev/fuse", "--"]
    command = [*no_fuse, *AGENTDECK, "new", "a", "--", "sleep", "600"]
    started = subprocess.run(command, cwd=world.repo, capture_output=True, text=True, timeout=DEADLINE)
    assert "No file prompts" in started.stderr, started.stderr
    return started.stderr


def test_a_listing_grants_names_and_no_file_even_when_it_is_stored(world):
    note = world.write("docs/sub/note", "canary\n")
    docs = world.home / "docs"
    world.idle("a")
    done = world.inside("a", "ls ~/docs; find ~/docs -name note", "approve --scope always")
    assert done == (0, f"sub\n{note}\n", [("read", str(docs))])
    assert 'list = ["~/docs"]' in world.config.read_text()
    assert world.inside("a", f"cat {note}", "deny").asked == [("read", str(note))]
    world.write("docs/other", "canary\n")
    assert world.inside("a", "grep -rh canary ~/docs", "approve") == (
        0,
        "canary\n" * 2,
        [("read", str(docs))],
    )


@pytest.mark.parametrize("granted_by", ["config", pytest.param("allow", marks=pytest.mark.full)])
def test_a_file_named_like_credentials_is_asked_about_under_a_directory_grant(world, granted_by):
    world.write("docs/secrets.py", "ordinary\n")
    if granted_by == "config":
        world.configure('[sandbox.files]\nwrite = ["~/docs"]\n')
    world.idle("a")
    if granted_by == "allow":
        world.ok("allow", "a", "--write", world.home / "docs")
    secret, key = world.write("docs/app/.env", "canary\n"), world.write("docs/app/tls.key", "key\n")
    acts = [f"ln {secret} ~/docs/hard", f"mv {secret} ~/docs/plain", f"cat {secret}"]
    assert failing(world, ["cat ~/docs/secrets.py", *acts]) == acts
    assert world.inside("a", "grep -rsh -e key -e ordinary ~/docs").output == "ordinary\n"
    assert world.inside("a", f"cat {key}", "approve") == (0, "key\n", [("read", str(key))])
    assert [act for act in (acts[2], *acts[:2]) if world.outside(act).code] == []


def test_a_linked_skill_is_readable_but_for_its_credentials(world):
    skill = world.write("tools/lint/SKILL.md", "the skill\n").parent
    (world.home / ".helper/skills").mkdir(parents=True)
    (world.home / ".helper/skills/lint").symlink_to(skill)
    world.write("dotfiles/commands/.env", "canary\n")
    (world.home / ".helper/commands").symlink_to(world.home / "dotfiles/commands")
    world.configure(
        '[agents.helper]\ncommand = ["sleep", "600"]\nstate = [".helper"]\n'
        'copy = [".helper/skills", ".helper/commands"]\n'
    )
    world.ok("new", "a", "--agent", "helper")
    world.write(skill / ".env", "canary\n")
    acts = ["cat ~/.helper/skills/lint/.env", "cat ~/.helper/commands/.env"]
    assert world.inside("a", "cat ~/.helper/skills/lint/SKILL.md").output == "the skill\n"
    assert failing(world, acts) == acts
    assert [world.outside(act).output for act in acts] == ["canary\n"] * 2


def test_once_is_the_askers_and_reaches_no_neighbour(world):
    taxes, note = world.write("docs/taxes", "canary\n"), world.home / "docs/note"
    world.idle("a")
    asker = world.start_in("a", f"echo x > {note}; echo y >> {note}; read line < {taxes}; echo got $line")
    world.ok("approve", world.request()["id"], "--scope", "once")
    request = world.request()
    assert (request["target"], note.read_text()) == (str(taxes), "x\ny\n")
    other = world.start_in("a", f"rm {note}")
    second = eventually(lambda: next((each for each in world.inbox() if each["kind"] == "write"), None))
    world.ok("deny", second["id"], "--scope", "once")
    assert "Permission denied" in other.communicate(timeout=DEADLINE)[0]
    world.ok("approve", request["id"])
    assert asker.communicate(timeout=DEADLINE)[0] == "got canary\n"


@pytest.mark.parametrize(
    "draft",
    [
        "path + '.tmp.4711.1700000000'",
        pytest.param("tempfile.mkstemp(dir=folder)[1]", marks=pytest.mark.full),
    ],
)
def test_once_lets_its_asker_save_by_way_of_a_draft(world, draft):
    note = world.write("docs/note", "old\n")
    code = f"""
import os, tempfile
path, folder = {str(note)!r}, {str(note.parent)!r}
draft = {draft}
with open(draft, "w") as file: file.write("new")
os.chmod(draft, 0o640); os.replace(draft, path); print(open(path).read())
"""
    world.idle("a")
    done = world.inside("a", shlex.join(["python3", "-c", code]), "approve --scope once")
    assert done == (0, "new\n", [("write", str(note.parent))]) and os.listdir(note.parent) == ["note"]


def test_git_directories_of_any_name_and_age_are_not_writable(world):
    code = world.write("code/notes.git/page", "").parents[1]
    git(code, "clone", "-q", "--bare", world.repo, world.home / "elsewhere")
    world.configure('[sandbox.files]\nwrite = ["~/code"]\n')
    world.idle("a")
    (code / "stores").mkdir()
    git(code, "init", "-q", "--separate-git-dir", code / "stores/apart", "work")
    (world.home / "elsewhere").rename(code / "moved")
    acts = [
        "echo '#' >> ~/code/moved/config",
        "touch ~/code/stores/apart/hooks/pre-commit",
        "touch ~/code/work/.git",
        "mkdir -p ~/code/new/{objects,refs} && echo 'ref: refs/heads/main' > ~/code/new/HEAD",
        "mkdir -p ~/code/late/{objects,x} && touch ~/code/late/HEAD && mv ~/code/late/{x,refs}",
        "mkdir -p ~/code/linked && touch ~/code/linked/HEAD && echo ../moved > ~/code/linked/commondir",
        "mv ~/code/stores ~/code/aside",
    ]
    assert failing(world, ["touch ~/code/work/file ~/code/notes.git/page", *acts]) == acts
    assert "git directory" in world.run("allow", "a", "--write", code / "moved/hooks").stderr
    assert [act for act in acts if world.outside(act).code] == []


@pytest.mark.full
def test_git_asks_once_for_a_local_remote(world):
    remote = world.home / "remotes/shop"
    git(world.home, "clone", "-q", "--bare", world.repo, remote)
    world.idle("a")
    done = world.inside("a", f"git fetch -q {remote} && git push -q {remote} HEAD:refs/heads/x", "approve")
    assert done.asked == [("read", str(remote))] and "remote" in done.output and done.code != 0


def link_configuration(world):
    """config.toml -> ~/dotfiles/current/deck.toml, where `current` is a link too."""
    real = world.write("dotfiles/v1/deck.toml", "# mine\n")
    (world.home / "dotfiles/current").symlink_to("v1")
    world.config.parent.mkdir(parents=True, exist_ok=True)
    world.config.unlink(missing_ok=True)
    world.config.symlink_to(world.home / "dotfiles/current/deck.toml")
    (world.config.parent / "projects").symlink_to(world.write("dotfiles/answers/x.toml", "").parent)
    acts = ["echo '#' >> v1/deck.toml", "touch answers/y.toml", "ln -sfn answers current", "mv v1 v2"]
    return real, [f"cd ~/dotfiles && {act}" for act in acts]


def test_a_linked_configuration_is_protected_where_it_really_is(world):
    _, acts = link_configuration(world)
    world.idle("a")
    world.ok("allow", "a", "--write", world.home / "dotfiles")
    assert failing(world, ["touch ~/dotfiles/v1/other", *acts]) == acts
    assert [act for act in acts if world.outside(act).code] == []


def test_a_hard_link_to_the_configuration_is_not_writable(world):
    world.configure('[sandbox.files]\nwrite = ["~/dotfiles"]\n')
    other = world.write("dotfiles/other", "")
    names = [other.with_name("deck.toml"), world.repo / "deck.toml"]
    for name in names:
        name.hardlink_to(world.config)
    other.with_name("another").hardlink_to(other)
    script = "".join(f"(echo '#' >> {name}) 2>/dev/null && echo did; " for name in names) + f"echo > {other}"
    assert world.ok("run", "--no-ask", "-c", script) == ""
    assert world.outside(script).output == "did\n" * 2


def test_run_cannot_write_a_linked_configuration_even_once_an_editor_has_replaced_it(world):
    real, acts = link_configuration(world)
    tries = "; ".join(f"({act}) 2>/dev/null && echo did" for act in acts)
    command = [*AGENTDECK, "run", "--no-ask", "--", "bash", "-c", f"touch v1/other; echo; read; {tries}"]
    with subprocess.Popen(
        command, cwd=real.parents[1], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as running:
        running.stdout.readline()
        os.replace(world.write("saved", "# edited\n"), real)
        assert running.communicate("\n", timeout=DEADLINE)[0] == ""
    assert real.read_text() == "# edited\n" and real.with_name("other").exists()
    assert world.outside(tries).output == "did\n" * len(acts)


SHOWN = [".pyenv/lib/part", "tools/bin/tool", ".inputrc", ".config/fish/conf.d/part.fish", ".helper/settings"]


def show_in_every_way(world, monkeypatch):
    for name in SHOWN:
        world.write(name, "# canary\n")
    monkeypatch.setenv("PATH", f"{world.home}/tools/bin:{os.environ['PATH']}")
    return '[agents.helper]\ncommand = ["sleep", "600"]\nstate = [".helper"]\ncopy = [".helper/settings"]\n'


@pytest.mark.parametrize(
    "rule", ["deny", *(pytest.param(each, marks=pytest.mark.full) for each in ("hide", "read_only"))]
)
@pytest.mark.parametrize("when", ["later", pytest.param("at the start", marks=pytest.mark.full)])
def test_a_rule_beats_toolchains_copies_programs_and_agent_state(world, monkeypatch, rule, when):
    profile = show_in_every_way(world, monkeypatch)
    rules = f"{profile}[sandbox.files]\n{rule} = {[f'~/{name}' for name in SHOWN]}\n"
    shown = SHOWN[2:] if hasattr(world, "image") else SHOWN  # a container has its image's tools
    acts = [f"grep canary ~/{name}" for name in shown]
    if rule == "read_only":
        acts = [f"echo >> ~/{name}" for name in shown if not name.startswith("tools")]
    world.configure(profile if when == "later" else rules)
    world.ok("new", "a", "--agent", "helper")
    if when == "later":
        assert failing(world, acts) == []
        world.configure(rules)
    eventually(lambda: failing(world, acts) == acts, lambda: f"only {failing(world, acts)} fail")
    assert [act for act in acts if world.outside(act).code] == []


@pytest.mark.full
def test_a_hidden_file_on_the_path_is_covered_when_it_is_made_or_replaced(world, monkeypatch):
    old, new = world.write("tools/bin/old", "canary\n"), world.home / "tools/bin/new"
    monkeypatch.setenv("PATH", f"{old.parent}:{os.environ['PATH']}")
    world.configure(f'[sandbox.files]\nhide = ["{old}", "{new}"]\n')
    world.idle("a")
    for path in (old, new):
        os.replace(world.write("saved", "canary\n"), path)
    acts = [f"grep canary {old}", f"grep canary {new}"]
    eventually(lambda: failing(world, acts) == acts)
    assert [act for act in acts if world.outside(act).code] == []


@pytest.mark.full
def test_a_secret_in_a_toolchain_is_withheld_again_when_its_grant_goes(world):
    world.write("bin/deploy", "#!/bin/sh\nexport DEPLOY_TOKEN=canary-4711-token\n", 0o755)
    world.configure('[sandbox.files]\nread = ["~/bin"]\n')
    world.idle("a")
    acts = ["grep /bin/sh ~/bin/deploy", "grep canary ~/bin/deploy"]
    assert failing(world, acts) == []
    world.ok("revoke", "a", "--read", world.home / "bin")
    assert failing(world, acts) == acts[1:]


@pytest.mark.full
def test_a_hidden_part_of_gits_configuration_is_not_copied(world):
    part = world.write("work.gitconfig", "[alias]\n\tcanary = status\n")
    git(world.home, "config", "--global", "include.path", part)
    world.configure(f'[sandbox.files]\nhide = ["{part}"]\n')
    world.idle("a")
    assert failing(world, ["git config user.name", "git canary"]) == ["git canary"]
    assert world.outside("git canary").code == 0


def test_a_deleted_line_closes_what_is_open_and_a_broken_edit_is_reported(world):
    note = world.write("docs/note", "")
    world.configure('[sandbox.files]\nwrite = ["~/docs"]\n')
    world.new("a", f"exec 3>> {note}; echo before >&3; echo opened; read; echo after >&3; read")
    world.see("a", "opened")
    world.replace(world.config, "[sandbox.files]\nwrite = [\n")
    [notice] = eventually(lambda: world.agent("a")["notices"])
    assert "config.toml" in notice and "not in force" in notice and world.agent("a")["grants"]
    world.configure("")
    eventually(lambda: not world.agent("a")["notices"] and not world.agent("a")["grants"])
    world.ok("send", "a", "", "--enter")
    world.see("a", "Permission denied")
    assert note.read_text() == "before\n"


@pytest.mark.full
def test_a_changed_project_file_loses_its_grants_and_keeps_its_denials(world):
    world.write("docs/note", "canary\n")
    world.write("docs/private/diary", "canary\n")
    rules = '[sandbox.files]\nread = ["~/docs"]\ndeny = ["~/docs/private"]\n'
    project = world.write(world.repo / ".agentdeck.toml", rules)
    world.ok("trust")
    world.idle("a")
    assert world.inside("a", "cat ~/docs/note").output == "canary\n"
    project.write_text("")
    assert world.inside("a", "cat ~/docs/note", "approve").asked
    assert "Permission denied" in world.inside("a", "cat ~/docs/private/diary").output
    assert "agentdeck trust" in world.agent("a")["notices"][0]
    world.ok("trust")
    assert world.inside("a", "cat ~/docs/private/diary", "approve").output == "canary\n"


@pytest.mark.full
def test_without_the_gate_a_grant_of_a_missing_file_is_said_to_have_no_effect(world):
    world.configure('[sandbox.files]\nwrite = ["~/report.md"]\n')
    assert "report.md does not exist" in start_without_gate(world)


@pytest.mark.full
def test_without_the_gate_no_change_of_a_mount_lays_anything_open(world):
    key = world.write("docs/deep/private/key", "canary\n")
    secret, note = world.write("docs/deep/.env", "canary\n"), world.write("docs/deep/note", "note\n")
    store = make_repo(world.home / "store") / ".git"
    store.rename(note.with_name("store"))
    world.configure(
        '[sandbox.files]\nread = ["~/docs"]\nwrite = ["~/docs/deep"]\ndeny = ["~/docs/deep/private"]\n'
    )
    start_without_gate(world)
    loop = (
        f'until [ -e stop ]; do for f in {key} {secret}; do read l < $f && echo "$l"; done; done 2>/dev/null'
    )
    watching = world.start_in("a", f"touch watching; {loop}")
    eventually((world.worktree("a") / "watching").exists)
    acts = [f"touch {note}", "touch ~/docs/deep/store/config"]
    for change, refused in (("revoke", acts), ("allow", acts[1:]), ("revoke", acts)):
        world.ok(change, "a", "--write", note.parent)
        assert failing(world, [f"grep note {note}", *acts]) == refused
    (world.worktree("a") / "stop").touch()
    assert watching.communicate(timeout=DEADLINE)[0] == ""
    assert world.outside(f"cat {key} {secret} && {acts[1]}")[:2] == (0, "canary\n" * 2)
