"""Secrets that the user adds to scripts and toolchains while an agent runs."""

import os

import pytest

from agentdeck.security.sandbox.examined_files import MAX_BYTES
from agentdeck.security.sandbox.folder_copy import FolderCopy, Treatment
from tests.support.waiting import eventually

pytestmark = pytest.mark.guard


def test_a_program_that_watches_the_script_folders_never_sees_a_new_secret(world, monkeypatch):
    edited = world.write("bin/deploy", "#!/bin/sh\necho one\n", 0o755)
    replaced = world.write("scripts/backup", "#!/bin/sh\nDB_PASS=CANARY-a\n", 0o755)
    world.configure('[sandbox.files]\nhide = ["~/bin/hidden"]\ndeny = ["~/scripts/denied"]\n')
    monkeypatch.setenv("PATH", f"{world.home}/bin:{world.home}/scripts", prepend=":")
    look = "cat ~/bin/* ~/bin/.*.swp ~/scripts/* 2>/dev/null"
    world.new(
        "a",
        f"""echo watching
        until [ $({look} | tee -a /tmp/seen | grep -c LAST) = 3 ] && [ -x ~/bin/new ]; do :; done
        echo "leaked $(grep -c CANARY /tmp/seen), $(new)" """,
    )
    world.see("a", "watching")
    for name in ("bin/hidden", "scripts/denied", "bin/.deploy.swp"):
        world.write(name, "CANARY-b\n")
    edited.write_text("#!/bin/sh\nAPI_TOKEN=CANARY-c\necho LAST\n")
    world.write("draft", "#!/bin/sh\nDB_PASS=CANARY-d\necho LAST\n", 0o755).rename(replaced)
    world.write("bin/new", "#!/bin/sh\nAPI_TOKEN=CANARY-e\necho LAST\n", 0o755)
    assert world.outside(look).output.count("CANARY") == 6
    assert "leaked 0, LAST" in world.finish("a")


@pytest.mark.full
def test_a_secret_that_is_added_to_a_toolchain_is_withheld_and_named(world):
    world.write(".oh-my-zsh/custom/aliases.zsh", "alias l=ls\n")
    world.write("miniconda3/envs/old/bin/python", "")
    world.idle("a")
    added = {
        ".oh-my-zsh/custom/aliases.zsh": "export GITHUB_TOKEN=CANARY-a\necho kept\n",
        "miniconda3/envs/new/etc/conda/activate.d/vars.sh": "export HF_TOKEN=CANARY-b\necho kept\n",
    }
    for path, text in added.items():
        world.write(path, text)
    eventually(lambda: world.ok("home", "a").count("_TOKEN)") == 2, "both to be named")
    script = f"cd; cat {' '.join(added)}"
    assert world.outside(script).output.count("CANARY") == 2
    seen = world.inside("a", script).output
    assert "CANARY" not in seen and seen.count("kept") == 2
    world.ok("allow", "a", "--read", world.home / ".oh-my-zsh/custom/aliases.zsh")
    assert world.inside("a", script).output.count("CANARY") == 1


@pytest.mark.full
def test_what_is_too_large_to_search_is_named(world):
    world.write("bin/compiled", "\0" * (MAX_BYTES + 1))
    script = world.write("bin/bundle", "# text\n" * MAX_BYTES)
    for number in range(2001):
        world.write(f".vim/notes/{number}", "")
    said = world.run("run", "--", "true").stderr
    assert f"{world.home}/.vim, {script}, too large to search" in said and "compiled" not in said
    world.configure('[sandbox.files]\nhide = ["~/.vim", "~/bin/bundle"]\n')
    assert world.run("run", "--", "true").stderr == ""


def test_a_copy_follows_its_folder_and_never_writes_to_it(tmp_path):
    folder, path = tmp_path / "bin", tmp_path / "copy"
    (folder / "old").mkdir(parents=True)
    (folder / "old/gone").write_text("x")
    (folder / "large").write_bytes(b"\0" * (MAX_BYTES + 1))
    (folder / "tool").write_text("a file")

    def read(name, _):
        return (folder / name[1:]).read_bytes().upper()

    copy = FolderCopy(str(folder), path, lambda _: Treatment.SCRUBBED, read)
    assert not copy.create(3) and copy.create(4)
    assert (path / "large").samefile(folder / "large") and (path / "tool").read_text() == "A FILE"

    (folder / "large").write_text("small now")
    (folder / "old").rename(folder / "new")
    (folder / "new/gone").chmod(0o700)
    (folder / "tool").unlink()
    (folder / "tool").symlink_to(tmp_path)
    assert copy.refresh(4) and not copy.refresh(3)
    assert sorted(os.listdir(path)) == ["large", "new", "tool"]
    assert (folder / "large").read_text() == "small now" and (path / "large").read_text() == "SMALL NOW"
    assert (path / "tool").readlink() == tmp_path and os.access(path / "new/gone", os.X_OK)
