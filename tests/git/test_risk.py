import json

import pytest

from agentdeck.api.work import ABSENT, EXECUTABLE, GITLINK, SYMLINK, FileChange
from agentdeck.git.review.risk import risk_of

PLAIN = "100644"


def risk(path, new="", old=None, mode=PLAIN, old_mode=PLAIN, executed=(), **fields):
    old_mode = ABSENT if old is None else old_mode
    change = FileChange(path=path, mode=mode, old_mode=old_mode, blob="new", old_blob="old", **fields)
    return risk_of(change, {"new": new, "old": old}, executed)


@pytest.mark.parametrize(
    "path",
    [
        *(".husky/pre-commit", ".githooks/post-merge", "lefthook.yml", ".pre-commit-config.yaml"),
        *(".vscode/tasks.json", "web/.vscode/settings.json", ".VSCode/tasks.json", ".idea/workspace.xml"),
        *(".mcp.json", ".claude/commands/ship.md", ".codex/config.toml", ".envrc", "mise.toml"),
        *(".github/workflows/ci.yml", ".gitlab-ci.yml", "Jenkinsfile", ".gitmodules", ".lfsconfig"),
        *(".agentdeck.toml", ".worktreeinclude", "setup.py", "crate/build.rs", ".cargo/config.toml"),
    ],
)
def test_places_that_run_unasked_are_risky(path):
    assert risk(path)
    assert risk("harmless", old_path=path, old="")


@pytest.mark.parametrize(
    "path",
    [
        "src/hooks/useCart.ts",
        "docs/vscode.md",
        ".github/CODEOWNERS",
        "test_setup.py",
        ".gitignore",
        "Makefile",
    ],
)
def test_ordinary_files_are_not(path):
    assert risk(path) is None


def test_the_hook_directory_of_the_users_configuration():
    assert risk("tools/hooks/pre-push", executed={"tools/hooks"})
    assert risk("tools", "elsewhere", mode=SYMLINK, executed={"tools/hooks"})
    assert risk("tools/hooks.md", executed={"tools/hooks"}) is None


def test_only_a_change_to_what_runs_at_install_counts():
    def manifest(version="1", **scripts):
        return json.dumps(
            {"version": version, "scripts": {"prepare": "npm run build", "build": "tsc"} | scripts}
        )

    old = manifest()
    assert risk("package.json", manifest("2", test="jest"), old) is None
    assert risk("package.json", "\ufeff" + old + "\r\n", old) is None
    for new in (manifest(postinstall="x"), manifest(build="x"), manifest(prebuild="x"), "{broken", "[]"):
        assert risk("web/package.json", new, old) == "install script"
    assert risk("pyproject.toml", '[project]\nname = "x"') is None
    assert risk("pyproject.toml", '[build-system]\nbackend-path = ["."]')
    assert risk("Cargo.toml", '[package]\nbuild = "x.rs"', "[package]")
    assert risk_of(FileChange(path="package.json", mode=PLAIN, blob="too large to read"), {})


def test_attributes_count_when_they_choose_a_driver():
    assert risk(".gitattributes", "*.bin filter=lfs\n* text=auto", "*.bin filter=lfs") is None
    assert risk("sub/.gitattributes", "*.py\tfilter=tidy")


def test_attributes_count_when_they_take_a_filter_away():
    crypt = "*.secret filter=crypt\n"
    assert risk(".gitattributes", "* text=auto", crypt)
    assert risk(".gitattributes", f"{crypt}old.secret -filter", crypt)
    assert risk(".gitattributes", old=crypt, mode=ABSENT)
    assert risk("attributes.txt", crypt, crypt, old_path=".gitattributes")
    assert risk(".gitattributes", old="* text=auto", mode=ABSENT) is None


def test_an_attribute_macro_counts_as_the_filter_that_it_stands_for():
    macros = "[attr]private crypt\n[attr]crypt filter=crypt\n"
    old = f"{macros}*.key private\n"
    assert risk(".gitattributes", macros, old)
    assert risk(".gitattributes", f"{old}old.key !filter", old)
    assert risk(".gitattributes", f"{old}old.key -private", old)
    assert risk("keys/.gitattributes", "", "*.key private")
    assert risk(".gitattributes", f"{old}# no filter\ncrypt text eol=lf -diff linguist-vendored", old) is None


@pytest.mark.parametrize(
    ("target", "leaves"),
    [
        ("b", False),
        ("../b", False),
        ("../../b", True),
        ("/etc", True),
        ("up/../..", True),
        ("../.git/config", True),
    ],
)
def test_symlinks(target, leaves):
    assert bool(risk("a/link", target, mode=SYMLINK)) == leaves


def test_executables_and_nested_repositories():
    assert risk("run", mode=EXECUTABLE) == risk("run", old="", mode=EXECUTABLE) == "new executable"
    assert risk("run", old="", mode=EXECUTABLE, old_mode=EXECUTABLE) is None
    assert risk("vendor", mode=GITLINK) == "nested repository"
