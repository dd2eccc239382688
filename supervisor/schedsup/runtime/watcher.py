"""Notices that a config's files have changed, and have then stayed the same for a second."""

import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import trio

from schedsup.entries.globs import Digests, Glob, GlobError
from schedsup.entries.text_files import digest
from schedsup_actors.system.threads import in_thread

PERIOD_S = 1.0
FILES_PER_S = 2000  # with more files than this, it looks less often
# A file's times are coarse, so a write just after a look may leave them as they were.
COARSE_S = 2.0


class Watcher:
    def __init__(self, judged: Digests) -> None:
        self.judged = judged  # the content that was last loaded, or refused
        self._known: dict[Path, tuple[tuple[int, ...], bytes]] = {}

    async def watch(self, reload: Callable[[Digests], Awaitable[None]]) -> None:
        """A file that is being written, or emptied and then filled, is not taken half done."""
        before = None
        while self.judged:
            await trio.sleep(max(PERIOD_S, len(self.judged) / FILES_PER_S))
            now = await in_thread(self._look, list(self.judged), abandon_on_cancel=True)
            if now == before and self.is_news(now):
                await reload(now)
            before = now

    def is_news(self, found: Digests) -> bool:
        return any(found.get(key) != seen for key, seen in self.judged.items())

    def _look(self, sources: Iterable[Path | Glob]) -> Digests:
        """With the files that a glob matches, so that a new one too must have stayed the same."""
        known, self._known = self._known, {}
        found: Digests = {}
        paths: set[Path] = set()
        for source in sources:
            if isinstance(source, Path):
                paths.add(source)
                continue
            try:
                found[source] = source.digest(matches := source.matches())
                paths.update(matches)
            except GlobError:
                found[source] = b""
        return found | {path: self._digest(path, known.get(path)) for path in paths}

    def _digest(self, path: Path, known: tuple[tuple[int, ...], bytes] | None) -> bytes:
        try:
            status = path.stat()  # through any symlink, so that a swap of one shows
        except OSError:
            return b""
        stamp = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
        content = known[1] if known and known[0] == stamp else digest(path)
        if abs(time.time() - status.st_ctime) > COARSE_S:
            self._known[path] = stamp, content
        return content
