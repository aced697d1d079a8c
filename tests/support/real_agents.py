"""Sets the pinned agent CLIs up as a user has them, pointed at the scripted model."""

import json
import os
from pathlib import Path

BIN = Path(__file__).resolve().parents[2] / ".tools/agents/node_modules/.bin"
API_KEY = "sk-test-0123456789abcdefghijklmnop"

# Their profiles allow the real providers. Denials come first, so nothing leaves the machine.
CONFIG = """
[sandbox.network]
deny = ["*.anthropic.com", "*.claude.com", "*.openai.com", "chatgpt.com"]

[agents.claude]
command = ["claude", "--permission-mode", "manual"]
"""


def install(world, model, environ=os.environ):
    assert (BIN / "claude").exists(), "scripts/test installs the agent CLIs"
    environ["PATH"] = f"{BIN}:{environ['PATH']}"
    environ.update(ANTHROPIC_BASE_URL=model.url, ANTHROPIC_API_KEY=API_KEY, OPENAI_API_KEY=API_KEY)
    world.configure(CONFIG)
    claude = {
        "hasCompletedOnboarding": True,
        "theme": "dark",
        "customApiKeyResponses": {"approved": [API_KEY[-20:]], "rejected": []},
        "projects": {str(world.repo): {"hasTrustDialogAccepted": True}},
    }
    world.write(".claude.json", json.dumps(claude))
    world.write(
        ".codex/config.toml",
        f"""
model_provider = "mock"
model = "mock-model"
check_for_update_on_startup = false
[analytics]
enabled = false
[model_providers.mock]
name = "mock"
base_url = "{model.url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
[projects."{world.repo}"]
trust_level = "trusted"
""",
    )
