"""A quick count of a config's entries, so that far too many are refused before they are parsed."""

import re

_YAML_LIST = re.compile(r"^entries:\s*?\n( *)- ", re.MULTILINE)
_YAML_SECTION = re.compile(r"\n[a-z]")


def surely_over(limit: int, suffix: str, text: str) -> bool:
    """False for an unusual layout, or a file that may raise the limit: parsing tells then."""
    if text.count("\n") < limit or "max_entries" in text or "MAX_ENTRIES" in text:
        return False
    text = "\n" + text
    if suffix == ".toml":
        return text.count("\n[[entries]]") > limit
    if suffix not in (".yaml", ".yml"):
        return sum(text.count("\n" + first) for first in "*@0123456789") > limit
    if not (entries := _YAML_LIST.search(text)):
        return False
    after = _YAML_SECTION.search(text, entries.end())
    return text.count(f"\n{entries[1]}- ", entries.start(), after and after.start()) > limit
