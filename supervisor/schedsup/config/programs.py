"""This host's programs, as a job would find them."""

import os
import shutil
from functools import cache

from schedsup_actors.model.jobs import Place


class Programs:
    """Looks for each one once, however many entries name it."""

    def __init__(self) -> None:
        self._search_path = cache(_search_path)
        self._which = cache(shutil.which)

    def exists(self, program: str, place: Place) -> bool:
        if is_path(program):
            return self._which(os.path.join(place.cwd, program)) is not None  # noqa: PTH118
        return self._which(program, path=self._search_path(place)) is not None


def is_path(program: str) -> bool:
    return "/" in program or os.sep in program


def _search_path(place: Place) -> str:
    """The job's PATH, in which a relative folder starts at the job's own."""
    folders = os.get_exec_path({"PATH": os.environ.get("PATH", os.defpath), **dict(place.env)})
    return os.pathsep.join(os.path.join(place.cwd, folder) for folder in folders)  # noqa: PTH118
