# Stands in for each hook in agents' worktrees. It starts agentdeck only if the user has that hook.
event=${0##*/}
common=${0%/*/*}

# Git enters a nested repository as soon as the index has it, and obeys the agent's config there.
case $event in post-index-change | post-commit)
  unmarked() { git ls-files --stage -v -z | LC_ALL=C grep -az '^[HhS] 160000 ' | cut -z -f2-; }
  if [ -n "$(unmarked | tr '\0' x)" ] && [ ! -e "${GIT_INDEX_FILE:-$GIT_DIR/index}.lock" ]; then
    for mark in --assume-unchanged --skip-worktree; do
      unmarked | git -c core.hooksPath=/dev/null update-index "$mark" -z --stdin
    done
  fi
esac

hooks=$(git --git-dir="$common" config --type=path core.hooksPath) || hooks=$common/hooks
case $hooks in /*) ;; *) [ ! -d "$checkout/$hooks" ] || hooks=$checkout/$hooks ;; esac
[ -e "$hooks/$event" ] ||
  git config --get-regexp '^hook\..*\.event$' "^$event\$" >/dev/null ||
  { [ "$event" = pre-push ] && [ -d "$common/lfs/objects" ]; } ||
  exit 0
exec "$python" -I -m agentdeck.git.users_git hook "$event" "$@"
