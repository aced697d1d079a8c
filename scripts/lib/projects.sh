# Prepares the projects of benchmarks/projects.py, and what they depend on. Sourced after node.sh and gits.sh.

need_projects() {
  local place=$root/.tools/projects pip=("$venv/bin/python" -I -m pip download --quiet --disable-pip-version-check)
  need_programs zsh:zsh /usr/bin/go:golang-go \
    /usr/share/gocode/src/github.com/google/go-querystring:golang-github-google-go-querystring-dev \
    /usr/share/gocode/src/github.com/google/go-cmp:golang-github-google-go-cmp-dev \
    /usr/share/doc/librust-rustc-version-dev:librust-rustc-version-dev \
    /usr/share/doc/librust-doc-comment-dev:librust-doc-comment-dev
  need_conda_packages rust rust
  need_npm_packages agents "${agent_clis[@]}"
  [ ! -e "$place/.installed" ] || return 0
  say "downloading projects into $place"
  rm -rf "$place"
  mkdir -p "$place"/{iniconfig,fastq}
  "${pip[@]}" --no-deps --no-binary iniconfig --dest "$place" iniconfig==2.3.0 >&2
  # uv locks for every platform and version of Python, so it also needs the last four.
  "${pip[@]}" --only-binary :all: --dest "$place/wheels" pytest pytest-xdist setuptools setuptools-scm \
    colorama exceptiongroup tomli typing-extensions >&2
  npm pack --silent --pack-destination "$place" fastq@1.17.1 >&2
  tar xf "$place"/iniconfig-*.tar.gz --strip-components 1 --no-same-owner -C "$place/iniconfig"
  tar xf "$place"/fastq-*.tgz --strip-components 1 --no-same-owner -C "$place/fastq"
  # One of the scripts would put a hook into this repository.
  npm install --prefix "$place/fastq" --ignore-scripts --no-audit --no-fund --no-package-lock --loglevel error >&2
  touch "$place/.installed"
}
