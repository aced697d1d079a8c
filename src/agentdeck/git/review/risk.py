"""Which changes can come to run on the host without the user having chosen to, or can hide from a diff."""

import json
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from agentdeck.api.work import ABSENT, EXECUTABLE, GITLINK, SYMLINK, FileChange
from agentdeck.security.policy.warnings import AUTO_RUN_NAMES

CONTENT_LIMIT = 1 << 20
SCRIPT_ENDINGS = (".sh", ".bash", ".zsh", ".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pl", ".php", ".lua")

# What matters only in a project that the user builds or pushes, and not in a copy of someone else's.
OF_THE_PROJECT = ("CI workflow", "install script")
# Directories of which only a part is risky.
AROUND_SETTINGS = (".github", ".forgejo", ".gitea", ".gitlab", ".cargo", ".yarn")

# Each matches whole parts of a lower-case path, at any depth. The first that matches wins.
_PLACES = {
    r"\.husky|\.git-?hooks|\.hooks|\.lefthook|\.?lefthook(-local)?\.\w+"
    r"|\.pre-commit-config\.ya?ml": "git hook",
    r"\.github/(workflows|actions)|\.(forgejo|gitea)/workflows|\.gitlab-ci\.ya?ml|\.gitlab/ci|\.circleci"
    r"|\.buildkite|\.woodpecker(\.ya?ml)?|\.(travis|drone)\.yml|jenkinsfile"
    r"|(azure|bitbucket)-pipelines\.ya?ml": "CI workflow",
    r"\.vscode|\.idea|\.zed|\.devcontainer(\.json)?|[^/]+\.code-workspace|\.exrc|\.nvim\.lua"
    r"|\.dir-locals\.el": "editor settings",
    r"\.mcp\.json|\.qwen|\.claude|\.codex|\.cursor|\.gemini|\.pi|\.opencode|opencode\.jsonc?|\.agents"
    r"|\.aider\.conf\.yml|\.github/(hooks|copilot|extensions)": "agent settings",
    r"\.agentdeck\.toml|\.worktreeinclude": "agentdeck settings",
    r"\.gitmodules|\.lfsconfig": "tells git what to fetch",
    r"\.(bashrc|bash_(profile|login|logout|aliases)|profile|zshenv|zshrc|zprofile|zlogin|zlogout)"
    r"|\.gitconfig|\.ripgreprc": "start-up file",
    r"setup\.py|build\.rs|binding\.gyp|[^/]+\.gemspec|\.pnpmfile\.[cm]?js": "install script",
    r"\.npmrc|\.yarnrc(\.yml)?|\.yarn/(plugins|releases)|\.cargo/config(\.toml)?": "package manager settings",
    "|".join(map(re.escape, (*AUTO_RUN_NAMES, ".direnv"))): "runs on entering the directory",
}
ANY_PLACE = "|".join(_PLACES)
_NPM_LIFECYCLE = re.compile(r"(pre|post)?(install|uninstall|prepare|dependencies)|prepublish")
_ATTRIBUTES = ".gitattributes"
_CHOOSES_A_DRIVER = re.compile(r"\s(diff|merge)=")
# Any other bare word may be a macro for a filter, and be defined in another file.
_PLAIN_ATTRIBUTE = re.compile(
    r"[-!]?(text|eol|crlf|binary|diff|merge|ident|delta|whitespace|encoding|working-tree-encoding|lockable"
    r"|conflict-marker-size|(export|linguist|gitlab)-[\w-]+)|(?!filter=).+=.*"
)


def _npm_install_scripts(text: str) -> dict[str, str]:
    """With the scripts that they name, as in `npm run build`."""
    scripts = json.loads(text).get("scripts", {})
    names = {name for name in scripts if _NPM_LIFECYCLE.fullmatch(name)}
    pending = list(names)
    while pending:
        words = re.findall(r"[\w:.-]+", scripts[pending.pop()])
        called = {stage + word for word in words for stage in ("", "pre", "post")} & scripts.keys()
        pending += called - names
        names |= called
    return {name: scripts[name] for name in names}


def _python_build_code(text: str) -> list[Any]:
    project = tomllib.loads(text)
    system, tool = project.get("build-system", {}), project.get("tool", {})
    hooks = tool.get("hatch", {}).get("build", {}).get("hooks"), tool.get("poetry", {}).get("build")
    return list(filter(None, [system.get("backend-path"), *hooks]))


def _driver_lines(text: str) -> list[str]:
    rules = (line.strip() for line in text.split("\n") if not line.lstrip().startswith("#"))
    return [rule for rule in rules if _CHOOSES_A_DRIVER.search(rule) or _decides_a_filter(rule)]


def _decides_a_filter(rule: str) -> bool:
    return not all(map(_PLAIN_ATTRIBUTE.fullmatch, rule.split()[1:]))


# File name -> what of its content can run, and the risk if that changes.
CONTENTS: dict[str, tuple[Callable[[str], object], str]] = {
    "package.json": (_npm_install_scripts, "install script"),
    "composer.json": (lambda text: json.loads(text).get("scripts"), "install script"),
    "pyproject.toml": (_python_build_code, "install script"),
    "cargo.toml": (lambda text: tomllib.loads(text).get("package", {}).get("build"), "install script"),
    _ATTRIBUTES: (_driver_lines, "git filter or driver"),
}


def blobs_to_read(change: FileChange) -> list[str]:
    if _held_attributes(change):
        return change.blobs
    if change.mode != SYMLINK and (change.mode in (ABSENT, GITLINK) or _name(change.path) not in CONTENTS):
        return []
    return [change.blob, *([change.old_blob] if change.old_mode not in (ABSENT, GITLINK) else [])]


def risk_of(change: FileChange, texts: Mapping[str, str], executed: Collection[str] = ()) -> str | None:
    """`texts` has the `blobs_to_read` that are within the limit. `executed` is what the user's git runs."""
    for path in filter(None, (change.path, change.old_path)):
        # A link in place of a parent directory decides what is found below it.
        if any(
            f"{path}/".startswith(f"{place}/") or (change.mode == SYMLINK and place.startswith(f"{path}/"))
            for place in executed
        ):
            return "your git configuration runs it"
        if risk := risk_of_place(path):
            return risk
    if _held_attributes(change) and _drops_a_filter(change, texts):
        return "removes a git filter, which may be what encrypts files"
    if change.mode == GITLINK:
        return "nested repository"
    if change.mode == SYMLINK:
        if change.blob not in texts or _leaves_tree(change.path, texts[change.blob]):
            return "symlink that leaves the tree"
        if _name(change.path) in (*CONTENTS, *AROUND_SETTINGS):
            return "symlink in place of settings"
    elif change.mode != ABSENT and _name(change.path) in CONTENTS and _runnable_part_changed(change, texts):
        return CONTENTS[_name(change.path)][1]
    if change.mode == EXECUTABLE and (change.old_mode != EXECUTABLE or change.old_path):
        return "new executable"
    return "text that turned binary" if change.turned_binary else None


def risk_of_place(path: str) -> str | None:
    """What the name alone tells."""
    lower = path.lower()
    return next(
        (risk for names, risk in _PLACES.items() if re.search(f"(?:^|/)(?:{names})(?:/|$)", lower)), None
    )


def runnable_part(name: str, text: str) -> object:
    """What can run of a file that CONTENTS names, or None. What cannot be understood may hold anything."""
    try:
        return CONTENTS[name][0](text.removeprefix("\ufeff")) or None
    except (KeyError, ValueError, AttributeError, TypeError, RecursionError):
        return text


def _name(path: str) -> str:
    return path.rpartition("/")[2].lower()


def _held_attributes(change: FileChange) -> bool:
    return change.old_mode not in (ABSENT, GITLINK) and _name(change.old_path or change.path) == _ATTRIBUTES


def _drops_a_filter(change: FileChange, texts: Mapping[str, str]) -> bool:
    if change.old_blob not in texts:  # too large to read
        return True
    stays_in_place = change.mode != ABSENT and not change.old_path
    kept = _driver_lines(texts.get(change.blob, "")) if stays_in_place else []
    return any(_decides_a_filter(rule) and rule not in kept for rule in _driver_lines(texts[change.old_blob]))


def _leaves_tree(path: str, target: str) -> bool:
    parts = [part for part in target.lower().split("/") if part not in ("", ".")]
    ups = next((index for index, part in enumerate(parts) if part != ".."), len(parts))
    # After a name, `..` depends on whether that name is a link too.
    return target.startswith("/") or ups > path.count("/") or ".." in parts[ups:] or ".git" in parts


def _runnable_part_changed(change: FileChange, texts: Mapping[str, str]) -> bool:
    def read(blob: str) -> object:
        return runnable_part(_name(change.path), texts[blob]) if blob in texts else blob  # too large to read

    now = read(change.blob)
    is_new = change.old_mode == ABSENT or change.old_path
    return now is not None and (bool(is_new) or now != read(change.old_blob))
