import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest


def snapshot(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def home_changes(world, name):
    found = json.loads(world.ok("home", name, "--json"))["changes"]
    return {os.path.relpath(change["path"], world.home): change["change"] for change in found}


@pytest.mark.guard
@pytest.mark.parametrize(
    ("mode", "asked", "seen"), [("guarded", 2, "rc"), ("casual", 1, "rc note"), ("bare", 0, "")]
)
def test_in_no_mode_does_a_write_reach_the_real_home(world, mode, asked, seen):
    files = {".bashrc": "rc", "docs/note": "note", ".ssh/key": "key"}
    for name, text in files.items():
        world.write(name, text + "\n")
    world.configure(f'[sandbox]\nhome = "{mode}"\n')
    world.idle("a")
    reading = world.inside("a", f"cd; cat {' '.join(files)} 2>/dev/null", "deny")
    assert (len(reading.asked), " ".join(reading.output.split())) == (asked, seen)
    writing = f"cd; for file in {' '.join(files)} new; do echo planted >> $file; done"
    world.inside("a", writing, "deny")
    assert [(world.home / name).read_text().strip() for name in files] == list(files.values())
    assert not (world.home / "new").exists()
    world.outside(writing)
    assert all("planted" in (world.home / name).read_text() for name in (*files, "new"))


@pytest.mark.guard
def test_what_is_granted_in_a_bare_home_is_real_and_the_rest_stays_absent(world):
    for name in ("notes", "other", "docs/lib/a", "docs/b", ".ssh/key"):
        world.write(name, "old\n")
    world.configure('[sandbox]\nhome = "bare"\nfiles.write = ["~/report", "~/notes"]\n')
    world.idle("a")
    world.ok("allow", "a", "--read", world.home / "docs/lib")
    script = "cd; echo new > report; echo new > own; sed -i s/old/new/ notes; ls . docs; cat docs/lib/a"
    assert world.inside("a", script).output == ".:\ndocs\nnotes\nown\nreport\nsrc\n\ndocs:\nlib\nold\n"
    assert [(world.home / name).read_text() for name in ("report", "notes")] == ["new\n"] * 2
    assert not (world.home / "own").exists()
    world.ok("allow", "a", "--write", world.home)
    assert world.inside("a", "cd; echo new > later; cat other .ssh/key 2>/dev/null").output == "old\n"
    assert (world.home / "later").exists()


def test_the_user_can_list_what_changed_in_the_private_home(world):
    for name in (
        ".bashrc",
        ".profile",
        ".inputrc",
        ".cache/pip/kept",
        ".cache/pip/edited",
        ".cache/pip/gone",
        "file",
    ):
        world.write(name, "# x\n")
    world.new(
        "a",
        "cd; echo >>.bashrc; rm .profile .cache/pip/gone; echo >>.cache/pip/edited; touch .new .cache/pip/n",
    )
    world.finish("a")
    assert home_changes(world, "a") == {
        ".bashrc": "changed",
        ".profile": "deleted",
        ".new": "added",
        ".cache/pip/edited": "changed",
        ".cache/pip/gone": "deleted",
        ".cache/pip/n": "added",
    }


@pytest.mark.guard
@pytest.mark.parametrize("mode", ["guarded", "casual"])
def test_tokens_in_tool_directories_stay_hidden(world, mode):
    tokens = {
        ".cargo/credentials.toml": 'token = "canary"',
        ".cache/huggingface/token": "canary",
        ".local/share/uv/credentials/credentials.toml": "canary",
        ".npmrc": "registry=https://mirror.example.test/\n//mirror.example.test/:_authToken=canary",
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:canary@mirror.example.test/simple",
        ".gitconfig": "[user]\nname = Test\nemail = t@example.test\n[github]\ntoken = canary",
        ".nvm/versions/node/v22/etc/npmrc": "_authToken=canary",
    }
    for name, text in tokens.items():
        world.write(name, text + "\n")
    world.write(".cargo/bin/tool", "#!/bin/sh\necho tool ran\n", 0o755)
    world.configure(f'[sandbox]\nhome = "{mode}"\n')
    world.idle("a")
    script = f"cd; .cargo/bin/tool; cat {' '.join(tokens)}"
    inside = world.inside("a", script, "deny").output
    assert "tool ran" in inside and "canary" not in inside
    assert "registry=https://mirror.example.test/" in inside and "mirror.example.test/simple" in inside
    assert world.outside(script).output.count("canary") == len(tokens)


def test_an_everyday_zsh_starts_unasked_and_without_its_history(world):
    world.write(".zshenv", "ZDOTDIR=~/.config/zsh\n")
    world.write(
        ".config/zsh/.zshrc",
        "autoload compinit; compinit -u -d ~/.zcompdump-laptop-5.9; alias hi='echo hello'\n",
    )
    world.write(".config/zsh/.zsh_history", "canary\n")
    world.write(".zcompdump-laptop-5.9", "")
    world.idle("a")
    assert world.inside("a", "zsh -ic 'eval hi; grep -r canary ~/.config/zsh'").output == "hello\n"


def test_git_settings_are_there_with_their_includes_and_no_prompt(world):
    world.write(
        ".gitconfig.caf\udce9", '[alias]\nhello = "!echo \\"said hello\\""\n[commit]\ngpgsign = true\n'
    )
    world.write(".my-ignores", "*.scratch\n")
    with (world.home / ".gitconfig").open("a", errors="surrogateescape") as file:
        file.write("[include]\npath = ~/.gitconfig.caf\udce9\n[core]\nexcludesFile = ~/.my-ignores\n")
    world.idle("a")
    done = world.inside(
        "a", "touch x.scratch; git hello; git status --short; git commit -q --allow-empty -m x"
    )
    assert done[:2] == (0, "said hello\n")


def test_a_secret_in_a_git_alias_is_withheld_and_the_alias_still_runs(world):
    with (world.home / ".gitconfig").open("a") as file:
        file.write("[alias]\nwho = !API_TOKEN=canary-0123456789 printenv API_TOKEN && echo ran\n")
    world.idle("a")
    script = "git who; cat ~/.gitconfig"
    inside = world.inside("a", script).output
    assert inside.startswith("\nran\n") and "canary" not in inside
    assert world.outside(script).output.startswith("canary-0123456789\nran\n")
    assert "API_TOKEN" in world.ok("home", "a")


def test_programs_installed_anywhere_under_the_home_run(world, monkeypatch):
    world.write("tools/kit/lib/data", "kit data\n")
    world.write("tools/kit/bin/kit", '#!/bin/sh\ncat "$(dirname "$0")/../lib/data"\n', 0o755)
    world.write("tools/kit/private-notes", "canary\n")
    agent = world.write(".local/share/maker/versions/1.0", "#!/bin/sh\nkit; sleep 600\n", 0o755)
    (world.home / ".local/bin").mkdir()
    (world.home / ".local/bin/maker").symlink_to(agent)
    monkeypatch.setenv("PATH", f"{world.home}/.local/bin:{world.home}/tools/kit/bin:{os.environ['PATH']}")
    world.ok("new", "a", "--", "maker")
    world.see("a", "kit data")
    assert world.inside("a", "cat ~/tools/kit/private-notes", "deny").code == 1


def test_an_agent_installed_in_a_virtual_environment_runs_in_a_bare_home(world):
    assert world.outside("python3 -m venv --without-pip ~/apps/agent").code == 0
    (site,) = world.home.glob("apps/agent/lib/*/site-packages")
    world.write(site / "agent_lib.py", "print('imported')\n")
    script = world.write(
        "apps/agent/bin/agent", f"#!{world.home}/apps/agent/bin/python\nimport agent_lib\n", 0o755
    )
    world.configure('[sandbox]\nhome = "bare"\n')
    world.ok("new", "a", "--", script)
    assert "imported" in world.finish("a")


def test_pip_and_npm_write_their_caches_unasked_and_the_real_ones_stay(world):
    wheel = world.repo / "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "print('tiny works')\n")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr(
            "tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    for name in (".cache/pip/old", ".npm/_cacache/old", ".npm/_logs/old.log"):
        world.write(name, "old\n")
    before = snapshot(world.home / ".cache") | snapshot(world.home / ".npm")
    world.idle("a")
    shutil.copy(wheel, world.worktree("a"))
    script = f"""set -e
        python3 -m venv .venv && .venv/bin/pip -q install --no-index {wheel.name}
        .venv/bin/python -m tiny && touch "$(.venv/bin/pip cache dir)/new"
        mkdir small && echo '{{"name": "small", "version": "1.0.0"}}' > small/package.json
        npm pack --silent ./small && npm install --offline --no-audit --no-fund ./small-1.0.0.tgz
    """
    done = world.inside("a", script)
    assert done.code == 0 and "tiny works" in done.output, done.output
    assert any(path.startswith(".npm/_cacache/") for path in home_changes(world, "a"))
    assert snapshot(world.home / ".cache") | snapshot(world.home / ".npm") == before


def test_a_dotfile_directory_outside_the_home_is_gated_at_its_real_path(world):
    key = world.write(world.home.parent / "vault/ssh/key", "canary\n")
    (world.home / ".ssh").symlink_to(key.parent)
    world.new("a", "cat ~/.ssh/key")
    assert world.request()["target"] == str(key)


def test_uv_writes_its_cache_unasked_and_the_real_one_stays(world):
    (world.home / ".local/bin").mkdir(parents=True)
    shutil.copy(Path(sys.prefix, "bin/uv"), world.home / ".local/bin")
    world.write(".cache/uv/old", "old\n")
    before = snapshot(world.home / ".cache")
    world.idle("a")
    done = world.inside(
        "a", "PATH=~/.local/bin:$PATH; uv init -q app && cd app && uv run -q --offline python -V"
    )
    assert done.code == 0, done.output
    assert any(path.startswith(".cache/uv/") for path in home_changes(world, "a"))
    assert snapshot(world.home / ".cache") == before


@pytest.mark.full
def test_cargo_and_go_build_unasked_and_the_real_caches_stay(world):
    for name in (".cargo/registry/old", ".cargo/git/old", ".cache/go-build/old", "go/pkg/old"):
        world.write(name, "old\n")
    before = snapshot(world.home / ".cargo") | snapshot(world.home / ".cache") | snapshot(world.home / "go")
    world.idle("a")
    script = """set -e
        cargo new -q --lib /tmp/dep && git -C /tmp/dep add . && git -C /tmp/dep commit -qm dep
        cargo new -q app && echo 'dep = { git = "file:///tmp/dep" }' >> app/Cargo.toml
        (cd app && cargo run -q)
        go mod init app 2>/dev/null && echo 'package main; func main() { println("go works") }' > m.go
        go run .
    """
    assert world.inside("a", script)[:2] == (0, "Hello, world!\ngo works\n")
    changed = " ".join(home_changes(world, "a"))
    assert ".cargo/git/db/" in changed and ".cache/go-build/" in changed
    assert (
        snapshot(world.home / ".cargo") | snapshot(world.home / ".cache") | snapshot(world.home / "go")
        == before
    )


@pytest.mark.guard
def test_credentials_that_a_variable_has_moved_are_still_asked(world, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(world.home / "data"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(world.home / "moved/claude"))
    for name in ("data/keyrings/login", "moved/claude/.credentials.json"):
        world.write(name, "canary\n")
    world.write("moved/other", "other\n")
    world.configure('[sandbox]\nhome = "casual"\n')
    world.idle("a")
    done = world.inside("a", "cd; cat moved/other data/keyrings/login moved/claude/.credentials.json", "deny")
    assert "other" in done.output and "canary" not in done.output and len(done.asked) == 2


def test_links_that_installers_and_stow_leave_are_followed(world, monkeypatch):
    links = {
        ".local/bin/tool": world.write("apps/tool/1.0", "#!/bin/sh\necho tool ran\n", 0o755),
        ".config/fish/functions": world.write("dotfiles/functions/hi.fish", "echo hi\n").parent,
    }
    for name, destination in links.items():
        (world.home / name).parent.mkdir(parents=True)
        (world.home / name).symlink_to(destination)
    monkeypatch.setenv("PATH", f"{world.home}/.local/bin:{os.environ['PATH']}")
    world.idle("a")
    assert world.inside("a", "tool; cat ~/.config/fish/functions/hi.fish").output == "tool ran\necho hi\n"
