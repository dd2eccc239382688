"""Unquoted YAML scalars, whose type depends on the key that they stand under."""

from collections.abc import Collection


class Bare(str):
    """An unquoted scalar that reads as a number or a boolean.

    It stays text, so that `UMASK: 022` and `model: 4.10` keep their digits. Only a function's
    arguments, and a resource's numbers and flags, take the value that YAML gives it.
    """

    def typed(self) -> bool | int | float:
        lower = self.lower()
        if lower in ("true", "false"):
            return lower == "true"
        if lower.startswith(("0x", "0o")):
            return int(lower, 0)
        if lower.lstrip("+-").isdigit():
            return int(lower)
        return float(lower.replace(".inf", "inf").replace(".nan", "nan"))


def typed(value: object) -> object:
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    return value.typed() if isinstance(value, Bare) else value


def with_types(value: object, keys: Collection[str]) -> object:
    """Plain data, in which only the values of these keys have their YAML types."""
    if isinstance(value, list):
        return [with_types(item, keys) for item in value]
    if isinstance(value, dict):
        return {k: typed(v) if k in keys else with_types(v, keys) for k, v in value.items()}
    return str(value) if isinstance(value, Bare) else value
