"""Selects `posix` or `windows`, which have the same names. `posix` documents them."""

import sys

if sys.platform == "win32":
    from schedsup_actors.worker import windows as system
else:
    from schedsup_actors.worker import posix as system

__all__ = ["system"]
