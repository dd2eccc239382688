"""The settings: their tables, and the readers that only they use."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from os import pathsep
from pathlib import Path

import msgspec

from schedsup.contract.limits import ContractLimits, highest
from schedsup.entries import functions, values
from schedsup.entries.problems import Invalid
from schedsup_actors.model.jobs import Secret

MIN_RUN_LEASE_MS = 10_000
MAX_SCHEMA_BYTES = 63  # PostgreSQL cuts a longer name short

_SIZE = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,6})?) *(?:([kmgt])(i?))?b?")
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+(?:%[\w.-]+)?)\]|([\w.-]*)):([0-9]{1,5})", re.ASCII)


class Server(msgspec.Struct, frozen=True):
    """How the supervisor is reached, and what it shares its work through."""

    database_url: Secret | None = None
    database_schema: str = "schedsup"
    run_lease_ms: int = 60_000
    listen: tuple[str, int] | None = None  # host and port
    token_file: Path | None = None
    public_metrics: bool = False
    dashboard_token_file: Path | None = None
    public_origin: str | None = None  # as a browser writes it in Origin
    dashboard_shows_output: bool = False


def size(value: object) -> int:
    """Bytes."""
    given = values.digits(value)
    match = _SIZE.fullmatch(given.strip().lower()) if isinstance(given, str) else None
    if not match:
        raise Invalid("must be a size", 'write it as "512KiB", "1MiB" or "2GB"')
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def size_up_to(most: int) -> Callable[[object], int]:
    def read(value: object) -> int:
        if not 1 <= (result := size(value)) <= most:
            raise Invalid(f"must be from 1 to {most:,} bytes")
        return result

    return read


def address(value: object) -> tuple[str, int]:
    """A host and a port to listen on. No host means loopback; port 0, any free one."""
    match = _ADDRESS.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match or int(match[3]) > 65535:
        raise Invalid("must be HOST:PORT", 'write it as "127.0.0.1:8080", "[::1]:8080" or ":8080"')
    return match[1] or match[2] or "127.0.0.1", int(match[3])


def paths(value: object) -> tuple[str, ...]:
    """A list, or text in the manner of PATH."""
    if isinstance(value, str):
        value = values.word(value).split(pathsep)
    if not isinstance(value, list):
        raise values.wrong_type(value, "a list of files", 'write it as ["daily.yaml"]')
    return tuple(map(values.path, value))


def table(value: object) -> Mapping[str, object]:
    """A table, or its JSON."""
    if isinstance(value, str):
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            value = msgspec.json.decode(value)
    if not isinstance(value, Mapping):
        raise values.wrong_type(value, "a table")
    return value


def database_url(value: object) -> Secret:
    url = values.word(value)
    if not url.startswith(("postgresql://", "postgres://")):
        raise Invalid("is not a PostgreSQL URL", 'write it as "postgresql://user@host/database"')
    # libpq would take a part of such a password for the host or port, and quote it in errors.
    if "@" in re.sub(r"^[^@/]*@|[?&]\w+=[^&]*", "", url.partition("://")[2]):
        raise Invalid("has an @ or a / in its password", "write them as %40 and %2F")
    try:
        import psycopg
        import psycopg_pool  # noqa: F401
    except ImportError as error:
        fix = "install schedsup with its extra, [postgres]"
        raise Invalid(f"needs {error.name or 'psycopg'}", fix) from None
    try:
        psycopg.conninfo.conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):  # their messages quote the URL
        fix = "write a % as %25, and use only libpq's parameters after the ?"
        raise Invalid("cannot be parsed", fix) from None
    return Secret(url)


def database_schema(value: object) -> str:
    if len((name := values.word(value)).encode()) > MAX_SCHEMA_BYTES:
        raise Invalid(f"is longer than PostgreSQL's {MAX_SCHEMA_BYTES} bytes", "shorten it")
    if name.startswith("pg_") or name in ("$user", "information_schema"):
        raise Invalid("is a name that PostgreSQL keeps for itself", "choose another")
    return name


def run_lease(value: object) -> int:
    if (lease_ms := values.duration(value)) < MIN_RUN_LEASE_MS:
        raise Invalid("is too short for a replica to end its runs in", "give it at least 10s")
    return lease_ms


def _contract_limit(key: str) -> values.Reader:
    most = highest(key)
    return size_up_to(most) if key.endswith("_bytes") else values.integer(1, min(most, 10**9))


# The key, the struct's field that it fills, and its reader.
Settings = dict[str, tuple[str, values.Reader]]
LIMITS: Settings = {
    "max_running": ("max_running", values.integer(1)),
    "max_python_workers": ("max_python_workers", values.integer(1)),
    "max_entries": ("max_entries", values.integer(1)),
    "max_stored_entries": ("max_stored_entries", values.integer(1)),
    "history_age": ("history_age_ms", values.positive_duration),
    "history_records": ("history_records", values.integer(1)),
    "output_per_run": ("output_run_bytes", size),
    "output_total": ("output_total_bytes", size),
    **{key: (key, _contract_limit(key)) for key in ContractLimits.__struct_fields__},
}
SERVER: Settings = {
    "database_url": ("database_url", database_url),
    "database_schema": ("database_schema", database_schema),
    "run_lease": ("run_lease_ms", run_lease),
    "listen": ("listen", address),
    "token_file": ("token_file", values.path),
    "public_metrics": ("public_metrics", values.flag),
    "dashboard_token_file": ("dashboard_token_file", values.path),
    "public_origin": ("public_origin", values.origin),
    "dashboard_shows_output": ("dashboard_shows_output", values.flag),
}
SCHEDULES: Settings = {
    "defaults": ("defaults", table),
    "imports": ("imports", paths),
}
SHUTDOWN: Settings = {
    "drain": ("drain_ms", values.or_none(values.duration)),
    "kill_after": ("kill_after_ms", values.duration),
}
WORKERS: Settings = {
    "worker_init": ("worker_init", functions.function),
}
SECTIONS = {
    "limits": LIMITS,
    "server": SERVER,
    "schedules": SCHEDULES,
    "shutdown": SHUTDOWN,
    "workers": WORKERS,
}
