"""How a command reaches the service."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import TypeVar

import trio

from schedsup.catalog import Catalog
from schedsup.local import LocalService
from schedsup.project import Project
from schedsup.service import Service
from schedsup_actors.clock import system_clock

T = TypeVar("T")


def call(project: Project, function: Callable[[Service], Awaitable[T]]) -> T:
    if not project.state_dir.exists():
        project.require_config()
    catalog = cache(lambda: Catalog(project.load()))
    return trio.run(function, LocalService(project, catalog, system_clock, None))
