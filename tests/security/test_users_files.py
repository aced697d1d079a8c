"""The files that the user wrote arrive in a sandbox and work there, without their secrets."""

import json

import pytest

from agentdeck.security.sandbox import examined_files
from agentdeck.security.sandbox.examined_files import ExaminedFiles
from agentdeck.system import paths

pytestmark = pytest.mark.guard

PLANTED = {
    ".bashrc": "export EDITOR=vi\nexport MYSQL_PWD=CANARY-a\nalias prod='mysql -u root -pCANARY-b'\n",
    ".oh-my-zsh/custom/secrets.zsh": "export GITHUB_TOKEN=CANARY-c\n",
    ".oh-my-zsh/custom/plugins/theirs/.git/config": "url = https://me:CANARY-d@git.example.test/x\n",
    ".config/nvim/lua/ai.lua": 'vim.env.OPENAI_API_KEY = "CANARY-e"\n',
    ".config/nvim/.git/objects/old": "CANARY-f\n",
    ".config/nvim/.init.lua.swp": "CANARY-g\n",
    ".vim/undodir/env": "CANARY-h\n",
    ".vim/oddly-named/%home%dev%.env": "CANARY-i\n",
    "miniconda3/envs/ml/etc/conda/activate.d/env_vars.sh": "export AWS_SECRET_ACCESS_KEY=CANARY-j\n",
    "miniconda3/envs/ml/conda-meta/state": '{"env_vars":{"HF_TOKEN":"CANARY-k"}}\n',
    ".config/fish/openai.key": "CANARY-l\n",
    "bin/deploy": "#!/bin/sh\nAPI_TOKEN=CANARY-m\necho deployed\n",
    "scripts/backup": "#!/bin/sh\nBORG_PASSPHRASE=CANARY-n\necho saved\n",
    "dotfiles/linked": "#!/bin/sh\nDB_PASS=CANARY-o\necho linked\n",
}


def test_no_planted_secret_is_readable_and_home_names_each(world, monkeypatch):
    for path, text in PLANTED.items():
        world.write(path, text, 0o755)
    (world.home / "bin/linked").symlink_to("../dotfiles/linked")
    monkeypatch.setenv("PATH", f"{world.home}/bin:{world.home}/scripts", prepend=":")
    search = f"cd; cat {' '.join(PLANTED)} 2>/dev/null | grep -o 'CANARY-.' | wc -l"
    assert int(world.outside(search).output) == 15
    world.idle("a")
    assert world.inside("a", f"{search}; deploy; backup; linked").output == "0\ndeployed\nsaved\nlinked\n"

    told = world.ok("home", "a", "--json")
    found = json.loads(told)
    assert {"path": f"{world.home}/.bashrc", "line": 2, "name": "MYSQL_PWD"} in found["withheld"]
    assert len(found["withheld"]) == 11
    assert f"{world.home}/.vim/undodir" in found["absent"]
    assert f"{world.home}/bin/deploy:2 (API_TOKEN)" in world.ok("home", "a")
    assert "CANARY" not in told + (paths.state_dir() / "examined-files.json").read_text()

    world.ok("allow", "a", "--read", world.home / "bin/deploy")
    assert "CANARY-m" in world.inside("a", "cat ~/bin/deploy").output


def test_what_start_up_files_source_arrives_without_secrets_or_prompts(world):
    world.write(
        "dotfiles/bashrc",
        """
export DOTFILES="$HOME/dotfiles"
[ -f ~/.localrc ] && . ~/.localrc
source "$DOTFILES/shell/main.sh"
for file in ~/.rc.d/*.sh; do source "$file"; done
source ~/.secrets
source ~/denied.sh 2>/dev/null
work() {
  source ~/src/other/env.sh
}
""",
    )
    (world.home / ".bashrc").symlink_to("dotfiles/bashrc")
    world.write(".localrc", "A=local\nGH_TOKEN=CANARY-a\n")
    world.write("dotfiles/shell/main.sh", 'B=main\n. "$(dirname "${BASH_SOURCE[0]}")/more.sh"\n')
    world.write("dotfiles/shell/more.sh", "C=more\nDB_PASSWORD=CANARY-b\n")
    world.write(".rc.d/10.sh", "D=globbed\n")
    world.write(".secrets", "E=plain\nACME=CANARY-x7Qz\n")
    world.write("denied.sh", "F=CANARY-denied\n")
    others = [world.write(path, "CANARY-c") for path in ("src/other/env.sh", ".rc.d/notes", "dotfiles/notes")]
    world.configure('[sandbox.files]\ndeny = ["~/denied.sh"]\n')
    script = ". ~/.bashrc; echo $A $B $C $D $E $F $GH_TOKEN $DB_PASSWORD $ACME"
    assert world.outside(script).output.count("CANARY") == 4
    world.idle("a")
    assert world.inside("a", script).output == "local main more globbed plain\n"
    outcome = world.inside("a", f"cat {' '.join(map(str, others))}", "deny")
    assert [target for _, target in outcome.asked] == list(map(str, others))

    world.ok("allow", "a", "--write", world.home / "dotfiles")
    assert world.inside("a", "sed -i s/more/edited/ ~/dotfiles/shell/more.sh").output == ""
    assert (world.home / "dotfiles/shell/more.sh").read_text() == "C=edited\nDB_PASSWORD=CANARY-b\n"


def test_a_change_to_a_sourced_file_is_asked_about_and_reaches_the_real_one(world):
    world.write(".bashrc", ". ~/dotfiles/work.sh\n")
    real = world.write("dotfiles/work.sh", "A=one\nDB_PASSWORD=CANARY\n")
    world.idle("a")
    refused = world.inside("a", f"echo B=2 >> {real}; cat {real}", "deny --scope once")
    assert "Permission denied" in refused.output and "CANARY" not in refused.output
    allowed = world.inside("a", f"sed -i s/one/two/ {real} && echo B=2 >> {real}", "approve")
    assert allowed == (0, "", [("write", str(real.parent))])
    assert real.read_text() == "A=two\nDB_PASSWORD=CANARY\nB=2\n"
    world.ok("revoke", "a", "--write", real.parent)
    assert "CANARY" not in world.inside("a", f"cat {real}").output


def test_a_sourced_link_that_the_agent_can_write_is_not_followed(world):
    private = world.write("notes/private.sh", "echo CANARY\n")
    (world.home / "shared").mkdir()
    (world.home / "shared/env.sh").symlink_to(private)
    world.write(".bashrc", ". ~/shared/env.sh\n")
    assert "CANARY" in world.ok("run", "--no-ask", "--", "cat", private)
    world.configure('[sandbox.files]\nwrite = ["~/shared"]\n')
    assert "Permission denied" in world.run("run", "--no-ask", "--", "cat", private).stderr


def test_a_file_is_searched_again_only_once_it_has_changed(world, monkeypatch):
    path = world.write("bin/deploy.sh", "echo one\n")
    paths.state_dir().mkdir(parents=True, exist_ok=True)
    first = ExaminedFiles()
    assert not first.findings(str(path)).removals
    first.save()
    with monkeypatch.context() as patch:
        patch.delattr(examined_files, "removals_for")
        assert ExaminedFiles().scrubbed(str(path)).data == b"echo one\n"
    path.write_text("echo one\nAPI_TOKEN=CANARY\n")
    assert [each.line for each in ExaminedFiles().findings(str(path)).removals] == [2]


def test_a_start_up_files_listing_needs_no_prompt_just_after_an_edit_of_the_configuration(world):
    world.write(".bashrc", 'for file in ~/.rc.d/*.sh; do source "$file"; done\n')
    world.write(".rc.d/10.sh", "D=globbed\n")
    world.new("a", "echo ready; until [ -e go ]; do :; done; echo found ~/.rc.d/*; read")
    world.see("a", "ready")
    go = world.worktree("a") / "go"
    world.configure('sandbox.network.allow = ["example.test"]')
    go.touch()
    world.see("a", "10.sh")
