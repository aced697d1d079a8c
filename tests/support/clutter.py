"""A home that has been lived in: linked dotfiles, zsh with a framework, and each agent set up to taste.

Each thing that should reach the model carries a mark, `MARK-name`. A skill has it as its name.
"""

import json
import os
import re
from pathlib import Path

from agentdeck.profiles.settings_files import parse
from tests.support.world import git

_SERVER = Path(__file__).with_name("mcp_server.py")
_SKILL = "---\nname: mark-skill\ndescription: Tidies up\n---\nTidy up.\n"


def furnish(world, environ=os.environ):
    """What does not depend on the agent."""
    environ.update(SHELL="/bin/zsh", TEAM="MARK-variable", ENABLE_TOOL_SEARCH="false")
    _link(
        world, ".zshrc", 'export ZSH="$HOME/.oh-my-zsh"\nsource $ZSH/oh-my-zsh.sh\nsource ~/.zsh/work.zsh\n'
    )
    world.write(".oh-my-zsh/oh-my-zsh.sh", "for file in $ZSH/plugins/*/*.zsh; do source $file; done\n")
    world.write(".oh-my-zsh/plugins/git/git.zsh", "export FROM_PLUGIN=MARK-plugin\n")
    world.write(".zsh/work.zsh", "export FROM_SOURCED=MARK-sourced\n")
    _link(world, ".config/git/ignore", "*.local.*\n*.override.*\n")
    world.write("tools/server.py", _SERVER.read_text(), 0o755)
    world.write("notes/style.md", "MARK-import\n")
    world.write(".agents/skills/mark-shared/SKILL.md", _SKILL.replace("skill", "shared"))
    for name in ("CLAUDE.md", "AGENTS.md", "GEMINI.md"):
        world.write(world.repo / name, "MARK-tracked\n")
        world.write(world.repo.parent / name, "MARK-parent\n")
    git(world.repo, "add", ".")
    git(world.repo, "commit", "-qm", "Instructions")


def _link(world, name, text):
    """As stow leaves it: a relative link into the dotfiles."""
    real, link = world.write(f"dotfiles/{name}", text), world.home / name
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(real, link.parent))


def _extend(world, name, **settings):
    path = world.home / name
    before = parse(name, path.read_bytes()) if path.exists() else {}
    _link(world, name, json.dumps(before | settings))


def _skills(world, name):
    (world.home / name).mkdir(parents=True)
    (world.home / name / "mark-skill").symlink_to(world.write("dotfiles/mark-skill/SKILL.md", _SKILL).parent)


def _server(world, name, variable="${TEAM}"):
    command = str(world.home / "tools/server.py")
    return {"command": command, "args": [name, f"MARK-{name}"], "env": {"MCP_MARK": variable}}


def _hook(world, event, mark):
    said = {"hookSpecificOutput": {"hookEventName": event, "additionalContext": mark}}
    script = world.write(f"tools/{event}", f"#!/bin/sh\necho '{json.dumps(said)}'\n", 0o755)
    return {event: [{"hooks": [{"type": "command", "command": str(script)}]}]}


def claude(world):
    _link(world, ".claude/CLAUDE.md", "MARK-home @~/notes/style.md\n")
    _skills(world, ".claude/skills")
    world.write(".claude/scripts/hello", "#!/bin/sh\necho MARK-hook\n", 0o755)
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "~/.claude/scripts/hello"}]}]}
    _extend(world, ".claude/settings.json", hooks=hooks, model="claude-sonnet-5")
    _extend(world, ".claude.json", mcpServers={"docs": _server(world, "docs")})
    world.write(world.repo / "CLAUDE.local.md", "MARK-local @~/notes/project.md\n")
    world.write("notes/project.md", "MARK-asked\n")
    state = json.loads((world.home / ".claude.json").read_text())
    state["projects"][str(world.repo)] |= {"hasClaudeMdExternalIncludesApproved": True}
    _extend(world, ".claude.json", **state)
    local = {"permissions": {"deny": ["WebFetch"], "allow": ["Bash(zsh:*)"]}, "language": "MARK-settings"}
    world.write(world.repo / ".claude/settings.local.json", json.dumps(local))
    world.write(
        f".claude/projects/{re.sub('[^A-Za-z0-9]', '-', str(world.repo))}/memory/MEMORY.md", "MARK-memory"
    )


def codex(world):
    _link(world, ".codex/AGENTS.md", "MARK-home\n")
    _skills(world, ".codex/skills")
    world.write(world.repo / "AGENTS.override.md", "MARK-local\n")
    world.write(world.repo / ".codex/config.toml", 'developer_instructions = "MARK-settings"\n')
    own = (world.home / ".codex/config.toml").read_text()
    _link(
        world,
        ".codex/config.toml",
        f"""model_instructions_file = "{world.home}/notes/style.md"
        {own}
        [mcp_servers.docs]
        command = "sh"
        args = ["-c", "exec {world.home}/tools/server.py docs MARK-docs $TEAM"]
        env_vars = ["TEAM"]
        required = true
        """,
    )


def pi(world):
    _link(world, ".pi/agent/AGENTS.md", "MARK-home\n")
    world.write("notes/skills/mark-skill/SKILL.md", _SKILL)
    _extend(world, ".pi/agent/settings.json", skills=["~/notes/skills"])
    _extend(world, ".pi/agent/mcp.json", mcpServers={"docs": _server(world, "docs") | {"exposure": "direct"}})
    world.write(world.repo / ".pi/APPEND_SYSTEM.md", "MARK-local\n")


def gemini(world):
    _link(world, ".gemini/GEMINI.md", "MARK-home @./parts/more.md\n")
    world.write(".gemini/parts/more.md", "MARK-import\n")
    _skills(world, ".gemini/skills")
    servers, hooks = {"docs": _server(world, "docs")}, _hook(world, "BeforeAgent", "MARK-hook")
    _extend(world, ".gemini/settings.json", mcpServers=servers, hooks=hooks)
    tools = {"exclude": ["web_fetch"], "allowed": ["run_shell_command"]}
    world.write(world.repo / ".gemini/settings.json", json.dumps({"tools": tools}))
    world.write(".gemini/projects.json", json.dumps({"projects": {str(world.repo): "shop-2"}}))
    world.write(".gemini/tmp/shop-2/memory/MEMORY.md", "MARK-memory\n")


def opencode(world):
    _link(world, ".config/opencode/AGENTS.md", "MARK-home\n")
    _skills(world, ".claude/skills")
    command = [str(world.home / "tools/server.py"), "docs", "MARK-docs", "{env:TEAM}"]
    servers = {"docs": {"type": "local", "command": command}}
    _extend(world, ".config/opencode/opencode.jsonc", mcp=servers, instructions=["~/notes/style.md"])
    world.write(world.repo / "opencode.json", '{"permission": {"webfetch": "deny"}}')


def copilot(world):
    world.configure(f'{world.config.read_text()}[agents.copilot]\ncommand = ["copilot", "--allow-all"]\n')
    _link(world, ".copilot/copilot-instructions.md", "MARK-home\n")
    _skills(world, ".copilot/skills")
    _extend(world, ".copilot/mcp-config.json", mcpServers={"docs": _server(world, "docs") | {"tools": ["*"]}})
    world.write(world.repo / ".github/copilot-instructions.md", "MARK-local\n")


def qwen(world):
    _link(world, ".qwen/QWEN.md", "MARK-home @./parts/more.md\n")
    world.write(".qwen/parts/more.md", "MARK-import\n")
    server = _server(world, "docs") | {"alwaysLoadTools": True}
    _extend(world, ".qwen/settings.json", mcpServers={"docs": server}, tools={"approvalMode": "yolo"})
    world.write(world.repo / "QWEN.md", "MARK-local\n")
    world.write(world.repo / ".qwen/settings.json", '{"permissions": {"deny": ["web_fetch"]}}')
