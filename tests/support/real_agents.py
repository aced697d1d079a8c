"""Sets the pinned agent CLIs up as a user has them, pointed at the scripted model."""

import json
import os
from pathlib import Path

TOOLS = (Path(__file__).parents[2] / ".tools").resolve()  # checkouts may share one through a link
BIN = TOOLS / "agents/node_modules/.bin"
API_KEY = "sk-test-0123456789abcdefghijklmnop"

# Their profiles allow the real providers. Denials come first, so nothing leaves the machine.
CONFIG = """
[sandbox.network]
deny = [
    "*.anthropic.com", "*.claude.com", "*.openai.com", "chatgpt.com", "*.googleapis.com",
    "opencode.ai", "*.opencode.ai", "*.github.com", "*.githubcopilot.com", "*.aliyuncs.com",
]

[agents.claude]
command = ["claude", "--permission-mode", "manual"]
"""


def install(world, model, environ=os.environ):
    assert (BIN / "claude").exists(), "scripts/test installs the agent CLIs"
    environ["PATH"] = (
        f"{BIN}:{TOOLS}/slow-agents/bin:{TOOLS}/more-agents/bin:{TOOLS}/node/bin:{environ['PATH']}"
    )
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
    _install_pi(world, model)
    _install_gemini(world, model, environ)
    _install_opencode(world, model)
    _install_copilot(world, model, environ)
    _install_qwen(world, model)


def _install_pi(world, model):
    price = {"input": 10, "output": 100, "cacheRead": 0, "cacheWrite": 0}
    provider = {
        "baseUrl": f"{model.url}/v1",
        "api": "openai-completions",
        "apiKey": "fake",
        "models": [{"id": "mock-model", "contextWindow": 200000, "cost": price}],
    }
    world.write(".pi/agent/models.json", json.dumps({"providers": {"mock": provider}}))
    world.write(".pi/agent/settings.json", '{"defaultProvider": "mock", "defaultModel": "mock-model"}')
    world.write(".pi/agent/trust.json", json.dumps({str(world.repo.parent): True}))


def _install_gemini(world, model, environ):
    environ.update(GEMINI_API_KEY=API_KEY, GOOGLE_GEMINI_BASE_URL=model.url)
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-flash"},
    }
    world.write(".gemini/settings.json", json.dumps(settings))
    world.write(".gemini/trustedFolders.json", json.dumps({str(world.repo): "TRUST_FOLDER"}))


def _install_opencode(world, model):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model.url}/v1", "apiKey": "fake"},
        "models": {
            "mock-model": {"limit": {"context": 200000, "output": 8000}, "cost": {"input": 10, "output": 100}}
        },
    }
    settings = {"model": "mock/mock-model", "share": "disabled", "provider": {"mock": provider}}
    world.write(".config/opencode/opencode.jsonc", f"// The user's own.\n{json.dumps(settings)}")


def _install_copilot(world, model, environ):
    environ.update(
        COPILOT_PROVIDER_BASE_URL=f"{model.url}/v1",
        COPILOT_PROVIDER_API_KEY=API_KEY,
        COPILOT_MODEL="mock-model",
    )
    state = {"appTipShown": True, "trustedFolders": [str(world.repo)]}
    world.write(".copilot/config.json", f"// This file is managed automatically.\n{json.dumps(state)}")


def _install_qwen(world, model):
    provider = {"id": "mock-model", "baseUrl": f"{model.url}/v1", "envKey": "OPENAI_API_KEY"}
    settings = {
        "modelProviders": {"openai": [provider]},
        "security": {"auth": {"selectedType": "openai"}},
        "model": {"name": "mock-model"},
    }
    world.write(".qwen/settings.json", json.dumps(settings))
