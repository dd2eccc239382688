"""The settings that Claude Code is given for one run.

Except in `yolo` it reads no others, as they may approve tools or add hooks. So what they say of
how to reach the model, and what they forbid, is carried over.
"""

import re
import shlex
import sys
from pathlib import Path
from typing import Any

from msgspec import DecodeError, Struct, json, to_builtins
from msgspec.structs import replace

from schedsup_actors.agents import hook
from schedsup_actors.agents.adapter import MCP_TOOLS, Adapter
from schedsup_actors.model.jobs import Scope

# Claude Code lets a call through if its hook times out, so only the hook's own deadline may pass.
_HOOK_TIMEOUT_S = 20 * 24 * 3600
_FROM_ITS_FILE = re.compile(r"^(Read|Edit)\(/(?!/)")


class _Permissions(Struct, frozen=True):
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()


class _Settings(Struct, omit_defaults=True, rename="camel"):
    permissions: _Permissions = _Permissions()
    env: Any = None
    model: Any = None
    api_key_helper: Any = None
    aws_auth_refresh: Any = None
    aws_credential_export: Any = None
    gcp_auth_refresh: Any = None


def build(run: Adapter) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    protected = run.protected_paths()
    scope = replace(run.job.scope or Scope(), until_ms=None)
    if scope != Scope():
        settings |= {"hooks": _hooks(run, scope), "disableAllHooks": False}
        # Whatever the hook's interpreter loads.
        protected += map(Path, (sys.executable, f"{sys.prefix}/pyvenv.cfg", *sys.path))
    if run.job.mode == "yolo":
        return settings
    home = run.folder_in("CLAUDE_CONFIG_DIR", ".claude")
    users = _load(run, home / "settings.json")
    deny = _forbidden(users, home)
    for name in ("settings.json", "settings.local.json"):
        deny += _forbidden(_load(run, run.cwd / ".claude" / name), run.cwd)
    for path in protected:
        deny += (f"Edit({_absolute(path)})", f"Edit({_absolute(path)}/**)")
    return {**to_builtins(users), **settings, "permissions": {"allow": run.approve, "deny": deny}}


def _hooks(run: Adapter, scope: Scope) -> dict[str, Any]:
    run.require_python()
    exempt = MCP_TOOLS.removesuffix("*") if run.launch.token else None
    rules = hook.Rules(scope, str(run.cwd), run.scratch_file("calls", b""), exempt)
    argv = [sys.executable, "-E", "-P", "-m", hook.__name__, json.encode(rules).decode()]
    # Only exit 2 blocks a call, so a crash is made into one.
    command = f"{shlex.join(argv)} || exit 2"
    always = [{"hooks": [{"type": "command", "command": command, "timeout": _HOOK_TIMEOUT_S}]}]
    return {"SessionStart": always, "PreToolUse": always}


def _load(run: Adapter, path: Path) -> _Settings:
    try:
        return json.decode(run.read_settings(path) or "{}", type=_Settings)
    except (OSError, UnicodeError, DecodeError):  # Claude Code ignores such a file too
        return _Settings()


def _forbidden(settings: _Settings, root: Path) -> list[str]:
    """Nobody is there to ask, so a question is a denial."""
    rules = (*settings.permissions.deny, *settings.permissions.ask)
    return [_FROM_ITS_FILE.sub(lambda tool: f"{tool[1]}({_absolute(root)}/", r) for r in rules]


def _absolute(path: Path) -> str:
    """As a rule spells it: a gitignore pattern, after two slashes."""
    return "/" + re.sub(r"[][*?\\]", r"\\\g<0>", path.as_posix())
