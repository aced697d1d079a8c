# Installs versions of git that have hooks in their configuration into .tools. Sourced after setup.sh.

need_git() {
  local prefix=$root/.tools/git-$1
  [ ! -e "$prefix/.installed" ] || return 0
  command -v micromamba >/dev/null ||
    die "the tests need git $1 from conda-forge. Install micromamba, then try again."
  say "installing git $1 into $prefix"
  rm -rf "$prefix"
  micromamba create -q -y -p "$prefix" -c conda-forge "git=$1" >&2 ||
    die "micromamba failed; its message is above."
  touch "$prefix/.installed"
}
