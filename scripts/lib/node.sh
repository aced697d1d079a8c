# Installs Node and npm packages into .tools. Sourced after setup.sh.

node_version=22.22.3
agent_clis=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @earendil-works/pi-coding-agent@1.10.0)
slow_agent_clis=(@google/gemini-cli@0.72.0 opencode-ai@1.19.5)
more_agent_clis=(@github/copilot@1.0.102 @qwen-code/qwen-code@0.24.4)

# Installs packages into a directory of .tools, once.
need_npm_packages() {
  local prefix=$root/.tools/$1
  shift
  [ "$(cat "$prefix/.installed" 2>/dev/null)" = "$*" ] && return
  say "installing $* into $prefix"
  mkdir -p "$prefix"
  PATH=$root/.tools/node/bin:$PATH \
    npm install --prefix "$prefix" --no-audit --no-fund --no-package-lock --loglevel error "$@" >&2
  echo "$*" >"$prefix/.installed"
}

# pi needs Node 22.19. Tests have only the system's directories and .tools on their PATH.
need_node() {
  local prefix=$root/.tools/node
  PATH=$prefix/bin:/usr/local/bin:/usr/bin:/bin node -e '
    const [major, minor] = process.versions.node.split(".");
    process.exit(major * 1000 + +minor >= 22019 ? 0 : 1)' 2>/dev/null && return
  rm -rf "$prefix"
  if command -v micromamba >/dev/null; then
    say "installing Node $node_version into $prefix"
    micromamba create -q -y -p "$prefix" -c conda-forge "nodejs=$node_version" >&2 && return
    rm -rf "$prefix"
  fi
  need_npm_packages node "node@$node_version"
  ln -s node_modules/node/bin "$prefix/bin"
}
