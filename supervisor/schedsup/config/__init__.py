"""Sources of entries: a config in TOML, YAML or crontab form, and a program's code."""

from schedsup.config.code import declare_entry
from schedsup.config.loader import (
    DEFAULT_NAMES,
    Config,
    config_or_default,
    empty_config,
    find_config,
    load_config,
)
from schedsup.config.parsing import is_crontab
from schedsup.config.settings import Server
from schedsup.entries.problems import ConfigError, Problem

__all__ = [
    "DEFAULT_NAMES",
    "Config",
    "ConfigError",
    "Problem",
    "Server",
    "config_or_default",
    "declare_entry",
    "empty_config",
    "find_config",
    "is_crontab",
    "load_config",
]
