"""Names for lines that have none. History is kept by name, so these must never change."""

import re
from hashlib import sha256

from schedsup.config.crontab.lines import JobLine

# A word whose end is certain without a shell: it holds no substitution.
_WORD = r"""(?:[^\s'"\\;&|()<>`{}]|\$?\{\w++\}|\\.|'[^']*+'|"[^"\\`({]*+")++"""
_FOLDER = r"(?:[\w.~${}+-]*+/)*+"
_PRELUDE = (
    rf"(?:cd|\.|source|sleep|test\s++-\w)\s++{_WORD}\s*+(?:&&|;)\s*+",
    rf"[A-Za-z_]\w*+=(?:{_WORD})?\s++",
    rf"{_FOLDER}(?:env|exec|nohup|chronic|nice(?:\s++-n\s*+[0-9]++)?)\s++(?!-)",
    rf"{_FOLDER}flock(?:\s++-[nxs]++|\s++-w\s*+[0-9]++)*+\s++(?!-){_WORD}\s++(?!-)",
    rf"{_FOLDER}(?:(?:ba)?sh|python[0-9.]*+|php|node|perl|ruby)\s++"
    rf"(?={_FOLDER}[\w-]++\.(?:sh|py|php|js|pl|rb)(?!\S))",
)
_PROGRAM = re.compile(
    rf"""(?:{"|".join(_PRELUDE)})*+["']?{_FOLDER}([A-Za-z0-9][A-Za-z0-9._-]*+)["']?(?![^\s;&|<>])"""
)


def name_of(line: JobLine) -> str:
    """The program, and a short hash of the whole. Arguments and variables may be secrets."""
    program = _PROGRAM.match(line.command)
    content = "\n".join((line.time, line.user or "", line.command))
    return f"{program[1][:40] if program else 'job'}-{sha256(content.encode()).hexdigest()[:8]}"
