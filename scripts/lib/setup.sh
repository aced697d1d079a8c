# Installs what scripts/run and scripts/test need. Sourced; expects $root to name the checkout.

venv=$root/.venv

say() { printf 'agentdeck: %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }

[ "$(uname -s)" = Linux ] ||
  die "the sandbox needs Linux. On macOS use a Linux VM (Lima, OrbStack); on Windows use WSL2."

install_packages() {
  command -v apt-get >/dev/null ||
    die "install these with your package manager, then try again (Debian's names): $*"
  local sudo=()
  if [ "$(id -u)" = 0 ]; then
    say "installing $*"
  else
    command -v sudo >/dev/null || die "ask an administrator to run: apt-get install $*"
    say "using sudo to run: apt-get install $*"
    sudo=(sudo)
  fi
  # One unreachable source fails the update, yet the packages may well be in another.
  "${sudo[@]}" apt-get update -qq >&2 || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "$@" >&2 </dev/null ||
    die "could not install $*. Install them yourself, then try again."
}

# Each argument is PROGRAM:PACKAGE, where PROGRAM is a name on PATH or an absolute path.
need_programs() {
  local pair missing=()
  for pair in "$@"; do
    command -v "${pair%%:*}" >/dev/null || [ -e "${pair%%:*}" ] || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

# The system's interpreter comes first: it outlives version managers, and every user can read it.
find_python() {
  local candidate
  for candidate in /usr/bin/python3 python3 python3.14 python3.13 python3.12 python3.11; do
    if "$candidate" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      command -v "$candidate"
      return
    fi
  done
  die "Python 3.11 or later is needed, and none is on PATH."
}

# The argument is `run` or `dev`. A stamp file makes every call after the first instant.
need_venv() {
  local stamp=$venv/.installed-$1 wanted python extras=
  wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
  [ -x "$venv/bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
  if ! "$venv/bin/python" -I -m pip --version >/dev/null 2>&1; then
    python=$(find_python)
    "$python" -I -c 'import ensurepip' 2>/dev/null ||
      install_packages "$("$python" -I -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
    "$python" -I -m venv --clear "$venv"
  fi
  say "installing Python packages into $venv"
  [ "$1" = run ] || extras="[$1]"
  (cd "$root" && "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check \
    --constraint constraints.txt --editable ".$extras" >&2 </dev/null) ||
    die "pip failed; its message is above."
  echo "$wanted" >"$stamp"
  echo "$wanted" >"$venv/.installed-run"
}
