"""The programs and files through which an installer changes the host."""

import os
import shutil
import subprocess
from pathlib import Path

from schedsup_actors.model.errors import SchedsupError
from schedsup_actors.system.files import make_private_folder, write_atomically

_PATIENCE_S = 120  # macOS may ask the user before it lets `crontab` write

Answer = subprocess.CompletedProcess[bytes]


class HostError(SchedsupError):
    """The host's scheduler is missing, or refused."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="host_refused")


def ask(program: str, *arguments: str, stdin: bytes = b"") -> Answer:
    if (found := shutil.which(program)) is None:
        raise HostError(f"there is no `{program}` on the PATH: install it, or use `schedsup run`")
    try:
        return subprocess.run(
            [found, *arguments],
            input=stdin,
            capture_output=True,
            env=os.environ | {"LC_ALL": "C"},  # its messages are matched
            timeout=_PATIENCE_S,
        )
    except subprocess.TimeoutExpired:
        raise HostError(f"`{program}` did not answer in {_PATIENCE_S} s") from None


def require(answer: Answer) -> bytes:
    """Its output, if it succeeded."""
    if answer.returncode != 0:
        said = (answer.stderr or answer.stdout).decode(errors="replace").strip()
        command = f"{Path(answer.args[0]).name} {answer.args[1]}"
        raise HostError(f"`{command}` failed with status {answer.returncode}: {said}")
    return answer.stdout


def save(path: Path, text: str) -> None:
    make_private_folder(path.parent)
    write_atomically(path, os.fsencode(text), keep_access=True)
