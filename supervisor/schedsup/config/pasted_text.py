"""Characters that come with pasted text, and that a parser's message leaves invisible."""

import re

from schedsup.entries.problems import Invalid

_SLIPS = (
    (r"\x1b\[", "this line has a terminal's colour codes: remove them"),
    (r"^\s*```", "this line is a Markdown fence: remove it"),
    (
        r"[\xa0\u2000-\u200b\u202f\u3000]",
        "this line has a no-break or other special space: retype it",
    ),
    (r"[=:]\s*[\u2018\u201c]", "this line has curly quotes: use straight ones"),
)


def explain_slip(fault: Invalid, text: str) -> Invalid:
    """The same fault, with a better fix if its line shows a likely cause."""
    line = "".join(text.split("\n")[fault.line - 1 : fault.line]) if fault.line else ""
    fix = next((fix for pattern, fix in _SLIPS if re.search(pattern, line)), fault.fix)
    return Invalid(fault.message, fix, fault.line)
