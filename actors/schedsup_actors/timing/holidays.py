"""The holidays of a country, subdivision or market, from the `holidays` package."""

import warnings
from bisect import bisect_left
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING

from schedsup_actors.timing.errors import TimingError, quote

if TYPE_CHECKING:
    from holidays import HolidayBase

_COMPLETE_YEAR = 2025  # where the search for the ends of a place's data begins


@lru_cache(maxsize=256)
def check_place(code: str) -> None:
    """Raise `TimingError` unless there are data for a code such as `GB-ENG` or `NYSE`."""
    _load(code, None)


@lru_cache(maxsize=4096)
def holidays_in(code: str, year: int) -> frozenset[date]:
    """Public holidays and the days on which they are observed. The year must be covered."""
    return frozenset(_load(code, year))


@lru_cache(maxsize=256)
def covered_years(code: str) -> range:
    """Empty for a code that a state still holds, but that the package no longer gives."""
    try:
        place = _load(code, None)
    except TimingError:
        return range(0)
    earlier = range(place.start_year, _COMPLETE_YEAR)
    later = range(max(place.start_year, _COMPLETE_YEAR), place.end_year + 1)
    return range(
        earlier.start + bisect_left(earlier, True, key=lambda year: _is_complete(code, year)),
        later.start + bisect_left(later, True, key=lambda year: not _is_complete(code, year)),
    )


def _is_complete(code: str, year: int) -> bool:
    """For a year in which it lacks some holidays, as India's after 2035, the package only warns."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        _load(code, year)
    return not any(each.category is UserWarning for each in caught)


def _load(code: str, year: int | None) -> "HolidayBase":
    try:
        import holidays
    except ImportError:
        raise TimingError(
            "holidays need a package that is not installed: pip install 'schedsup[holidays]'"
        ) from None
    from holidays.registry import EntityLoader

    name, _, subdivision = code.partition("-")
    if name not in {*EntityLoader.get_country_codes(), *EntityLoader.get_financial_codes()}:
        raise TimingError(
            f"there are no holidays for {quote(name)}: use an ISO 3166 code, as in holidays:US or"
            " holidays:GB-ENG, or a market, as in holidays:NYSE"
        )
    place: type[HolidayBase] = getattr(holidays, name)
    spellings = {known.upper(): known for known in place.subdivisions}
    if subdivision and subdivision not in spellings:
        known = f"use one of {', '.join(spellings)}" if spellings else f"use holidays:{name}"
        raise TimingError(f"{name} has no subdivision {quote(subdivision)}: {known}")
    return place(years=year, subdiv=spellings.get(subdivision))
