"""`Glob`: a pattern of file names, whose matches are watched as a file's content is."""

import os
import re
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NamedTuple

MAX_MATCHES = 1000

_WILDCARD = re.compile(r"[*?[]")


class GlobError(Exception):
    """Says what is wrong with a glob, to follow its name."""


class Glob(NamedTuple):
    folder: Path  # the last one before any wildcard
    pattern: str
    suffixes: tuple[str, ...]  # of the files that count

    @classmethod
    def of(cls, base: Path, name: str, suffixes: tuple[str, ...]) -> "Glob | None":
        """None if `name` has no wildcard. `base` is plain text, whatever it holds."""
        parts = Path(name).parts
        for index, part in enumerate(parts):
            if _WILDCARD.search(part):
                return cls(base.joinpath(*parts[:index]), "/".join(parts[index:]), suffixes)
        return None

    def matches(self) -> list[Path]:
        """In order. Hidden names are left out: editors and ConfigMaps keep copies under them."""
        if re.search(r"[^/]\*\*|\*\*[^/]|\*\*$|(^|/)\.", self.pattern):
            raise GlobError("is not a valid pattern: ** is a whole folder, and dots start no name")
        try:
            os.scandir(self.folder).close()  # `glob` takes a folder it cannot read for an empty one
            found = list(
                islice(filter(self._counts, self.folder.glob(self.pattern)), MAX_MATCHES + 1)
            )
        except OSError as error:
            raise GlobError(f"is in a folder that cannot be read: {error.strerror}") from None
        if len(found) > MAX_MATCHES:
            raise GlobError(f"matches more than {MAX_MATCHES:,} files")
        return sorted(found)

    def _counts(self, path: Path) -> bool:
        names = path.parts[len(self.folder.parts) :]
        return path.suffix.lower() in self.suffixes and not any(n.startswith(".") for n in names)

    def digest(self, matches: list[Path]) -> bytes:
        """Of their names, which is the same for replicas that keep the config in other places."""
        names = (os.fsencode(path.relative_to(self.folder).as_posix()) for path in matches)
        return sha256(b"\0".join(names)).digest()


# What a config was read from: the digest of each file's content, and of each glob's matches.
Digests = dict[Path | Glob, bytes]
