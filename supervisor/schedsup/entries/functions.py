"""Readers for the `python` runner: which function, and its arguments."""

import os
import sys
import sysconfig
from collections.abc import Mapping
from functools import lru_cache, reduce
from pathlib import Path
from types import ModuleType

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup_actors.model.jobs import AppPython, Python, RunIn, SharedPython

NOT_IMPORTABLE = Invalid(
    "runs in another process, which cannot import a lambda, a local function, a partial, "
    "an object's method, or what is not defined in a file",
    'set run_in="app" to run it in this process; or define it with `def` at the top level '
    "of a module, and give it values through `args`",
)
RUNNER_OF: dict[RunIn, type[Python]] = {"worker": Python, "shared": SharedPython, "app": AppPython}


def args(value: object) -> tuple[object, ...]:
    if not isinstance(value, list | tuple):
        raise values.wrong_type(value, "a list", 'write it as ["first", 2]')
    return tuple(value)


def kwargs(value: object) -> dict[str, object]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise values.wrong_type(value, "a table of names", "write it as { days = 30 }")
    return dict(value)


def function(value: object) -> Python:
    if callable(value):
        return _name_function(value)
    target = values.word(value)
    module, _, qualname = target.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *qualname.split("."))):
        raise Invalid("does not name a function", 'write it as "package.module:function"')
    return Python(target)


def _name_function(value: object) -> Python:
    """The name under which another process finds the same function, or else `AppPython`."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    qualname = getattr(value, "__qualname__", "")
    found = reduce(lambda owner, part: getattr(owner, part, None), qualname.split("."), module)
    if module is None or found != value or (name := _module_name(module)) is None:
        return AppPython(f"{getattr(module, '__name__', '')}:{qualname or type(value).__name__}")
    return Python(f"{name}:{qualname}", own_import_path())


def own_import_path() -> tuple[str, ...]:
    """What a worker needs on its sys.path to import what this program can."""
    return _import_path(tuple(sys.path), Path.cwd())


def _module_name(module: ModuleType) -> str | None:
    if module.__name__ != "__main__":
        return module.__name__
    if module.__spec__ and module.__spec__.parent:  # `python -m a.b`: relative imports need `a`
        return module.__spec__.name
    script = Path(getattr(module, "__file__", ""))
    return str(script.absolute()) if script.is_file() else None


@lru_cache(maxsize=8)
def _import_path(search: tuple[str, ...], cwd: Path) -> tuple[str, ...]:
    """The part of sys.path that a new interpreter would not have by itself."""
    builtin = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    folders = (cwd / folder for folder in search)
    added = (f for f in folders if f.exists() and not any(map(f.is_relative_to, builtin)))
    return tuple(map(os.fspath, added))
