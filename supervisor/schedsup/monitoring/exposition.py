"""The figures, in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from schedsup.monitoring.figures import Buckets, Figures

# These series start at 0, since `increase()` cannot see the first step of one that appears at 1.
_STATES = ("completed", "failed", "indeterminate")
_ACTORS = (
    *("journal", "workers", "clock", "schedules", "schedule", "admission"),
    *("api", "launcher", "python", "caller"),
)
_DECISIONS = (
    ("admitted", ""),
    *(("queued", why) for why in ("overlap", "max_running", "workers", "catch_up")),
    *(("rejected", why) for why in ("overlap", "session_unavailable")),
    *(("skipped", why) for why in ("overlap", "coalesced", "missed", "precheck", "budget")),
)

Series = Mapping[Any, float]  # by the tuple of label values


def render(figures: Figures) -> bytes:
    families = [*_counters(figures), *_histograms(figures), *_gauges(figures)]
    return generate_latest(_Collected([*families, *PROCESS_COLLECTOR.collect()]))


class _Collected(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _counters(figures: Figures) -> Iterator[Metric]:
    decisions = {(how, why or ""): n for (how, why), n in figures.decisions.items()}
    yield _counter(
        "decisions",
        "Occurrences, by what was decided.",
        ["disposition", "reason"],
        dict.fromkeys(_DECISIONS, 0) | decisions,
    )
    runs = {(state,): figures.runs.get(state, 0) for state in _STATES}
    yield _counter("runs", "Runs that have ended.", ["state"], runs)
    restarts = dict.fromkeys(_ACTORS, 0) | figures.restarts
    yield _counter(
        "actor_restarts",
        "Actors and workers that died.",
        ["actor"],
        {(actor,): count for actor, count in restarts.items()},
    )
    yield _counter("log_dropped", "Log lines that were dropped.", [], {(): figures.lines_dropped})


def _counter(name: str, meaning: str, labels: list[str], series: Series) -> Metric:
    family = CounterMetricFamily(f"schedsup_{name}", meaning, labels=labels)
    for values, count in series.items():
        family.add_metric(values, count)
    return family


def _histograms(figures: Figures) -> Iterator[Metric]:
    yield _histogram("lateness", "From due to started, less jitter.", figures.lateness)
    yield _histogram("run_duration", "How long runs took.", figures.duration)
    yield _histogram("journal_commit", "One write and fsync of the journal.", figures.commit)


def _histogram(name: str, meaning: str, buckets: Buckets) -> Metric:
    bounds = [*(str(bound_ms / 1000) for bound_ms in buckets.bounds_ms), "+Inf"]
    return HistogramMetricFamily(
        f"schedsup_{name}_seconds",
        meaning,
        buckets=list(zip(bounds, accumulate(buckets.counts), strict=True)),
        sum_value=buckets.sum_ms / 1000,
    )


def _gauges(figures: Figures) -> Iterator[Metric]:
    for name, meaning, value in (
        ("running", "Runs in progress.", figures.backlog.running),
        ("queued", "Occurrences that wait.", figures.backlog.queued),
        ("outbox_pending", "Alerts and pings not yet delivered.", figures.backlog.alerts),
        ("schedules", "Schedules of every source.", figures.schedules),
        ("schedules_unlabelled", "Schedules past the limit on labels.", figures.unlabelled),
        ("owner", "1 if this process owns the state, 0 on standby.", figures.owner),
        (
            "floor_ahead_timestamp_seconds",
            "The latest floor that is over an hour ahead of the clock; 0 if there is none.",
            figures.floor_ahead_ms / 1000,
        ),
    ):
        yield GaugeMetricFamily(f"schedsup_{name}", meaning, value)
    successes = GaugeMetricFamily(
        "schedsup_schedule_last_success_timestamp_seconds",
        "When a run last completed; 0 if all in its history have failed.",
        labels=["schedule"],
    )
    for name, at_ms in figures.success_ms.items():
        successes.add_metric([name], at_ms / 1000)
    yield successes
