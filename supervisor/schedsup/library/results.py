"""Calls a program's `on_result` callbacks."""

import logging
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue

from schedsup.service.views import RecordView

Callback = Callable[[RecordView], object]


class ResultThread:
    """A thread apart from the scheduler's, so that a callback may block, or call the scheduler."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = callbacks
        self._records: SimpleQueue[RecordView | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="schedsup-results", daemon=True)
        self._thread.start()

    def put(self, record: RecordView) -> None:
        self._records.put(record)

    def _run(self) -> None:
        while (record := self._records.get()) is not None:
            for callback in self._callbacks:
                try:
                    callback(record)
                except Exception:
                    logging.getLogger("schedsup").exception("an on_result callback failed")

    def close(self) -> None:
        """Returns once every result has been handed over."""
        self._records.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()
