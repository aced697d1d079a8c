import pytest

from agentdeck.security.sandbox.sourcing import Shell, steps_of


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("source ~/a.sh", "a.sh"),
        ("source /$HOME/a.sh", "a.sh"),
        ('\ufeff. "$HOME/a.sh"\r\n. ${HOME}/b.sh # mine\r\n', "a.sh b.sh"),
        ('[ -s ~/a.sh ] && \\. ~/a.sh; if true; then source "$HOME"/b.sh; fi', "a.sh b.sh"),
        ('D="${XDG_CONFIG_HOME:-$HOME/d}"\nsource $D/c.sh', "d/c.sh"),
        ('for f in ~/{a,b}.sh; do\n  [ -r "$f" ] && . "$f"\ndone', "a.sh b.sh"),
        ("for f (~/d/*.sh(N)) source $f", "d/c.sh"),
        ("for f in ~/*.sh; do echo $f; done\nfor f in ~/d/*.sh; do . $f; done", "d/c.sh"),
        ("files=(\n  a\n  b\n)\nfor f in ${files[@]}; do . ~/$f.sh; done", "a.sh b.sh"),
        ('. "$(dirname "${BASH_SOURCE[0]}")/c.sh"; source ${0:A:h}/../a.sh', "d/c.sh a.sh"),
        ('include() { [ -f "$1" ] && . "$1"; }\ninclude ~/a.sh\ntrue && include ~/b.sh', "a.sh b.sh"),
        ('load() {\n  local x file="$1"\n  . ~/$file\n}\nload a.sh\nload b.sh', "a.sh b.sh"),
        ("fpath+=(~/d)", "d/_tool"),
        ("ZDOTDIR=~/d", "d/.zshrc"),
        ("set -l d ~/d\ntest -f $d/c.sh; and source $d/c.sh", "d/c.sh"),
        ("# source ~/a.sh\necho 'run; source ~/a.sh'\nalias w='cd; source ~/a.sh'", ""),
        ("work() {\n  source ~/a.sh\n}\nfunction w\n  source ~/a.sh\nend\n. ~/b.sh", "b.sh"),
        ("f=~/a.sh\nf=$(pick)\nsource $f; source $UNKNOWN/a.sh; source a.sh; source ~/missing", ""),
    ],
)
def test_what_a_script_sources(tmp_path, script, expected):
    (tmp_path / "d").mkdir()
    for name in ("a.sh", "b.sh", "d/c.sh", "d/_tool", "d/.zshrc"):
        (tmp_path / name).touch()
    found = Shell({"HOME": str(tmp_path)}).sourced_by(f"{tmp_path}/d/rc", steps_of(script))
    assert list(found) == [str(tmp_path / name) for name in expected.split()]


def test_the_directories_that_a_shell_lists(tmp_path):
    (tmp_path / "zsh/completions").mkdir(parents=True)
    shell = Shell({"HOME": str(tmp_path)})
    assert not list(shell.sourced_by("/rc", steps_of("fpath=(~/zsh/completions ~/no/such $fpath)")))
    assert shell.listed == {f"{tmp_path}/zsh", f"{tmp_path}/zsh/completions"}
