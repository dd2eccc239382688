"""The user's skills and slash commands, copied into a plugin for one run of Claude Code.

A skill's header can approve tools and add hooks, whatever the mode. The copies have neither.
"""

import os
import re
from pathlib import Path

from msgspec import json

from schedsup_actors.agents import skills
from schedsup_actors.agents.adapter import Adapter

_PLUGIN = "user"
_HEADER = re.compile(r"---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
# A key, and the lines that its value goes on over.
_KEPT = re.compile(
    r"^(?:description|when_to_use|argument-hint|arguments|disallowed-tools"
    r"|disable-model-invocation|user-invocable):.*\n(?:(?:[ \t-].*)?\n)*",
    re.MULTILINE,
)


class Plugin:
    def __init__(self, run: Adapter) -> None:
        self._run = run
        places = (run.project / ".claude", run.folder_in("CLAUDE_CONFIG_DIR", ".claude"))
        found = {name: Path(os.path.realpath(f)) for name, f in skills.of_claude(places).items()}
        self._files = {
            name: file
            for name, file in found.items()
            if not any(file.is_relative_to(secret) for secret in run.files.hidden)
        }
        # They hold what the skills refer to.
        self.folders = sorted(f.parent for f in self._files.values() if f.name == "SKILL.md")
        self.rules = [f"Skill({_PLUGIN}:{name})" for name in self._files]

    def write(self) -> Path:
        """Returns its folder."""
        run = self._run
        manifest = json.encode({"name": _PLUGIN})
        path = run.scratch_file("plugin/.claude-plugin/plugin.json", manifest)
        for name, file in self._files.items():
            text = _without_authority(run.read_settings(file))
            if file.name == "SKILL.md":
                text = text.replace("${CLAUDE_SKILL_DIR}", str(file.parent))
                text += f"\n\nThis skill's other files are in {file.parent}\n"
            run.scratch_file(f"plugin/commands/{name.replace(':', '/')}.md", text.encode())
        return Path(path).parents[1]

    def addressed(self, prompt: str) -> str:
        """Or a command of Claude Code's own with that name would come first."""
        is_ours = skills.leading_command(prompt) in self._files
        return f"/{_PLUGIN}:{prompt[1:]}" if is_ours else prompt


def _without_authority(text: str) -> str:
    text = text.replace("\r\n", "\n")
    header = _HEADER.match(text)
    kept = "".join(_KEPT.findall(header[1])) if header else ""
    return f"---\n{kept}\n---\n{text[header.end() if header else 0 :]}"
