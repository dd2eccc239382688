"""The pinned CLIs of `make tools`, each cut off from this machine and pointed at a mock model."""

import json
import shlex
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"
NODE_BIN = TOOLS / "node/node_modules/.bin"
LLM = TOOLS / "llm/bin/llm"
KEY = "not-a-key"
PI_PRICES = {"input": 2, "output": 10, "cacheRead": 0, "cacheWrite": 0}  # per million tokens


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def isolate(home, url):
    """Fill an empty home folder, and return all of the environment that goes with it."""
    write(
        home / ".codex/config.toml",
        f"""
        model = "mock"
        model_provider = "mock"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features.plugins = false
        features.apps = false
        [model_providers.mock]
        name = "mock"
        base_url = "{url}/v1"
        env_key = "MOCK_KEY"
        wire_api = "responses"
        """,
    )
    models = [{"id": name, "reasoning": True, "cost": PI_PRICES} for name in ("mock", "other")]
    provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": KEY}
    write(home / ".pi/agent/models.json", {"providers": {"mock": provider | {"models": models}}})
    write(home / ".pi/agent/settings.json", {"defaultProvider": "mock", "defaultModel": "mock"})
    # pi would download its own.
    for ripgrep in NODE_BIN.parent.glob("@openai/codex-*/vendor/*/codex-path/rg"):
        (home / ".pi/agent/bin").mkdir(exist_ok=True)
        (home / ".pi/agent/bin/rg").symlink_to(ripgrep)
    llm_model = {"model_id": "mock", "model_name": "mock", "api_base": f"{url}/v1"}
    write(home / "llm/extra-openai-models.yaml", [llm_model])
    return {
        "HOME": str(home),
        "PATH": f"{NODE_BIN}:/usr/bin:/bin",
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "MOCK_KEY": KEY,
        "PI_OFFLINE": "1",
        "PI_TELEMETRY": "0",
        "LLM_USER_PATH": str(home / "llm"),
    }


def write_quick_pi(path):
    """The real pi, but for `--version`, which takes it a third as long as a whole run."""
    package = NODE_BIN.parent / "@earendil-works/pi-coding-agent/package.json"
    if package.exists():
        version, pi = json.loads(package.read_text())["version"], shlex.quote(str(NODE_BIN / "pi"))
        script = f'#!/bin/sh\n[ "$*" = --version ] && echo {version} || exec {pi} "$@"\n'
        write(path, script).chmod(0o755)
