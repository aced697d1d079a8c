# Prepares what the tests of the installed package need. Sourced after setup.sh, in the checkout.

python_versions=(3.11 3.13)

# Links .tools/pythons/VERSION to an interpreter that every user can read: the system's, or one in .tools.
need_python() {
  local link=$root/.tools/pythons/$1 prefix=$root/.tools/python$1 python=/usr/bin/python$1
  [ ! -x "$link" ] || return 0
  if [ ! -x "$python" ]; then
    say "installing Python $1 into $prefix"
    rm -rf "$prefix"
    python=$prefix/bin/python$1
    if ! command -v micromamba >/dev/null ||
      ! micromamba create -q -y -p "$prefix" -c conda-forge "python=$1" >&2; then
      "$venv/bin/uv" python install --quiet --no-bin --install-dir "$prefix" "$1" >&2
      python=$(UV_PYTHON_INSTALL_DIR=$prefix "$venv/bin/uv" python find --system --managed-python "$1")
    fi
  fi
  mkdir -p "$(dirname "$link")"
  ln -sfn "$python" "$link"
}

# All that building and installing the package takes, since tests have no network.
need_wheels() {
  local house=$root/.tools/wheels wanted version
  wanted="${python_versions[*]} $(cat pyproject.toml constraints.txt | cksum)"
  [ "$(cat "$house/.installed" 2>/dev/null)" != "$wanted" ] || return 0
  say "downloading wheels into $house"
  rm -rf "$house"
  for version in "${python_versions[@]}"; do
    "$venv/bin/python" -I -m pip download --quiet --disable-pip-version-check --python-version "$version" \
      --only-binary :all: --dest "$house" --constraint constraints.txt . hatchling >&2 </dev/null
  done
  echo "$wanted" >"$house/.installed"
}

# With no constraints, as a user installs it: the pinned cryptography has no wheel for Intel Macs.
need_mac_wheels() {
  local house=$root/.tools/mac-wheels wanted processor
  wanted=$(cksum <pyproject.toml)
  [ "$(cat "$house/.installed" 2>/dev/null)" != "$wanted" ] || return 0
  say "downloading wheels for macOS into $house"
  rm -rf "$house"
  for processor in arm64 x86_64; do
    "$venv/bin/python" -I -m pip download --quiet --disable-pip-version-check --python-version 3.13 \
      --platform "macosx_13_0_$processor" --only-binary :all: --dest "$house" . >&2 </dev/null
  done
  echo "$wanted" >"$house/.installed"
}
