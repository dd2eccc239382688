"""Readers of the retry keys."""

from typing import get_args

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup_actors.model.definitions import RetryOn, doubling_delays

MAX_RETRIES = 100

_read_outcomes = values.choices(*get_args(RetryOn))


def delays(value: object) -> tuple[int, ...]:
    """One duration doubles. A list, or text with commas, gives each wait."""
    if isinstance(value, str) and "," in value:
        value = value.rstrip(", ").split(",")
    if not isinstance(value, list | tuple):
        return doubling_delays(values.positive_duration(value))
    if not 1 <= len(value) <= MAX_RETRIES:
        raise Invalid(f"must list 1 to {MAX_RETRIES} waits", 'write it as ["1m", "10m", "1h"]')
    return tuple(map(values.positive_duration, value))


def outcomes(value: object) -> frozenset[str]:
    if not (chosen := _read_outcomes(value)):
        raise Invalid("is empty", "set retries = 0 to repeat nothing")
    return chosen
