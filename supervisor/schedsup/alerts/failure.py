"""Why an attempt at an alert failed, and whether and when to try again."""

from collections.abc import Mapping
from typing import NamedTuple

from schedsup_actors.system.http_client import retry_after_ms


class Failure(NamedTuple):
    error: str  # never quotes the URL
    is_final: bool = False  # another attempt would fare no better
    retry_after_ms: int | None = None


def failure_of(status: int, headers: Mapping[str, str]) -> Failure | None:
    if 200 <= status < 300:
        return None
    if status < 500 and status not in (408, 425, 429):
        return Failure(f"http_{status}", is_final=True)
    return Failure(f"http_{status}", retry_after_ms=retry_after_ms(headers))
