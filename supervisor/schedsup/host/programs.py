"""Running the host's programs (`crontab`, `launchctl`, `schtasks`), and saving files."""

import os
import shutil
import subprocess
from pathlib import Path

from schedsup_actors.model.errors import SchedsupError
from schedsup_actors.system.files import make_private_folder, write_atomically

_TIMEOUT_S = 120  # macOS may ask the user before it lets `crontab` write

Result = subprocess.CompletedProcess[bytes]


class HostError(SchedsupError):
    """The host's scheduler is missing, or refused."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="host_refused")


def run_program(program: str, *arguments: str, stdin: bytes = b"") -> Result:
    if (found := shutil.which(program)) is None:
        raise HostError(f"there is no `{program}` on the PATH: install it, or use `schedsup run`")
    try:
        return subprocess.run(
            [found, *arguments],
            input=stdin,
            capture_output=True,
            env=os.environ | {"LC_ALL": "C"},  # its messages are matched
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise HostError(f"`{program}` did not answer in {_TIMEOUT_S} s") from None


def output_of(result: Result) -> bytes:
    """Its output, if it succeeded."""
    if result.returncode != 0:
        said = (result.stderr or result.stdout).decode(errors="replace").strip()
        command = f"{Path(result.args[0]).name} {result.args[1]}"
        raise HostError(f"`{command}` failed with status {result.returncode}: {said}")
    return result.stdout


def save(path: Path, text: str) -> None:
    make_private_folder(path.parent)
    write_atomically(path, os.fsencode(text), keep_access=True)
