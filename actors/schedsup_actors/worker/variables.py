"""Setting a variable of this process's environment, as often as there are runs."""

import os
import sys

if sys.platform == "linux":
    from schedsup_actors.worker.orphans import libc

    _putenv = libc().putenv
    _known = vars(os.environb)["_data"]
    _entries: dict[str, bytes] = {}

    def set_variable(name: str, value: str) -> None:
        """`os.environ` uses setenv, which never frees a value: each ticket would stay in memory."""
        key, encoded = name.encode(), value.encode()
        _putenv(entry := b"%b=%b" % (key, encoded))
        _entries[name] = entry  # the environment points into it
        _known[key] = encoded

else:

    def set_variable(name: str, value: str) -> None:
        os.environ[name] = value
