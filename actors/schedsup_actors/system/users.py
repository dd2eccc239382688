"""Looking up a session's `user`, and switching to it."""

import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from schedsup_actors.system.exits import SpawnError

UNKNOWN_USER = "unknown_user"
USER_NOT_PERMITTED = "user_not_permitted"
UNREADABLE_PYTHON = (
    "user {user} cannot read the Python that schedsup runs on, {python}."
    " Install both where that user can"
)
_MAX_ID = 2**32 - 2  # to the system, one more means "leave it as it is"
_SCRIPT_TIMEOUT_S = 5.0
_DONE = "schedsup-script-done"
_NOT_ON_WINDOWS = "Windows cannot switch users"


class Account(NamedTuple):
    """An operating-system user that runs are switched to."""

    name: str
    uid: int
    gid: int
    groups: list[int]
    home: str

    @property
    def variables(self) -> dict[str, str]:
        return {"HOME": self.home, "USER": self.name, "LOGNAME": self.name}

    @property
    def popen_options(self) -> dict[str, Any]:
        return {"user": self.uid, "group": self.gid, "extra_groups": self.groups}

    def give(self, pipes: Iterable[int]) -> None:
        """Or on Linux the user could not open them again, as `> /dev/stderr` does."""
        if sys.platform == "linux":
            for pipe in pipes:
                with suppress(OSError):
                    os.fchown(pipe, self.uid, self.gid)

    def become(self) -> None:
        """For good: the real and the saved IDs change too."""
        if sys.platform == "win32":
            raise refusal(self.name, _NOT_ON_WINDOWS)
        try:
            os.setgroups(self.groups)
            os.setgid(self.gid)
            os.setuid(self.uid)
        except OSError as error:
            raise refusal(self.name, error.strerror) from None

    def run_script(self, script: str, *arguments: object) -> bytes | None:
        """The output of a short shell script that is run as this user, or None if it fails.

        It is how root touches files that the user controls: a link could lead root anywhere.
        """
        try:
            done: subprocess.CompletedProcess[bytes] = subprocess.run(
                # Not judged by its exit code, which the launcher's loop may have taken first.
                ["/bin/sh", "-c", f"({script}\n) && printf {_DONE}", "sh", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env={"PATH": os.defpath},
                cwd="/",
                timeout=_SCRIPT_TIMEOUT_S,
                check=False,
                **self.popen_options,
            )
        except subprocess.SubprocessError:
            return None
        output, marker, rest = done.stdout.rpartition(_DONE.encode())
        return output if marker and not rest else None

    def can_run_python(self, *modules: str) -> bool:
        """Whether it can start this interpreter, and read schedsup and these modules' files."""
        script = 'test -x "$1" && shift && for file; do test -r "$file" || exit; done'
        return self.run_script(script, sys.executable, os.__file__, __file__, *modules) is not None


def account_of(user: str) -> Account | None:
    """None if it is this process's own user. Raises SpawnError if it cannot be switched to."""
    if sys.platform == "win32":
        raise refusal(user, _NOT_ON_WINDOWS)
    import pwd

    uid = int(user) if user.isascii() and user.isdigit() and int(user) <= _MAX_ID else None
    try:
        entry = pwd.getpwnam(user) if uid is None else pwd.getpwuid(uid)
    except KeyError:
        if uid is None:
            raise SpawnError(UNKNOWN_USER, f"there is no user {user} here") from None
        account = Account(user, uid, uid, [], "/")  # as is common in a container
    else:
        groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
        account = Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)
    if account.uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        raise refusal(user, "only root can")
    return account


def refusal(user: str, reason: str | None) -> SpawnError:
    return SpawnError(USER_NOT_PERMITTED, f"cannot switch to user {user}: {reason}")
