"""The sessions that the timeline and the forecast go through, and the schedules of each."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from schedsup.config import Config, stored
from schedsup.config.stored import StoredEntry
from schedsup.state.definitions import from_rows
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.policy.planning import NEVER_MS
from schedsup_actors.store import Reader
from schedsup_actors.timing import parse_when

MAX_OWN_SESSIONS = 1000  # of stored entries, that are listed or searched


class SessionKey(NamedTuple):
    """Sorts shared sessions first."""

    is_private: bool
    name: str


class SessionIndex:
    """The schedules that are always in memory, by session. A search adds stored entries' own."""

    def __init__(self, config: Config, residents: Iterable[Schedule]) -> None:
        self.config = config
        self.shared: dict[str, list[Schedule]] = defaultdict(list)
        self.private: dict[str, list[Schedule]] = defaultdict(list)
        for schedule in residents:
            group = self.private if schedule.session is None else self.shared
            group[schedule.session_name].append(schedule)
        self._alike: dict[str, Schedule] = {}  # stored entries, by all but their own keys

    def residents(self, key: SessionKey) -> list[Schedule]:
        return (self.private if key.is_private else self.shared).get(key.name, [])

    def search(self, reader: Reader, text: str) -> tuple[list[str], list[str], bool]:
        """The shared and the private sessions that match, and whether any may be left out.

        A stored entry is found by the start of its name.
        """
        words, ranges = set(text.lower().split()), reader.time_ranges()
        shared, private = _matching(self.shared, words), _matching(self.private, words)
        shared |= {s for s in ranges.stored_sessions() if all(word in s.lower() for word in words)}
        if words:
            rows = reader.stored_entries(text.strip(), None, MAX_OWN_SESSIONS, "")
            shared |= {row.session for row in rows if row.session}
            own, found = [row.name for row in rows if not row.session], len(rows)
        else:
            own = [name for name, _ in ranges.due("", 0, NEVER_MS + 1, MAX_OWN_SESSIONS)]
            found = len(own)
        return sorted(shared), sorted(private.union(own)), found == MAX_OWN_SESSIONS

    def stored(self, reader: Reader, names: Collection[str]) -> list[Schedule]:
        """Those of these names that are stored entries', in the same order."""
        found = from_rows(reader.definitions(names), names).values() if names else ()
        return [self._compile(entry) for entry in found if isinstance(entry, StoredEntry)]

    def _compile(self, entry: StoredEntry) -> Schedule:
        """Right as to its timing and rules, but its job may be that of another that is like it."""
        keys: dict[str, Any] = {**entry.keys, "when": None, "payload": None, "prompt": None}
        shared = repr((entry.session, entry.by_bearer, keys))
        if (alike := self._alike.get(shared)) is None:
            alike = self._alike[shared] = stored.to_schedule(entry, self.config)
        when = entry.keys["when"]
        return replace(
            alike,
            name=entry.name,
            when=alike.when if when == alike.when.text else parse_when(when),
            edited_ms=entry.edited_ms,
            anchor_ms=entry.anchor_ms,
            disable=entry.disable,
        )


def _matching(sessions: dict[str, list[Schedule]], words: set[str]) -> set[str]:
    def matches(schedule: Schedule) -> bool:
        text = f"{schedule.name} {schedule.session_name} {schedule.when_text}".lower()
        return all(word in text for word in words)

    if not words:
        return set(sessions)
    return {name for name, schedules in sessions.items() if any(map(matches, schedules))}
