"""The `job` decorator, and what it has declared."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeVar, Unpack

if TYPE_CHECKING:  # each worker and web process imports this module
    from schedsup.entries.keys import EntryKeys
    from schedsup_actors.timing import When

F = TypeVar("F", bound=Callable[..., object])


class Declaration(NamedTuple):
    function: Callable[..., object]
    when: "str | When"
    name: str | None
    keys: "EntryKeys"


declared: list[Declaration] = []


def job(
    when: "str | When", *, name: str | None = None, **keys: "Unpack[EntryKeys]"
) -> Callable[[F], F]:
    """Declare a function of an app's `jobs.py` as an entry, named `module.function`.

    The function is returned as it is. `manage.py schedsup` checks the keys.
    """
    if callable(when):
        raise TypeError('job needs to know when: write @job("every 15m"), or @job("manual")')

    def declare(function: F) -> F:
        declared.append(Declaration(function, when, name, keys))
        return function

    return declare
