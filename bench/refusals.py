"""How long each input that is past a limit takes to be refused, under a memory cap.

A file is timed from the start of `schedsup check` to its exit, and a body from connecting to a
supervisor to the end of the answer. The inputs far past a limit are those of the tests. Those of
`limits.py` are one past it, and each must be accepted at the limit itself.
"""

import resource
import subprocess
import sys
import time
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import httpx

import harness
import limits
from report import Figures, Line, Row, under

harness.borrow_from_tests()
import excess  # noqa: E402

TARGET_MS = 1000
PATIENCE_S = 30


def _file_s(name: str, *, is_import: bool) -> float:
    write, words = (excess.IMPORTS if is_import else excess.CONFIGS)[name]
    with harness.scratch() as folder:
        write(config := folder / name)
        if is_import:
            (config := folder / "schedules.toml").write_text(excess.importing(name))
        return _check_s(config, words)


def _command(config: Path, *words: str) -> tuple[subprocess.CompletedProcess[str], float]:
    argv, start_s = [sys.executable, "-m", "schedsup", *words, "-c", config], time.perf_counter()
    try:
        done = subprocess.run(
            argv, capture_output=True, text=True, timeout=PATIENCE_S, preexec_fn=excess.cap_memory
        )
    except subprocess.TimeoutExpired:
        raise harness.Invalid(f"{config.name} has no answer in {PATIENCE_S} s") from None
    return done, time.perf_counter() - start_s


def _check_s(config: Path, words: str) -> float:
    check, taken_s = _command(config, "check")
    if check.returncode != 2 or words not in check.stderr:
        raise harness.Invalid(f"{config.name} is not refused as {words!r}: {check.stderr[-500:]}")
    return taken_s


class Outcome(NamedTuple):
    status: int
    said: str
    taken_s: float


def _boundary_s(
    name: str,
    limit: limits.Limit[limits.Input],
    attempt: Callable[[limits.Input], Outcome],
    accepted: Container[int],
    refused: Container[int],
) -> float:
    """How long the refusal takes, of one more than what is accepted."""
    at, past = (attempt(limit.make(size)) for size in (limit.most, limit.most + 1))
    if at.status not in accepted:
        raise harness.Invalid(f"{name} is not accepted at {limit.most:,}: {at.said[-500:]}")
    if past.status not in refused or limit.words not in past.said or "Traceback" in past.said:
        raise harness.Invalid(f"{name} is not refused as {limit.words!r}: {past.said[-500:]}")
    return past.taken_s


def _on_files(words: Sequence[str], files: limits.Files) -> Outcome:
    with harness.scratch() as folder:
        for name, text in files.items():
            (folder / name).write_text(text)
        done, taken_s = _command(folder / limits.CONFIG, *words)
        said = (done.stdout + done.stderr).replace(str(folder), "")
    return Outcome(done.returncode, said, taken_s)


def _configs_s() -> Iterator[tuple[str, float]]:
    for table, words, status in (
        (limits.FILES, ["check"], 2),
        (limits.RUNS, ["schedule", "run", "job", "--json"], 1),
    ):
        for name, limit in table.items():
            taken_s = _boundary_s(name, limit, partial(_on_files, words), [0], [status])
            yield f"`{limits.CONFIG}` with {name}", taken_s


def _over_http(client: httpx.Client, request: limits.Request) -> Outcome:
    method, path, body, key = request
    headers = {"Idempotency-Key": key or uuid4().hex}
    answer = client.request(method, path, content=body, headers=headers)
    return Outcome(answer.status_code, answer.text, answer.elapsed.total_seconds())


def _stated_requests_s(address: str, token: str, credential: str) -> Iterator[tuple[str, float]]:
    url = f"http://{address}"
    headers = {"Authorization": f"Bearer {token}", "Origin": url}
    with httpx.Client(base_url=url, headers=headers, timeout=PATIENCE_S, trust_env=False) as client:
        client.post("/dash/v1/login", json={"credential": credential}).raise_for_status()
        for name, limit in limits.REQUESTS.items():
            attempt = partial(_over_http, client)
            yield name, _boundary_s(name, limit, attempt, range(200, 300), (400, 413, 429))
        guess = limits.Request("POST", "/dash/v1/login", '{"credential": "wrong"}')
        *within, past = (_over_http(client, guess) for _ in range(limits.WRONG_LOGINS + 1))
        if {each.status for each in within} != {401} or past.status != 429:
            raise harness.Invalid(f"wrong logins are not cut off after {limits.WRONG_LOGINS}")
        yield "a wrong login too many", past.taken_s


def _requests_s() -> Iterator[tuple[str, float]]:
    with harness.scratch() as folder:
        harness.write_config(folder, limits.SERVED_ENTRIES, limits.SERVED)
        with harness.supervisor(folder, "--listen", "127.0.0.1:0") as running:
            resource.prlimit(running.process.pid, resource.RLIMIT_AS, (excess.MEMORY_BYTES,) * 2)
            [ready] = harness.events(folder, "ready")
            token = (folder / ".schedsup" / "token").read_text().strip()
            credential = (folder / ".schedsup" / "dashboard-token").read_text().strip()
            for (door, request), body in product(excess.DOORS.items(), excess.BODIES):
                start_s = time.perf_counter()
                answer = excess.send(ready["listen"], token, request, body)
                if answer != excess.BODIES[body][-1]:
                    raise harness.Invalid(f"{door} answers {body} with {answer}")
                yield f"{body}, sent to {door}", time.perf_counter() - start_s
            yield from _stated_requests_s(ready["listen"], token, credential)


def measure() -> Figures:
    configs = {f"`{name}` as the config": _file_s(name, is_import=False) for name in excess.CONFIGS}
    imports = {f"`{name}` as an import": _file_s(name, is_import=True) for name in excess.IMPORTS}
    return configs | imports | dict(_configs_s()) | dict(_requests_s())


def _lines(figures: Figures) -> Iterator[Line]:
    for kind, is_file in (("files", True), ("HTTP requests", False)):
        names = [name for name in figures if name.startswith("`") == is_file]
        worst = max(names, key=figures.__getitem__)
        work = f"Refusing {len(names)} {kind} that are past a limit: the slowest, {worst}"
        yield under(work, figures[worst] * 1000, TARGET_MS, "ms")


ROWS = {"refusals": Row(measure, _lines)}
