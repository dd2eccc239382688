"""Where pi's conversations are kept, and the command by which a user opens one of any CLI."""

import os
from pathlib import Path

from schedsup_actors.model.jobs import Place

# Claude Code leaves a conversation of this kind out of `--continue`, even with `-p`, and out of its
# picker. `--resume ID` still opens it.
CLAUDE_UNLISTED = {"CLAUDE_CODE_SESSION_KIND": "daemon-worker"}
# Those that move a CLI's conversations. No other is shown: it may hold a secret.
_FOLDER_VARIABLES = ("HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR")


def pi_conversations(state_dir: Path, users_folder: Path | None) -> Path:
    """Another user cannot reach the state, so theirs are in pi's own folder."""
    return users_folder / "schedsup" if users_folder else state_dir / "conversations"


def opening_argv(cli: str, conversation: str, place: Place, state_dir: Path) -> list[str]:
    env = {name: value for name, value in place.env if name in _FOLDER_VARIABLES}
    if cli == "pi":
        folder = pi_conversations(state_dir, _pi_folder(place, env) if place.user else None)
        argv = ["pi", "--session", str(folder / f"{conversation}.jsonl")]
    elif cli == "codex":  # it would look for the run's profile, which no config file has
        argv = ["codex", "resume", conversation, "--config=default_permissions=:read-only"]
    else:
        argv = ["claude", "--resume", conversation]
    if env:
        argv = ["env", *(f"{name}={value}" for name, value in env.items()), *argv]
    if (user := place.user) is not None:
        argv = ["sudo", "-H", "-u", f"#{user}" if user.isdigit() else user, *argv]
    return argv


def _pi_folder(place: Place, env: dict[str, str]) -> Path:
    home = env.get("HOME") or os.path.expanduser(f"~{place.user}")  # noqa: PTH111 (never raises)
    return Path(place.cwd, env.get("PI_CODING_AGENT_DIR") or Path(home, ".pi/agent"))
