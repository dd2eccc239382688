"""`EntrySpec`: an entry as every source hands it to the compiler."""

from collections.abc import Mapping
from dataclasses import dataclass

from schedsup.entries import values
from schedsup.entries.keys import Use, readers
from schedsup.entries.problems import Address, Report
from schedsup.entries.tables import Table
from schedsup_actors.model.definitions import Origin
from schedsup_actors.model.jobs import Pairs

ENTRY_READERS = readers(Use.ENTRY)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class ShellEnvironment:
    """A shell and its variables. It compares by identity, as many entries share a large one."""

    pairs: Pairs
    shell: str


class EntrySpec(Table, gc=False):
    """The keys that an entry sets, as their readers return them, and what its source adds.

    It holds no default, and nothing of its session's, so it can be compiled again when those
    change.
    """

    origin: Origin = "config"
    lenient: bool = False  # to ask for more than its session allows is no fault: it gets less
    environment: ShellEnvironment | None = None  # with one, it keeps its own place in a session
    detaches: bool = False  # as in `Command`
    arguments: bytes = b""  # `args` and `kwargs`, if they are pickled already
    # These go into the `Schedule` as they are.
    since_ms: int | None = None
    until_ms: int | None = None
    creators: tuple[str, ...] = ()  # the first is its `host`
    depth: int = 0


def read_entry(
    raw: object,
    address: Address,
    report: Report,
    known: Mapping[str, values.Reader] = ENTRY_READERS,
    offered: tuple[str, ...] = (),
) -> EntrySpec:
    """From keys as a person or a program writes them. `address` is empty outside a file."""
    label = label_of("entry", raw.get("name") if isinstance(raw, dict) else None)
    spec = EntrySpec(
        address, label or (f"entry {int(str(address[-1])) + 1}" if address else "entry")
    )
    spec.read(raw, known, report, offered)
    return spec


def label_of(kind: str, name: object) -> str | None:
    """How messages name it. What is not a valid name may be a prompt, and is not shown."""
    valid = values.valid_name(name)
    return valid and f'{kind} "{valid}"'
