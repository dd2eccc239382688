"""The least version of each CLI. An older one refuses a flag, or worse, ignores a restriction."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

TOO_OLD = "agent_too_old"
LEAST = {"claude": (2, 1, 341), "codex": (0, 170, 0), "pi": (1, 0, 0)}

_VERSION = re.compile(rb"^(?:[\w-]+ )?v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})\b", re.MULTILINE)
_TIMEOUT_S = 10
_accepted: set[tuple[str, int, int]] = set()


def why_too_old(cli: str, environment: Mapping[str, str], **options: Any) -> str | None:
    """Why the CLI on this PATH will not do. One that names no version is taken to be recent.

    One that is accepted is not asked again until its file changes. `options` are those of Popen.
    """
    if (program := shutil.which(cli, path=environment.get("PATH"))) is None:
        return None
    status = Path(program).stat()
    if (identity := (program, status.st_ino, status.st_ctime_ns)) in _accepted:
        return None
    match = _VERSION.search(_version_output(str(Path(program).absolute()), environment, options))
    if match is None or (found := tuple(map(int, match.groups()))) >= LEAST[cli]:
        _accepted.add(identity)
        return None
    return f"{cli} {_dotted(found)} is too old: schedsup needs {_dotted(LEAST[cli])} or later"


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _version_output(
    program: str, environment: Mapping[str, str], options: Mapping[str, Any]
) -> bytes:
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    streams |= {"start_new_session": True, **options}
    with (
        suppress(OSError),  # the run itself will say why it cannot start
        tempfile.TemporaryFile() as said,  # a pipe could be held open by what it leaves running
        subprocess.Popen(
            [program, "--version"], env=environment, stdout=said, **streams
        ) as process,
    ):
        try:
            process.wait(_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            if sys.platform != "win32":
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
        else:
            said.seek(0)
            return said.read(4096)
    return b""
