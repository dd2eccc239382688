"""Sums of what runs have cost, as the journal gives them."""

from msgspec import Struct


class DayCost(Struct, frozen=True, gc=False):
    """Some of a schedule's runs with a prompt, all on one day."""

    schedule: str
    day: int  # since 1970
    first_ms: int
    runs: int
    tokens: int | None  # these three are None if no run has reported them
    usd: float | None
    dearest_usd: float | None
