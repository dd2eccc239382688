"""The figures, in Prometheus's text format."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from schedsup_actors.policy.counters import Counters, Histogram

# These series start at 0, since `increase()` cannot see the first step of one that appears at 1.
_STATES = ("completed", "failed", "indeterminate")
_ACTORS = (
    *("journal", "workers", "clock", "schedules", "schedule", "admission"),
    *("api", "launcher", "python", "shared", "caller"),
)
_DECISIONS = (
    ("admitted", ""),
    *(("queued", why) for why in ("overlap", "max_running", "concurrency", "workers", "catch_up")),
    ("queued", "backfill"),
    *(("rejected", why) for why in ("overlap", "session_unavailable")),
    *(("skipped", why) for why in ("overlap", "coalesced", "missed", "precheck", "budget")),
    *(("skipped", why) for why in ("upstream", "backlog")),
)

Series = Mapping[Any, float]  # by the tuple of label values


def snapshot(counters: Counters, gauges: Iterable[tuple[str, str, float]]) -> list[Metric]:
    """A copy, since it is rendered on a thread. A gauge is a name, its meaning and its value."""
    counters.count_deferred()
    return [
        *_counters(counters),
        _histogram("lateness", "From due to started, less jitter.", counters.lateness),
        _histogram("run_duration", "How long runs took.", counters.duration),
        _histogram("journal_commit", "One write and fsync of the journal.", counters.commit),
        *(GaugeMetricFamily(f"schedsup_{name}", meaning, value) for name, meaning, value in gauges),
    ]


def render(families: list[Metric], success_ms: Mapping[str, int | None]) -> bytes:
    successes = GaugeMetricFamily(
        "schedsup_schedule_last_success_timestamp_seconds",
        "When a run last completed; 0 if all in its history have failed.",
        labels=["schedule"],
    )
    for name, at_ms in success_ms.items():
        if at_ms is not None:
            successes.add_metric([name], at_ms / 1000)
    return generate_latest(_Collected([*families, successes, *PROCESS_COLLECTOR.collect()]))


class _Collected(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _counters(counters: Counters) -> Iterator[Metric]:
    decisions = {(how, why or ""): n for (how, why), n in counters.decisions.items()}
    yield _counter(
        "decisions",
        "Occurrences, by what was decided.",
        ["disposition", "reason"],
        dict.fromkeys(_DECISIONS, 0) | decisions,
    )
    runs = {(state,): counters.runs.get(state, 0) for state in _STATES}
    yield _counter("runs", "Runs that have ended.", ["state"], runs)
    restarts = dict.fromkeys(_ACTORS, 0) | counters.restarts
    yield _counter(
        "actor_restarts",
        "Actors and workers that died.",
        ["actor"],
        {(actor,): count for actor, count in restarts.items()},
    )
    yield _counter("log_dropped", "Log lines that were dropped.", [], {(): counters.lines_dropped})


def _counter(name: str, meaning: str, labels: list[str], series: Series) -> Metric:
    family = CounterMetricFamily(f"schedsup_{name}", meaning, labels=labels)
    for values, count in series.items():
        family.add_metric(values, count)
    return family


def _histogram(name: str, meaning: str, buckets: Histogram) -> Metric:
    bounds = [*(str(bound_ms / 1000) for bound_ms in buckets.bounds_ms), "+Inf"]
    return HistogramMetricFamily(
        f"schedsup_{name}_seconds",
        meaning,
        buckets=list(zip(bounds, accumulate(buckets.counts), strict=True)),
        sum_value=buckets.sum_ms / 1000,
    )
