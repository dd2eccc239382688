"""The rule behind every "did you mean": which known word a wrong one stands for."""

import re
from collections.abc import Iterable
from functools import lru_cache

_MAX_LENGTH = 256
_SHORTLIST = 5
_MIN_PART = 4  # letters that may stand for a longer word


@lru_cache(maxsize=256)
def nearest(word: str, known: tuple[str, ...]) -> str | None:
    """The known word that is a slip of the fingers away, or the only one that `word` is part of."""
    from difflib import get_close_matches

    if len(word) > _MAX_LENGTH:
        return None
    word, spellings = _plain(word), {_plain(name): name for name in known}
    allowed = 1 if len(word) <= 6 else 2
    similar = (each for each in spellings if abs(len(each) - len(word)) <= allowed)
    shortlist = get_close_matches(word, similar, _SHORTLIST, cutoff=0.5)
    best = min(shortlist, key=lambda each: _slips(word, each), default=None)
    if best is None or _slips(word, best) > allowed:
        best = _only_one_with(word, spellings)
    return None if best is None else spellings[best]


def _plain(word: str) -> str:
    return word.lower().replace("-", "_").lstrip("_")


def _only_one_with(part: str, words: Iterable[str]) -> str | None:
    """As `queue` in `queue-one`, or `desc` in `description`."""
    start = re.compile(rf"(?<![a-z0-9]){re.escape(part)}")
    found = [word for word in words if start.search(word)] if len(part) >= _MIN_PART else []
    return found[0] if len(found) == 1 else None


def _slips(one: str, other: str) -> int:
    """Letters added, dropped, changed or swapped: the optimal string alignment distance."""
    rows = [list(range(len(other) + 1))]
    for i, mine in enumerate(one, 1):
        above, row = rows[-1], [i]
        for j, theirs in enumerate(other, 1):
            cost = min(above[j] + 1, row[-1] + 1, above[j - 1] + (mine != theirs))
            if i > 1 and j > 1 and mine == other[j - 2] and theirs == one[i - 2]:
                cost = min(cost, rows[-2][j - 2] + 1)
            row.append(cost)
        rows = [above, row]
    return rows[-1][-1]
