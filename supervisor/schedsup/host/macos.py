"""The folders that macOS closes to a background program until the user allows it."""

from collections.abc import Iterable
from pathlib import Path

_IN_HOME = ("Desktop", "Documents", "Downloads", "Library/CloudStorage", "Library/Mobile Documents")


def privacy_warning(paths: Iterable[Path], program: str) -> str | None:
    """If any of the paths that `program` needs is in such a folder."""
    folders = [*(Path.home().resolve() / name for name in _IN_HOME), Path("/Volumes")]
    for path in paths:
        for folder in folders:
            # macOS ignores case in file names.
            if Path(str(path.resolve()).casefold()).is_relative_to(str(folder).casefold()):
                return (
                    f"macOS may not let the tick read {path}, as it is in {folder}. Move it, or"
                    f" give {program} Full Disk Access in System Settings > Privacy & Security."
                )
    return None
