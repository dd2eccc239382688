"""Recognising the report of an uncaught Python or Node exception in a command's stderr."""

import re
from functools import cache

_OVERLAP_BYTES = 4096  # a report may be split between two reads
_HINTS = (b"Traceback", b"Error", b"Node.js v")
_COLOUR = rb"\x1b\[[0-9;]*m|\r"
_REPORTS = (
    # Python. That of an exception that a function caught starts at that function.
    rb"Traceback \(most recent call last\):\n[ |]*File .*, in (<module>|_run_module_as_main)$",
    rb"\xe2\x94\x80 Traceback \(most recent call last\) \xe2\x94\x80",  # in Rich's box, as by Typer
    # A script that does not compile has no traceback.
    rb'^  File ".*", line \d+\n(    .*\n){0,4}(Syntax|Indentation|Tab)Error: ',
    rb"^SyntaxError: (Non-UTF-8 code|encoding problem)",
    # Node signs its report. Before 17 it only quoted the line that threw.
    rb"\n\nNode\.js v\d+\.\d+\.\d+\S*$",
    rb"^[ \t]*\^+[ \t]*\n\n?.*Error.*\n(.*\n){0,20}?    at ",
)


@cache
def _report() -> re.Pattern[bytes]:
    return re.compile(b"|".join(_REPORTS), re.MULTILINE)


class TracebackFinder:
    def __init__(self) -> None:
        self.found = False
        self._tail = b""

    def feed(self, data: bytes) -> None:
        text = self._tail + data
        self._tail = text[-_OVERLAP_BYTES:]
        if not self.found and any(hint in text for hint in _HINTS):
            self.found = bool(_report().search(re.sub(_COLOUR, b"", text)))
