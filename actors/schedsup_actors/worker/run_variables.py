"""The `SCHEDSUP_*` variables of a Python worker, which change with each run."""

import os
import sys

from schedsup_actors.model.run import run_variables
from schedsup_actors.model.wire import Launch
from schedsup_actors.worker.linux import libc

if sys.platform == "linux":
    import ctypes

    _ENTRY_BYTES = 4096  # far more than the longest name

    class RunVariables:
        """`os.environ` sets through setenv, which in glibc never frees a value: 80 bytes would stay
        in memory for each run's ticket (measured over 200,000, on glibc 2.36). After putenv, the
        environment points into a buffer that can be written again. No public call then tells
        `os.environ` of the new value, so its private dict is written to.
        """

        def __init__(self) -> None:
            self._known: dict[bytes, bytes] = vars(os.environb)["_data"]
            self._entries: dict[str, ctypes.Array[ctypes.c_char]] = {}
            self._dates: tuple[str, str, str] | None = None

        def forget(self) -> None:
            """A job may have changed them."""
            self._dates = None

        def set(self, launch: Launch) -> None:
            dates = launch.scheduled_for, launch.scheduled_date, launch.previous_for
            if dates != self._dates:
                self._dates = dates
                return self._put_all(launch)
            entries, known = self._entries, self._known
            value = known[b"SCHEDSUP_SCHEDULE"] = launch.schedule.encode()
            entries["SCHEDSUP_SCHEDULE"].value = b"SCHEDSUP_SCHEDULE=" + value
            value = known[b"SCHEDSUP_SESSION"] = launch.session.encode()
            entries["SCHEDSUP_SESSION"].value = b"SCHEDSUP_SESSION=" + value
            value = known[b"SCHEDSUP_TICKET"] = launch.ticket.encode()
            entries["SCHEDSUP_TICKET"].value = b"SCHEDSUP_TICKET=" + value
            return None

        def _put_all(self, launch: Launch) -> None:
            for name, text in run_variables(launch):
                if name not in self._entries:
                    self._entries[name] = ctypes.create_string_buffer(_ENTRY_BYTES)
                key, value = name.encode(), text.encode()
                self._entries[name].value, self._known[key] = b"%b=%b" % (key, value), value
                libc().putenv(self._entries[name])

else:

    class RunVariables:
        def forget(self) -> None:
            """Each is set for every run."""

        def set(self, launch: Launch) -> None:
            os.environ.update(run_variables(launch))
