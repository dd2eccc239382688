"""The settings that Claude Code is given for one run.

Except in `yolo` it reads no others, as they may approve tools or add hooks. So what they say of
how to reach the model, and what they forbid, is carried over.
"""

import re
import shlex
import sys
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import DecodeError, Struct, json
from msgspec.structs import asdict, replace

from schedsup_actors.agents import claude_shell, hook, users_hook
from schedsup_actors.agents.adapter import MCP_TOOLS, Adapter
from schedsup_actors.agents.credentials import PROVIDER_VARIABLES
from schedsup_actors.model.jobs import Scope

# Claude Code lets a call through if its hook times out, so only the hook's own deadline may pass.
_HOOK_TIMEOUT_S = 20 * 24 * 3600
_FROM_ITS_FILE = re.compile(r"^(Read|Edit)\(/(?!/)")
_RESTRICTS = re.compile(
    r"model|(enforceA|a)vailableModels|modelOverrides|maxEffortLevel|forceLogin\w+"
    r"|(allowed|denied)McpServers|claudeMdExcludes|cleanupPeriodDays|disable(?!AllHooks)\w+"
)
# These are commands, so they are not taken from a project's files, which an agent may have written.
_LOGS_IN = re.compile(r"apiKeyHelper|(aws|gcp)AuthRefresh|awsCredentialExport|proxyAuthHelper")
# Nor is any other variable, as many of them make a program load code.
_OF_A_PROJECT = re.compile(
    rf"{PROVIDER_VARIABLES['claude'].pattern}|(?i:(HTTPS?|NO)_PROXY)|NODE_EXTRA_CA_CERTS"
    r"|(CLAUDE_CODE_)?(DISABLE|MAX)_\w+"
)


class _Permissions(Struct, frozen=True):
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()


class _Matcher(Struct):
    hooks: list[dict[str, Any]]
    matcher: str = ""


class _Hooks(Struct, frozen=True, rename="pascal"):
    pre_tool_use: tuple[_Matcher, ...] = ()


class _Known(Struct, rename="camel"):
    permissions: _Permissions = _Permissions()
    env: dict[str, str | int | float | bool] = {}
    sandbox: dict[str, Any] = {}
    hooks: _Hooks = _Hooks()
    disable_all_hooks: bool = False


class _File(NamedTuple):
    root: Path  # where its relative paths start
    known: _Known
    keys: dict[str, Any]


class Settings:
    def __init__(self, run: Adapter) -> None:
        self._run = run
        home = run.folder_in("CLAUDE_CONFIG_DIR", ".claude")
        self._users = _load(run, home / "settings.json", home)
        names = ("settings.json", "settings.local.json")
        self._projects = [_load(run, run.project / ".claude" / name, run.cwd) for name in names]
        self._files = [self._users, *self._projects]

    def variables(self) -> dict[str, str]:
        """They may hold tokens, so they are given as the environment and never written down."""
        found = dict(self._users.known.env)
        for file in self._projects:
            found |= {k: v for k, v in file.known.env.items() if _OF_A_PROJECT.fullmatch(k)}
        return {k: v if isinstance(v, str) else json.encode(v).decode() for k, v in found.items()}

    def build(self, shell: str | None, skills: list[str]) -> dict[str, Any]:
        """`shell` is the script that starts its commands, and `skills` are allow rules."""
        run = self._run
        settings: dict[str, Any] = {}
        protected = run.files.protected_near(run.cwd)
        if (scope := own_scope(run)) is not None:
            settings = {"hooks": _hooks(run, scope), "disableAllHooks": False}
            if skills:  # the hook does not see a command that a skill's text has run
                settings["disableSkillShellExecution"] = True
            # Whatever the hook's interpreter loads.
            protected += map(Path, (sys.executable, f"{sys.prefix}/pyvenv.cfg", *sys.path))
        if run.job.mode == "yolo":
            return settings
        deny = [rule for file in self._files for rule in _forbidden(file)]
        for tool, paths in (("Edit", protected), ("Read", run.files.hidden)):
            deny += (f"{tool}({_absolute(path)}{end})" for path in paths for end in ("", "/**"))
        ours = settings | {"permissions": {"allow": [*run.approve, *skills], "deny": deny}}
        logins = {k: v for k, v in self._users.keys.items() if _LOGS_IN.fullmatch(k)}
        kept = ({k: v for k, v in f.keys.items() if _RESTRICTS.fullmatch(k)} for f in self._files)
        merged: dict[str, Any] = reduce(
            _merge, (*kept, logins, self._sandbox(shell), self._users_hooks(), ours)
        )
        return merged

    def _sandbox(self, shell: str | None) -> dict[str, Any]:
        if not any(file.known.sandbox.get("enabled") for file in self._files):
            return {}
        # Left on, this would approve every command.
        ours = {"enabled": True, "autoAllowBashIfSandboxed": False}
        readable = {"filesystem": {"allowRead": [shell] if shell else []}}
        theirs = (_anchored(file.known.sandbox, file.root) for file in self._files)
        return {"sandbox": reduce(_merge, (*theirs, ours, readable))}

    def _users_hooks(self) -> dict[str, Any]:
        known = self._users.known
        matchers = [
            {"matcher": each.matcher, "hooks": [_only_denying(one) for one in commands]}
            for each in (() if known.disable_all_hooks else known.hooks.pre_tool_use)
            if (commands := [one for one in each.hooks if isinstance(one.get("command"), str)])
        ]
        if matchers:
            self._run.require_python()
        return {"hooks": {"PreToolUse": matchers}} if matchers else {}


def own_scope(run: Adapter) -> Scope | None:
    """The part of the run's scope that takes a hook."""
    scope = replace(run.job.scope or Scope(), until_ms=None)
    return None if scope == Scope() else scope


def _hooks(run: Adapter, scope: Scope) -> dict[str, Any]:
    run.require_python()
    exempt = MCP_TOOLS.removesuffix("*") if run.launch.token else None
    tally = run.scratch_file("calls", b"")
    rules = {"scope": asdict(scope), "root": str(run.cwd), "tally": tally, "exempt": exempt}
    argv = [*claude_shell.OWN_HOOK, hook.__file__, json.encode(rules).decode()]
    # Only exit 2 blocks a call, so a crash is made into one.
    command = f"{shlex.join(argv)} || exit 2"
    always = [{"hooks": [{"type": "command", "command": command, "timeout": _HOOK_TIMEOUT_S}]}]
    return {"SessionStart": always, "PreToolUse": always}


def _only_denying(theirs: dict[str, Any]) -> dict[str, Any]:
    command, arguments = theirs["command"], theirs.get("args")
    argv = ["sh", "-c", command] if arguments is None else [command, *map(str, arguments)]
    kept = {key: theirs[key] for key in ("type", "timeout", "if") if key in theirs}
    return kept | {"command": shlex.join([*claude_shell.OWN_HOOK, users_hook.__file__, *argv])}


def _load(run: Adapter, path: Path, root: Path) -> _File:
    try:
        text = run.read_settings(path) or "{}"
        return _File(root, json.decode(text, type=_Known), json.decode(text))
    except (OSError, UnicodeError, DecodeError):  # Claude Code ignores such a file too
        return _File(root, _Known(), {})


def _merge(under: Any, over: Any) -> Any:
    """As Claude Code lays one file over another."""
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merge(under.get(key), value) for key, value in over.items()}
    return under + over if isinstance(under, list) and isinstance(over, list) else over


def _anchored(value: Any, root: Path, key: str = "") -> Any:
    """A sandbox's settings, with each relative path given in full."""
    if isinstance(value, dict):
        return {name: _anchored(item, root, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, root, key) for item in value]
    is_path = isinstance(value, str) and re.fullmatch(r"(allow|deny)(Read|Write)|path", key)
    return str(root / value) if is_path and not value.startswith(("/", "~")) else value


def _forbidden(file: _File) -> list[str]:
    """Nobody is there to ask, so a question is a denial."""
    rules = (*file.known.permissions.deny, *file.known.permissions.ask)
    root = _absolute(file.root)
    return [_FROM_ITS_FILE.sub(lambda tool: f"{tool[1]}({root}/", rule) for rule in rules]


def _absolute(path: Path) -> str:
    """As a rule spells it: a gitignore pattern, after two slashes."""
    return "/" + re.sub(r"[][*?\\]", r"\\\g<0>", path.as_posix())
