"""The limits that the docs state, each with a way to make an input of any size.

`refusals.py` tries each at its limit and one past it. The numbers are the docs', and not the code's
constants, so that a difference between the two is found.
"""

import json
from base64 import b64encode
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Generic, NamedTuple, TypeVar

KIB, MIB = 1024, 1024**2
CONFIG = "schedules.yaml"

Input = TypeVar("Input")
Files = dict[str, str]  # by name, with the config among them


class Limit(NamedTuple, Generic[Input]):
    most: int
    make: Callable[[int], Input]
    words: str  # of its refusal


class Request(NamedTuple):
    method: str
    path: str
    body: str = ""
    key: str = ""  # its Idempotency-Key; by default a new one


_JOB = {"name": "job", "when": "@daily", "command": "true"}
_AGENT = {"command": "cat", "prompt": "Look around."}


def _config(*entries: object, **sections: object) -> Files:
    return {CONFIG: json.dumps({"entries": entries, **sections})}


def _job(**keys: object) -> Files:
    return _config(_JOB | keys)


def _day(number: int) -> str:
    return str(date(2090, 1, 1) + timedelta(number))


def _nested(depth: int) -> object:
    return json.loads("[" * depth + "]" * depth)


def _upstreams(count: int) -> Files:
    step = {"name": "last", "command": "true"}
    steps = [step | {"name": f"s{n}", "after": "job"} for n in range(count)]
    return _config(_JOB, *steps, step | {"after": [each["name"] for each in steps]})


def _chain_of_includes(depth: int) -> Files:
    links = {f"{n}.toml": f'include = "{n + 1}.toml"' for n in range(1, depth)}
    return _config(_JOB, include="1.toml") | links | {f"{depth}.toml": ""}


def _included(count: int, include: object = None) -> Files:
    files = {f"{n}.toml": "" for n in range(count)}
    return _config(_JOB, include=include or list(files)) | files


def _included_bytes(size: int) -> Files:
    """The first file is small, since it is parsed before the second is found to be too much."""
    large = "#" * (size - KIB)
    return _config(_JOB, include=["a.toml", "b.toml"]) | {"a.toml": "#" * KIB, "b.toml": large}


def _signed(size: int) -> Files:
    secret = "whsec_" + b64encode(b"s" * size).decode()
    entry = {"name": "job", "when": "manual", "url": "http://127.0.0.1/", "signing_secret": secret}
    return _config(entry)


def _gaps(count: int) -> Files:
    minutes = ",".join(str(2 * n) for n in range(count))
    return _job(when="every 1m", not_on=[f"{minutes} 0 * * *"])


FILES: dict[str, Limit[Files]] = {
    "a name": Limit(128, lambda n: _job(name="n" * n), "128"),
    "a description": Limit(200, lambda n: _job(description="d" * n), "200"),
    "a prompt": Limit(MIB, lambda n: _job(**_AGENT | {"prompt": "p" * n}), "1 MiB"),
    "a prompt_file": Limit(MIB, lambda n: _job(prompt_file="p") | {"p": "p" * n}, "1 MiB"),
    "an env_file": Limit(MIB, lambda n: _job(env_file="e") | {"e": "#" * n}, "1 MiB"),
    "a ${file:}": Limit(MIB, lambda n: _job(env={"A": "${file:s}"}) | {"s": "s" * n}, "1 MiB"),
    "catch_up": Limit(24, lambda n: _job(catch_up=n), "24"),
    "retries": Limit(100, lambda n: _job(retries=n), "100"),
    "a duration": Limit(36_500, lambda n: _job(when=f"every {n}d"), "36500d"),
    "a when": Limit(1024, lambda n: _job(when="0" * (n - 8) + " * * * *"), "1024"),
    "a list of times": Limit(
        1000, lambda n: _job(when=[f"at {_day(i)}" for i in range(n)]), "1,000"
    ),
    "not_on": Limit(1000, lambda n: _job(not_on=[_day(i) for i in range(n)]), "1,000"),
    "a range of days": Limit(3660, lambda n: _job(not_on=f"{_day(0)}..{_day(n - 1)}"), "ten years"),
    "an interval's gaps": Limit(24, _gaps, "24 parts"),
    "a payload": Limit(64 * KIB, lambda n: _job(payload="p" * (n - 2)), "64 KiB"),
    "a payload's depth": Limit(32, lambda n: _job(payload=_nested(n)), "32 levels"),
    "a payload's integer": Limit(64, lambda n: _job(payload=2**n - 1), "64 bits"),
    "a scope's list": Limit(
        4096, lambda n: _job(scope={"paths": ["p" * n]}, enforces="paths"), "4,096"
    ),
    "a signing_secret": Limit(64, _signed, "64 bytes"),
    "upstreams": Limit(256, _upstreams, "256"),
    "the depth of includes": Limit(8, _chain_of_includes, "8 deep"),
    "included files": Limit(1000, _included, "1,000"),
    "a glob's files": Limit(1000, lambda n: _included(n, "*.toml"), "1,000"),
    "included bytes": Limit(128 * MIB, _included_bytes, "128 MiB"),
}

# What the requests below count on.
SERVED = '[sessions.s]\ncommand = ["true"]\nper_schedule = true\n'
SERVED += "[limits]\nmax_stored_entries = 1002\n"
SERVED_ENTRIES = [
    _JOB | {"name": "dense", "when": ["*/2 * * * *", "*/3 * * * *"], "not_on": "*/5 * * * *"},
    _JOB | {"when": "0 * * * *", "timezone": "UTC"},
    {"name": "step", "after": "job", "command": "true"},
]
_ENTRY = {"when": "at 2090-01-01", "session": "s"}
_RESOURCE = {"sessionRef": "s", "cron": "0 0 1 1 *", "prompt": "Look around."}


def _put(name: str = "put-0", **keys: object) -> Request:
    return Request("PUT", f"/v1/entries/{name}", json.dumps(_ENTRY | keys))


def _post(path: str, **body: object) -> Request:
    return Request("POST", path, json.dumps(body))


def _batch(puts: int, deletes: int = 0) -> Request:
    put = [_ENTRY | {"name": f"put-{n}"} for n in range(puts)]
    return _post("/v1/entries", put=put, delete=[f"gone-{n}" for n in range(deletes)])


def _padded(request: Request) -> Callable[[int], Request]:
    return lambda size: request._replace(body=request.body.ljust(size))


def _backfill(count: int) -> Request:
    last = datetime(2020, 1, 1, tzinfo=UTC)
    first = last - timedelta(hours=count - 1)
    span = {"since": first.isoformat(), "until": last.isoformat()}
    return _post("/v1/timetable/job/run", **span, dry_run=True)


def _decades(days: int) -> Request:
    """One day of a dense list, or else all since 1970."""
    span = {"at": "2020-01-01"} if days == 1 else {"since": "1970-01-01"}
    return _post("/v1/timetable/dense/run", **span, dry_run=True)


def _number(most: int, query: str) -> Limit[Request]:
    return Limit(most, lambda n: Request("GET", f"{query}={n}"), str(most))


def _text(most: int, query: str) -> Limit[Request]:
    return Limit(most, lambda n: Request("GET", f"{query}={'a' * n}"), str(most))


REQUESTS: dict[str, Limit[Request]] = {
    "a body": Limit(512 * KIB, _padded(_put()), "body_too_large"),
    "a batch's bytes": Limit(4 * MIB, _padded(_batch(1)), "body_too_large"),
    "a batch's puts": Limit(1000, _batch, "1000"),
    "a batch's puts and deletes": Limit(1000, lambda n: _batch(500, n - 500), "1,000"),
    "a stored name": Limit(128, lambda n: _put("n" * n), "128"),
    # The rows above have stored 1,001.
    "max_stored_entries": Limit(1002, lambda n: _put(f"number-{n}"), "schedule_capacity"),
    "a stored payload": Limit(64 * KIB, lambda n: _put(payload="p" * (n - 2)), "64 KiB"),
    "a stored payload's depth": Limit(32, lambda n: _put(payload=_nested(n)), "32 levels"),
    "a stored calendar": Limit(
        1000, lambda n: _put(not_on=[_day(i + 1) for i in range(n)]), "1,000"
    ),
    "a run's payload": Limit(
        64 * KIB, lambda n: _post("/v1/timetable/job/run", payload="p" * (n - 2)), "64 KiB"
    ),
    "a backfill": Limit(10_000, _backfill, "backfill_too_large"),
    "a backfill of decades": Limit(1, _decades, "backfill_too_large"),
    "a resource's ID": Limit(256, lambda n: _post(f"/v1/schedule/{'r' * n}", **_RESOURCE), "256"),
    "a resource's prompt": Limit(
        64 * KIB,
        lambda n: _post(f"/v1/schedule/r{n}", **_RESOURCE | {"prompt": "p" * n}),
        "schedule_too_large",
    ),
    "an Idempotency-Key": Limit(
        512, lambda n: _post(f"/v1/schedule/k{n}", **_RESOURCE)._replace(key="k" * n), "512"
    ),
    "a glob of names": Limit(256, lambda n: _post("/v1/enable", names="*" * n), "256"),
    "a page of entries": _number(1000, "/v1/entries?limit"),
    "a page of schedules": _number(1000, "/v1/timetable?limit"),
    "a page of runs": _number(1000, "/v1/runs?limit"),
    "a filter of the history": _text(512, "/v1/history?session"),
    "days of cost": _number(92, "/v1/cost/days?days"),
    "a pipeline's occurrences": _number(100, "/v1/pipelines/job?limit"),
    "a page of the board": _number(200, "/v1/board?limit"),
    "a search of the board": _text(256, "/v1/board?search"),
    "the timeline's lanes": _number(50, "/v1/timeline?limit"),
    "a forecast": _number(366 * 86_400_000, "/v1/forecast?within_ms"),
    "a preview": _number(50, "/dash/v1/preview?when=@daily&count"),
}

WRONG_LOGINS = 10  # in a minute

# Those that only a run meets.
RUNS: dict[str, Limit[Files]] = {
    "an input": Limit(MIB, lambda n: _job(**_AGENT, input="cat i") | {"i": "i" * n}, "too_large"),
}
