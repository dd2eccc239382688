"""Looks for a `python` runner's function in its source, and runs none of that source.

It reports only what is certain: a module that makes its names as it runs is taken on trust.
"""

import ast
import os
import re
import symtable
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path

from schedsup_actors.model.jobs import Place, Python

_DYNAMIC = re.compile(
    r"import\s*\*|__getattr__|__path__|sys\.modules|\b(?:globals|locals|vars|setattr|exec)\("
)


class _Missing(Exception):
    """Why the import would fail."""


class Modules:
    """Reads each one once, however many entries name it."""

    def __init__(self) -> None:
        self._search_path = cache(_search_path)
        self._obstacle = cache(self._look)
        self._names_in = cache(_names_in)
        self._is_sync = cache(self._look_for_sync)

    def obstacle(self, runner: Python, place: Place) -> str | None:
        """Why a worker would not find the function."""
        return self._obstacle(runner.target, self._search_path(runner.path, place))

    def is_sync(self, runner: Python, place: Place) -> bool:
        """Whether the function is certainly not async."""
        return self._is_sync(runner.target, self._search_path(runner.path, place))

    def _look_for_sync(self, target: str, search_path: tuple[str, ...]) -> bool:
        module, _, name = target.rpartition(":")
        if Path(module).is_absolute():  # the program's own script
            return name in _sync_functions_in(module)
        with suppress(_Missing):
            spec = self._find(module, search_path)
            if spec and isinstance(spec.loader, SourceFileLoader):
                return name in _sync_functions_in(spec.loader.path)
        return False

    def _look(self, target: str, search_path: tuple[str, ...]) -> str | None:
        module, _, qualified_name = target.rpartition(":")
        name = qualified_name.partition(".")[0]
        try:
            spec = self._find(module, search_path)
            if spec and self._lacks(spec, name):
                return f"the module {module} has no {name}"
        except _Missing as missing:
            return str(missing)
        return None

    def _find(self, module: str, search_path: Sequence[str]) -> ModuleSpec | None:
        """None if only running its package would tell."""
        top, *parts = module.split(".")
        spec = PathFinder.find_spec(top, search_path) or _find_elsewhere(top)
        for part in parts:
            if spec and (inner := _submodule(spec, part)):
                spec = inner
            elif spec and not self._lacks(spec, part):
                return None
            else:
                spec = None
        if spec is None:
            raise _Missing(f"the module {module} is not found")
        return spec

    def _lacks(self, spec: ModuleSpec, name: str) -> bool:
        if isinstance(spec.loader, SourceFileLoader):
            names = self._names_in(spec.loader.path)
        else:  # a folder with no `__init__.py` has no names of its own
            names = frozenset() if spec.origin is None and spec.loader is None else None
        if isinstance(names, str):
            raise _Missing(names)
        return names is not None and name not in names and not _submodule(spec, name)


def _search_path(first: tuple[str, ...], place: Place) -> tuple[str, ...]:
    """A worker's `sys.path`, which lacks the folder that Python put first in this process's."""
    given = filter(None, dict(place.env).get("PYTHONPATH", "").split(os.pathsep))
    added = (os.path.join(place.cwd, folder) for folder in given)  # noqa: PTH118
    return *first, *added, *sys.path[not sys.flags.safe_path :]


def _find_elsewhere(name: str) -> ModuleSpec | None:
    """A module that is built in, or that an editable install provides."""
    finders = (finder for finder in sys.meta_path if finder is not PathFinder)
    return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)


def _submodule(package: ModuleSpec, name: str) -> ModuleSpec | None:
    return PathFinder.find_spec(name, list(package.submodule_search_locations or ()))


def _names_in(path: str) -> frozenset[str] | str | None:
    """The names at a file's top level; or why it cannot be imported; or None if it is not plain."""
    try:
        source = decode_source(Path(path).read_bytes())
        with warnings.catch_warnings(action="ignore"):
            table = symtable.symtable(source, path, "exec")
    except OSError as error:
        return f"{path} cannot be read ({error.strerror})"
    except SyntaxError as error:
        return f"{path} has a syntax error" + (f" on line {error.lineno}" if error.lineno else "")
    except (ValueError, RecursionError, MemoryError):
        return f"{path} is not valid Python"
    return None if _DYNAMIC.search(source) else frozenset(table.get_identifiers())


def _sync_functions_in(path: str) -> frozenset[str]:
    try:
        return _parse_sync_functions(path, Path(path).stat().st_mtime_ns)
    except OSError:
        return frozenset()


@lru_cache(maxsize=64)  # a program may add entries by the thousand, each with fresh `Modules`
def _parse_sync_functions(path: str, _modified_ns: int) -> frozenset[str]:
    """Those that a plain `def` at the file's top level makes, under a name that nothing rebinds."""
    try:
        source = decode_source(Path(path).read_bytes())
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return frozenset()
    plain = [n for n in tree.body if isinstance(n, ast.FunctionDef) and not n.decorator_list]
    names = set() if _DYNAMIC.search(source) else {node.name for node in plain}
    for node in set(ast.walk(tree)).difference(plain):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.discard(node.id)
        elif isinstance(node, ast.alias):
            names.discard(node.asname or node.name)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.discard(node.name)
    return frozenset(names)
