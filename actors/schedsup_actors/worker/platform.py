"""All that workers do differently on Windows. `posix` says what each name is for."""

import sys

if sys.platform == "win32":
    from schedsup_actors.worker import windows as system
else:
    from schedsup_actors.worker import posix as system

__all__ = ["system"]
