"""Tells a config's format from its name, and parses TOML and YAML."""

from collections.abc import Callable
from pathlib import Path

from schedsup.entries.problems import Invalid, Lines, with_paste_hint

Parsed = tuple[object, Callable[[], Lines]]  # a document, and how to find its lines

SUFFIXES = (".toml", ".yaml", ".yml")


def is_crontab(path: Path) -> bool:
    return path.suffix.lower() not in SUFFIXES


def parse_config(path: Path, text: str) -> Parsed:
    if path.suffix.lower() == ".toml":
        from schedsup.config.toml_file import find_lines, parse
    else:
        from schedsup.config.yaml_file import find_lines, parse
    try:
        return parse(text), lambda: find_lines(text)
    except Invalid as fault:
        raise with_paste_hint(fault, text) from None
