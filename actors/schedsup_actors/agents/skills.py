"""Where the user's skills and slash commands are, and the command that a prompt starts with."""

import re
from collections.abc import Iterable
from pathlib import Path

_LEADING = re.compile(r"/([\w:-]+)(?=\s|$)")


def leading_command(prompt: str) -> str | None:
    return found[1] if (found := _LEADING.match(prompt)) else None


def of_claude(folders: Iterable[Path]) -> dict[str, Path]:
    """By the name that calls each. `folders` are `.claude` folders, of which the last wins."""
    found = {}
    for folder in folders:
        for file in sorted((folder / "commands").rglob("*.md")):
            found[":".join(file.relative_to(folder / "commands").with_suffix("").parts)] = file
        found |= {file.parent.name: file for file in sorted(folder.glob("skills/*/SKILL.md"))}
    return found


def of_pi(folders: Iterable[Path]) -> dict[str, Path]:
    """Likewise, but for those that come from a package or a setting."""
    found: dict[str, Path] = {}
    for folder in folders:
        found |= {file.stem: file for file in folder.glob("prompts/*.md")}
        skills = (*folder.glob("skills/*/SKILL.md"), *folder.glob("skills/**/SKILL.md"))
        found |= {f"skill:{file.parent.name}": file for file in skills}
    return found
