# Installs programs from conda-forge into .tools. Sourced after setup.sh.

need_conda_packages() {
  local prefix=$root/.tools/$1
  shift
  [ ! -e "$prefix/.installed" ] || return 0
  command -v micromamba >/dev/null ||
    die "the tests need $* from conda-forge. Install micromamba, then try again."
  say "installing $* into $prefix"
  rm -rf "$prefix"
  micromamba create -q -y -p "$prefix" -c conda-forge "$@" >&2 ||
    die "micromamba failed; its message is above."
  touch "$prefix/.installed"
}

# These versions have hooks in their configuration.
need_git() {
  need_conda_packages "git-$1" "git=$1"
}
