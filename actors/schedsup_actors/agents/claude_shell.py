"""The script through which Claude Code starts each command, so that the OS confines it.

Claude Code's own rules see only the paths that a command names, and not what `grep -r` finds.
"""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from schedsup_actors.agents import landlock
from schedsup_actors.agents.adapter import Adapter

PREFIX_VARIABLE = "CLAUDE_CODE_SHELL_PREFIX"
# These two mark an MCP server and schedsup's hook, which need what the sandbox hides.
OWN_SERVER = "SCHEDSUP_OWN_SERVER"
OWN_HOOK = (sys.executable, "-I", "-S")

_SEATBELT = "/usr/bin/sandbox-exec"
# With any of these, root could undo a mount, or read another process's environment.
_DROPPED = ("CAP_SYS_ADMIN", "CAP_SYS_PTRACE", "CAP_PERFMON")
_BWRAP = ["--dev-bind", "/", "/", *(word for name in _DROPPED for word in ("--cap-drop", name))]
_PROBE = [*_BWRAP, "/bin/sh", "-c", ":"]


def script(run: Adapter, users_prefix: str | None) -> bytes:
    """It is given a command line as its one argument."""
    inner = shlex.quote(users_prefix) if users_prefix else '"$shell" -c'
    lines = [
        "#!/bin/sh",
        f'[ -n "${OWN_SERVER}" ] && exec /bin/sh -c "exec $1"',
        f'case $1 in {shlex.quote(shlex.join(OWN_HOOK))}*) exec /bin/sh -c "$1";; esac',
        "case $SHELL in *bash*|*zsh*) shell=$SHELL;; *) shell=/bin/sh;; esac",
        f'set -- {inner} "$1"',
    ]
    hidden = [path for path in run.files.hidden if path.exists()]
    if sys.platform == "darwin":
        lines.append(f'exec {shlex.join([_SEATBELT, "-p", _profile(run)])} "$@"')
    else:
        if bwrap := shutil.which("bwrap"):  # on schedsup's own PATH
            probe = shlex.join([bwrap, *_PROBE])
            confine = shlex.join([bwrap, *_BWRAP, *_mounts(run, hidden), "--"])
            lines.append(f'{probe} 2>/dev/null && exec {confine} "$@"')
        fallback = [sys.executable, "-I", "-S", landlock.__file__, *map(str, hidden), "--"]
        lines.append(f'exec {shlex.join(fallback)} "$@"')
    return "\n".join([*lines, ""]).encode(errors="surrogateescape")


def _mounts(run: Adapter, hidden: list[Path]) -> list[str]:
    words: list[object] = []
    for path, writable in run.files.mount_points(run.cwd).items():
        words += ("--bind-try" if writable else "--ro-bind-try", path, path)
    for path in hidden:
        if path.is_dir():
            words += ("--tmpfs", path, "--remount-ro", path)
        else:
            words += ("--ro-bind", "/dev/null", path)
    return list(map(str, words))


def _profile(run: Adapter) -> str:
    def deny(operations: str, kind: str, path: Path) -> str:
        return f"(deny {operations} ({kind} {json.dumps(str(path), ensure_ascii=False)}))"

    rules = [deny("file-read-data file-write*", "subpath", path) for path in run.files.hidden]
    for path, writable in run.files.mount_points(run.cwd).items():
        if writable:
            rules.append(deny("file-write-unlink", "literal", path))
        else:
            rules.append(deny("file-write*", "subpath", path))
    return "".join(["(version 1)(allow default)", *rules])


def confinement() -> str | None:
    """What the script would use on this host."""
    if sys.platform == "darwin":
        return "Seatbelt"
    bwrap = shutil.which("bwrap")
    if bwrap and subprocess.run([bwrap, *_PROBE], capture_output=True, check=False).returncode == 0:
        return "bubblewrap"
    return "Landlock" if landlock.version() else None
