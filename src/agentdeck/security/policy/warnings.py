"""What a prompt for a file should warn of."""

from collections.abc import Sequence

from agentdeck.api.requests import AccessKind
from agentdeck.security.policy.boundaries import Boundaries, named_like_credentials

_MOST_NAMED = 3

# An editor, a shell or an agent runs what these say, as soon as it is opened in their directory.
AUTO_RUN_NAMES = (
    *(".vscode", ".idea", ".zed", ".devcontainer"),
    *(".envrc", ".husky", ".githooks", ".pre-commit-config.yaml"),
    *(".claude", ".codex", ".cursor", ".gemini", ".qwen", ".pi", ".opencode", "opencode.json", ".mcp.json"),
    *(".agentdeck.toml", ".gitmodules", ".mise.toml", "mise.toml"),
)


def file_warning(
    kind: AccessKind, path: str, boundaries: Boundaries, search_path: list[str], secrets: Sequence[str] = ()
) -> str | None:
    """`secrets` are the names of those that were found in the file."""
    directory, _, name = path.rpartition("/")
    holds = [what for place, what in boundaries.credentials.items() if boundaries.lies_in(path, place)]
    if holds:
        return f"This holds {holds[0]}."
    warnings = []
    if secrets:
        more = f" and {len(secrets) - _MOST_NAMED} more" if len(secrets) > _MOST_NAMED else ""
        warnings.append(f"This holds secrets: {', '.join(secrets[:_MOST_NAMED])}{more}.")
    elif named_like_credentials(name):
        return "By its name, this holds credentials."
    on_search_path = path in search_path or (directory or "/") in search_path
    auto_run = any(part in AUTO_RUN_NAMES for part in path.split("/"))
    if kind is AccessKind.WRITE and (on_search_path or auto_run or boundaries.sensitive_root(kind, path)):
        warnings.append("What is written here runs later outside the sandbox, as you.")
    return " ".join(warnings) or None
