"""What a prompt for a file should warn of."""

from agentdeck.api.requests import AccessKind
from agentdeck.security.policy.boundaries import Boundaries, named_like_credentials

# An editor, a shell or an agent runs what these say, as soon as it is opened in their directory.
AUTO_RUN_NAMES = (
    *(".vscode", ".idea", ".zed", ".devcontainer"),
    *(".envrc", ".husky", ".githooks", ".pre-commit-config.yaml"),
    *(".claude", ".codex", ".cursor", ".gemini", ".pi", ".opencode", "opencode.json", ".mcp.json"),
    *(".agentdeck.toml", ".gitmodules", ".mise.toml", "mise.toml"),
)


def file_warning(kind: AccessKind, path: str, boundaries: Boundaries, search_path: list[str]) -> str | None:
    directory, _, name = path.rpartition("/")
    holds = [what for place, what in boundaries.credentials.items() if boundaries.lies_in(path, place)]
    if holds or named_like_credentials(name):
        return f"This holds {holds[0]}." if holds else "By its name, this holds credentials."
    on_search_path = path in search_path or (directory or "/") in search_path
    auto_run = any(part in AUTO_RUN_NAMES for part in path.split("/"))
    if kind is AccessKind.WRITE and (on_search_path or auto_run or boundaries.sensitive_root(kind, path)):
        return "What is written here runs later outside the sandbox, as you."
    return None
