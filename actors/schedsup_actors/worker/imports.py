"""Finding out which third-party modules a job's module imports, for a template to load."""

import os
import site
import sys
import sysconfig
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache

_OWN_PACKAGES = ("schedsup", "schedsup_actors")  # which may be installed as editable
# They change the standard library, and must do so before anything else imports it.
_PATCHERS = ("gevent", "eventlet")


def package_of(name: str) -> str:
    """The top-level package of a module, or of a `module:function`."""
    return name.partition(":")[0].partition(".")[0]


@cache
def _library_folders() -> tuple[str, ...]:
    standard = map(sysconfig.get_path, ("stdlib", "platstdlib"))
    folders = (*standard, *site.getsitepackages(), site.getusersitepackages())
    return tuple(folder + os.sep for folder in folders)


def is_library(name: str, job_packages: Collection[str]) -> bool:
    """Whether a loaded module is Python's or an installed package's, and not a job's."""
    if (package := package_of(name)) in job_packages and package not in sys.stdlib_module_names:
        return False
    try:  # not by `getattr`, which would run the code of a lazy module
        file = object.__getattribute__(sys.modules[name], "__dict__").get("__file__")
    except (KeyError, AttributeError):
        file = None
    return (
        not isinstance(file, str) or package in _OWN_PACKAGES or file.startswith(_library_folders())
    )


class ImportRecorder:
    """A finder that finds nothing, and notes what it is asked for.

    It stops for good once the environment or `sys.path` has been changed, as by `load_dotenv()`:
    a module that is imported after that may depend on the change, which a template lacks.
    """

    def __init__(self, report: Callable[[list[str]], object]) -> None:
        self._report = report
        self._names: list[str] = []
        self._before: object = None
        self._stopped = False

    def find_spec(self, name: str, *_: object) -> None:
        self._stopped = self._stopped or package_of(name) in _PATCHERS or self._is_changed()
        if not self._stopped:
            self._names.append(name)

    def _is_changed(self) -> bool:
        return self._before != (os.environ.copy(), sys.path)

    @contextmanager
    def recording(self, target: str) -> Iterator[None]:
        self._before = os.environ.copy(), sys.path.copy()
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            if self in sys.meta_path:
                sys.meta_path.remove(self)
            self._stopped = self._stopped or self._is_changed()
            names, self._names, own = self._names, [], [package_of(target)]
            self._report([name for name in names if name in sys.modules and is_library(name, own)])
