"""Django inside a worker: its set-up, and its database connections from one run to the next."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import django
from asgiref.sync import SyncToAsync
from django.db import connections, reset_queries
from django.db.backends.signals import connection_created

from schedsup_actors.worker.hooks import around_each_run


class _Connections:
    """Treats a run as Django treats a request, and also replaces a connection that was dropped."""

    def __init__(self) -> None:
        self._running = 0
        self._on_other_threads = False

    def note_created(self, **_: object) -> None:
        self._on_other_threads |= threading.current_thread() is not threading.main_thread()

    @contextmanager
    def around_run(self) -> Iterator[None]:
        self._tidy(ping=True)
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self._tidy(ping=False)

    def _tidy(self, *, ping: bool) -> None:
        is_alone = not self._running
        _close_stale(ping, is_alone)
        if self._on_other_threads:
            # Async jobs query on this one thread. It works in order, so there is no need to wait.
            SyncToAsync.single_thread_executor.submit(_close_stale, ping, is_alone)


def _close_stale(ping: bool, is_alone: bool) -> None:
    """Of this thread. One that is merely old stays while another run may have a cursor on it."""
    reset_queries()
    for connection in connections.all(initialized_only=True):
        if is_alone:
            connection.close_if_unusable_or_obsolete()
        if ping and connection.connection is not None and not connection.is_usable():
            connection.close()


_connections = _Connections()


def set_up() -> None:
    connection_created.connect(_connections.note_created)
    django.setup()
    around_each_run(_connections.around_run)
