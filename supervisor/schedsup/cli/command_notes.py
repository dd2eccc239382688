"""The note of `schedsup check` on a prompt that starts with a `/command` that is not loaded."""

import os
from pathlib import Path

from schedsup_actors.agents import skills
from schedsup_actors.model.jobs import Agent, Job

# Claude Code's own, of those that make sense with nobody there.
_BUILT_IN = (
    *("batch", "claude-api", "code-review", "compact", "debug", "deep-research", "goal", "init"),
    *("run", "security-review", "simplify", "verify"),
)


def on_leading_command(job: Job, agent: Agent) -> str | None:
    name = skills.leading_command(job.prompt.text) if job.prompt else None
    why = name and _why_not_loaded(name, job, agent)
    # The name is not shown: it is part of the prompt.
    return f"Its prompt starts with a /command that is not loaded: {why}." if why else None


def _why_not_loaded(name: str, job: Job, agent: Agent) -> str | None:
    if agent.cli == "codex":
        return "codex takes none here. Name a skill as $name"
    if job.scope is not None and job.scope.paths is not None:
        return "under a scope with paths, it is plain text"
    environment = {**os.environ, **dict(job.place.env)}
    home, cwd = Path(environment.get("HOME") or Path.home()), Path(job.place.cwd)
    is_yolo = job.mode == "yolo"
    if agent.cli == "claude":
        own = cwd / (environment.get("CLAUDE_CONFIG_DIR") or home / ".claude")
        found = skills.of_claude((cwd / ".claude", own))
        if name not in found and (name in _BUILT_IN or (is_yolo and ":" in name)):  # a plugin's
            return None
        by_default = is_yolo
    else:
        own = cwd / (environment.get("PI_CODING_AGENT_DIR") or home / ".pi/agent")
        found = skills.of_pi((cwd / ".pi", own, home / ".agents"))
        by_default = is_yolo or name not in found or not found[name].is_relative_to(cwd / ".pi")
    if not (by_default if agent.skills is None else agent.skills):
        return "set skills = true"
    if name in found or job.place.user:  # another user's home is not looked in
        return None
    return f"no skill or command of that name is in {own} or the project"
