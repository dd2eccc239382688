"""The permission profile that Codex is given: the run's mode, within the user's own sandbox."""

import os
import re
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from schedsup_actors.agents.adapter import Adapter

_READ_ONLY, _WORKSPACE, _FULL_ACCESS = ":read-only", ":workspace", ":danger-full-access"
_OF_THE_WORKSPACE = (":workspace_roots", ":project_roots", ":tmpdir", ":slash_tmp")
_EXCLUDES = {"exclude_slash_tmp": ":slash_tmp", "exclude_tmpdir_env_var": ":tmpdir"}


class _Hooks(Struct):
    state: dict[str, Any] = {}  # by file, event and position


class Config(Struct):
    """What is read of one `config.toml`."""

    mcp_servers: dict[str, dict[str, Any]] = {}
    model_providers: dict[str, dict[str, Any]] = {}
    hooks: _Hooks = field(default_factory=_Hooks)
    sandbox_mode: str | None = None
    sandbox_workspace_write: dict[str, Any] = {}
    default_permissions: str | None = None
    permissions: dict[str, dict[str, Any]] = {}


def chooses_a_sandbox(configs: list[Config]) -> bool:
    chosen = {name for each in configs for name in (each.sandbox_mode, each.default_permissions)}
    return bool(chosen - {None, _FULL_ACCESS, _FULL_ACCESS[1:]})


def profile(run: Adapter, configs: list[Config]) -> dict[str, Any]:
    writes = run.job.mode == "auto" and all(each.sandbox_mode != "read-only" for each in configs)
    base, rules = _users_profile(configs)
    rules = {
        path: _lowered(access, writes and _is_in_workspace(run, path))
        for path, access in rules.items()
    }
    for config in configs:
        for key, path in _EXCLUDES.items():
            if config.sandbox_workspace_write.get(key):
                rules.setdefault(path, "read")
    if writes:
        rules |= _kept_from_editing(run, base, rules)
    rules |= {str(path): _literal("deny") for path in filter(os.path.exists, run.files.hidden)}
    extends = {"extends": base if writes else _READ_ONLY} if base else {}
    return {**extends, "filesystem": rules}


def _literal(access: str) -> dict[str, str]:
    """In this form Codex does not take a path that holds `[`, `*` or `?` for a glob."""
    return {".": access}


def _users_profile(configs: list[Config]) -> tuple[str | None, dict[str, Any]]:
    """The built-in profile that it starts from, if any, and its rules for files."""
    chosen = (each.default_permissions for each in reversed(configs))
    name: str | None = next((n for n in chosen if n and n != _FULL_ACCESS), _WORKSPACE)
    rules: dict[str, Any] = {}
    seen = set()
    while name is not None and not name.startswith(":"):
        layers = [each.permissions[name] for each in configs if name in each.permissions]
        if name in seen or not layers:
            raise ValueError(f"Codex's permission profile {name} is missing, or extends itself")
        seen.add(name)
        name = None
        for layer in reversed(layers):
            rules = _merged(layer.get("filesystem", {}), rules)
            name = name or layer.get("extends")
    return name, rules


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = (key for key in under if all(isinstance(each.get(key), dict) for each in (under, over)))
    return under | over | {key: under[key] | over[key] for key in both}


def _is_in_workspace(run: Adapter, path: str) -> bool:
    return path in _OF_THE_WORKSPACE or Path(path).is_relative_to(run.cwd)


def _lowered(access: object, may_write: bool) -> object:
    if isinstance(access, dict):
        return {path: _lowered(each, may_write) for path, each in access.items()}
    return "read" if access == "write" and not may_write else access


def _kept_from_editing(run: Adapter, base: str | None, rules: dict[str, Any]) -> dict[str, Any]:
    temporary = (Path("/tmp"), Path(run.environment.get("TMPDIR") or "/tmp"))
    roots = (run.cwd, *(path.resolve() for path in temporary))
    if links := run.files.replaceable_links(*roots):
        raise ValueError(
            f"Codex cannot protect the link {links[0]}, which is part of the config."
            " Name its target instead"
        )
    # A rule overrides those for the folders above it, so none may grant what the user's withhold.
    users = dict.fromkeys(roots, "write") if base == _WORKSPACE else {}
    users |= _by_path(run, rules, roots)

    def is_writable(path: Path) -> bool:
        return next((users[p] for p in (path, *path.parents) if p in users), None) == "write"

    return {
        str(path): _literal("write" if writable else "read")
        for path, writable in run.files.mount_points(*roots).items()
        if is_writable(path) and (not writable or _may_write_in(run, path))
    }


def _by_path(run: Adapter, rules: dict[str, Any], roots: tuple[Path, ...]) -> dict[Path, str]:
    cwd, slash_tmp, tmpdir = roots
    special = dict(zip(_OF_THE_WORKSPACE, (cwd, cwd, tmpdir, slash_tmp), strict=True))
    found = {}
    for name, access in rules.items():
        folder = special.get(name) or Path(re.sub("^~", lambda _: str(run.home), name))
        for path, each in (access if isinstance(access, dict) else {".": access}).items():
            found[folder / path] = each
    return found


def _may_write_in(run: Adapter, folder: Path) -> bool:
    """Codex's sandbox does not start if a folder that it is told to write in is closed."""
    if run.account is None:
        return os.access(folder, os.W_OK)
    return run.account.run_script('test -w "$1"', folder) is not None
