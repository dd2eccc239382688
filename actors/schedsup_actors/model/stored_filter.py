"""A query for stored entries, which the journal answers from its indexes."""

from typing import Literal

from msgspec import Struct

StoredPart = Literal["attention", "untroubled", "disabled", "gone"]


class StoredFilter(Struct, frozen=True):
    """Which stored entries to list. Those that are `gone` ended badly, but need no attention."""

    part: StoredPart
    prefix: str = ""
    session: str | None = None
    after: str | None = None  # a name. Without one, a session's `untroubled` come by their `due_ms`
