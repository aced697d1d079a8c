# Installs what the tests of hooks and filters need. Sourced after setup.sh.

# 2.54 brought hooks that are defined in git's configuration, and later versions changed how to stop them.
git_versions=(2.54 2.56)

need_gits() {
  local version prefix
  need_programs git-crypt:git-crypt
  for version in "${git_versions[@]}"; do
    prefix=$root/.tools/git-$version
    [ ! -e "$prefix/.installed" ] || continue
    command -v micromamba >/dev/null ||
      die "the tests need git $version from conda-forge. Install micromamba, then try again."
    say "installing git $version into $prefix"
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" -c conda-forge "git=$version" >&2 ||
      die "micromamba failed; its message is above."
    touch "$prefix/.installed"
  done
}
