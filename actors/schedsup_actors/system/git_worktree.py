"""A program that makes a run's git worktree, or commits what changed in it and removes it.

It reads a request from stdin and prints an answer, both as JSON. It runs as the run's user, in the
session's folder, and imports only the standard library.

Nothing in the worktree is trusted. Git is told where the repository is, so it follows no `.git`
pointer, and it is given no hook, filter, file monitor or transport to start.
"""

import json
import os
import shutil
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

# These would point git at the user's own index or checkout.
LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")

_GIT_TIMEOUT_S = 600
_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "",
    "core.safecrlf": "false",
    "core.ignoreStat": "false",
    "submodule.recurse": "false",
}
# By section: the values that turn off each driver that the config defines.
_TURNED_OFF = {
    "filter": {"clean": "", "smudge": "", "process": "", "required": "false"},
    "hook": {"enabled": "false"},
}
_IDENTITY = {"user.name": "schedsup", "user.email": "schedsup@localhost"}
_GITLINK = "160000 "


class GitError(Exception):
    pass


class Git:
    """Runs git with these options, and with each program that its config names turned off."""

    def __init__(self, *options: str) -> None:
        self._options = options
        self.settings = dict(_SETTINGS)
        for key in self.names("config", "-z", "--list", "--name-only"):
            section, _, rest = key.partition(".")
            if driver := rest.rpartition(".")[0]:
                off = _TURNED_OFF.get(section, {})
                self.settings |= {f"{section}.{driver}.{name}": off[name] for name in off}

    def __call__(self, *words: str, stdin: str = "") -> str:
        variables = {k: v for k, v in os.environ.items() if k not in LOCATING_VARIABLES}
        first = int(variables.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(self.settings.items(), first):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        variables["GIT_CONFIG_COUNT"] = str(first + len(self.settings))
        variables["GIT_ALLOW_PROTOCOL"] = "none"  # a partial clone fetches what it lacks
        done = subprocess.run(
            # A git older than 2.31 would ignore those variables. It refuses this option.
            ["git", "--config-env=schedsup.count=GIT_CONFIG_COUNT", *self._options, *words],
            input=os.fsencode(stdin),
            capture_output=True,
            env=variables,
            timeout=_GIT_TIMEOUT_S,
            check=False,
        )
        if done.returncode:
            raise GitError(f"git {words[0]}: {done.stderr.decode(errors='replace').strip()}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def names(self, *words: str) -> list[str]:
        return self(*words).split("\0")[:-1]

    def find(self, *words: str) -> str | None:
        with suppress(GitError):
            return self(*words)
        return None


class Worktree:
    """The worktree of one lane. Its note says how far it has got, for whoever finds it left over.

    The note is kept in the repository, which the run may not write to.
    """

    def __init__(self, name: str) -> None:
        self._git = Git()
        where = ("--show-toplevel", "--path-format=absolute", "--git-common-dir")
        self._checkout, self._repository = map(Path, self._git("rev-parse", *where).split("\n"))
        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
        self._folder = (data / "schedsup-worktrees").resolve() / name
        self._note = self._repository / "schedsup" / f"{name}.json"
        self._note.parent.mkdir(exist_ok=True)
        if sys.platform != "win32":  # until this process ends: one that a crash left may be at work
            import fcntl

            fcntl.flock(os.open(self._note.parent, os.O_RDONLY), fcntl.LOCK_EX)

    def open(self, branch: str, message: str | None) -> dict[str, Any]:
        """A new branch starts at HEAD. With no message to commit under, changes are dropped."""
        self._clear()
        note: dict[str, Any] = {"branch": branch, "base": None, "message": None}
        if self._tip(branch) is None:
            note["base"] = self._git.find("rev-parse", "--verify", "HEAD^{commit}")
            if note["base"] is None:
                raise GitError(f"{self._checkout} has no commit to start from")
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._folder.parent / ".gitignore").write_text("*\n")  # a home may be a checkout
        self._write(note)
        try:
            if note["base"]:
                self._git("update-ref", f"refs/heads/{branch}", note["base"], "")
            self._git("worktree", "add", "--no-checkout", str(self._folder), branch)
            note["git_dir"] = self._git("-C", str(self._folder), "rev-parse", "--absolute-git-dir")
            self._inside(note)("read-tree", "--reset", "-u", "HEAD")
            cwd = (self._folder / Path.cwd().relative_to(self._checkout)).resolve()
            if not cwd.is_relative_to(self._folder):
                raise GitError(f"on {branch}, the run's folder is a link out of the worktree")
            cwd.mkdir(parents=True, exist_ok=True)
        except (GitError, OSError):
            self._clear()
            raise
        self._write(note | {"message": message})  # only now is a missing file the run's doing
        paths = {"cwd": cwd, "folder": self._folder, "checkout": self._checkout}
        return {**paths, "repository": self._repository}

    def close(self, branch: str) -> dict[str, Any]:
        if self._read().get("branch") == branch:  # or a later run has cleared it
            self._clear()
        return {"has_branch": self._tip(branch) is not None}

    def _clear(self) -> None:
        """Each part can be done again, if this is killed."""
        if not (note := self._read()):
            return
        ref = f"refs/heads/{note['branch']}"
        (self._repository / f"{ref}.lock").unlink(missing_ok=True)
        if note["message"] and self._folder.is_dir() and not self._folder.is_symlink():
            try:
                self._commit(note)
            except (GitError, OSError, subprocess.TimeoutExpired) as error:
                raise GitError(
                    f"{error}\nThe changes are still in {self._folder}."
                    " Mend that, or move the folder away"
                ) from None
        self._write(note | {"message": None})
        if self._folder.is_symlink():
            self._folder.unlink()
        elif self._folder.exists():
            _make_plain(self._folder)
            shutil.rmtree(self._folder)
        self._git.find("worktree", "remove", "--force", "--force", str(self._folder))
        if note["base"] and self._tip(note["branch"]) == note["base"]:
            self._git("update-ref", "--no-deref", "-d", ref, note["base"])
        self._note.unlink()

    def _commit(self, note: dict[str, Any]) -> None:
        _make_plain(self._folder)
        Path(note["git_dir"], "index.lock").unlink(missing_ok=True)
        git = self._inside(note)

        def update(names: list[str], *flags: str) -> None:
            if names:
                git("update-index", *flags, "-z", "--stdin", stdin="\0".join([*names, ""]))

        # A submodule starts empty. What was put in one would be lost, so it is kept as files.
        entries = git.names("ls-files", "-z", "--stage")
        links = (entry.partition("\t")[2] for entry in entries if entry.startswith(_GITLINK))
        update([name for name in links if any((self._folder / name).glob("*"))], "--force-remove")
        update(git.names("ls-files", "-z", "--deleted"), "--force-remove")
        changed = git.names("ls-files", "-z", "--modified")
        gone = {name for name in changed if _is_no_file(self._folder / name)}
        update(sorted(gone), "--force-remove")
        added = git.names("ls-files", "-z", "--others", "--exclude-standard")
        update([name for name in changed if name not in gone] + added, "--add", "--replace")

        tree, tip = git("write-tree"), self._tip(note["branch"])
        parent = tip or note["base"] or git("rev-parse", "--verify", "HEAD")
        if tree != git("rev-parse", f"{parent}^{{tree}}"):
            if git.find("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT") is None:
                git.settings |= _IDENTITY
            commit = git("commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=note["message"])
            git("update-ref", "--no-deref", f"refs/heads/{note['branch']}", commit)

    def _inside(self, note: dict[str, Any]) -> Git:
        folder = str(self._folder)
        return Git("-C", folder, f"--git-dir={note['git_dir']}", f"--work-tree={folder}")

    def _tip(self, branch: str) -> str | None:
        return self._git.find("rev-parse", "--verify", f"refs/heads/{branch}")

    def _read(self) -> dict[str, Any]:
        return dict(json.loads(self._note.read_bytes())) if self._note.exists() else {}

    def _write(self, note: dict[str, Any]) -> None:
        with (draft := self._note.with_suffix(".new")).open("w") as file:
            json.dump(note, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._note)


def _is_no_file(path: Path) -> bool:
    """A folder has taken its place, or a link that of a folder above it."""
    return (path.is_dir() and not path.is_symlink()) or path.parent.resolve() != path.parent


def _make_plain(root: Path) -> None:
    """Leave only folders, files and links, all readable.

    Git would read the config of a nested repository, leave its files out, and wait on a FIFO.
    """
    folders = [root]
    while folders:
        folder = folders.pop()
        _allow(folder, stat.S_IRWXU)
        for path in list(folder.iterdir()):
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode) and path.name.lower() == ".git":
                _make_plain(path)
                shutil.rmtree(path)
            elif stat.S_ISDIR(mode):
                folders.append(path)
            elif path.name.lower() == ".git" or not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                path.unlink()
            elif stat.S_ISREG(mode):
                _allow(path, stat.S_IRUSR | stat.S_IWUSR)


def _allow(path: Path, bits: int) -> None:
    if (mode := path.lstat().st_mode) & bits != bits:
        path.chmod(stat.S_IMODE(mode) | bits)


def main() -> None:
    request = json.load(sys.stdin)
    try:
        os.chdir(request["cwd"])
        worktree, branch = Worktree(request["name"]), request["branch"]
        is_start = request["action"] == "open"
        answer = worktree.open(branch, request["message"]) if is_start else worktree.close(branch)
    except (GitError, OSError, ValueError, subprocess.TimeoutExpired) as error:
        answer = {"error": str(error)}
    print(json.dumps(answer, default=str))


if __name__ == "__main__":
    main()
