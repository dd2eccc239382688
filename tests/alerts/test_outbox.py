"""The outbox's rules, on a virtual clock."""

import threading
from contextlib import asynccontextmanager
from types import SimpleNamespace
from unittest.mock import Mock

import trio
import trio.testing

from schedsup.alerts.formats import Failure
from schedsup.alerts.outbox import MAX_QUEUED, Outbox
from schedsup_actors.model.jobs import Secret
from schedsup_actors.model.records import Record
from schedsup_actors.policy.alert_rules import OUTBOX, Alert, Digest


def item(number, schedule="job", is_ping=False):
    record = Record(number, 0, 1, schedule, schedule, 0, 0, "timer", "skipped")
    url = Secret("http://127.0.0.1/hook")
    return Alert(f"{number:03}", url, "success", is_ping, record, False, 0).as_item()


@asynccontextmanager
async def open_outbox(send, journal):
    """Yields a function that commits an alert and posts it."""

    async def keep(message):
        for kept in getattr(message, "items", ()):
            if kept.kind == OUTBOX:
                journal[kept.key] = kept
                if kept.body is None:
                    del journal[kept.key]

    async def post(*items):
        journal.update({item.key: item for item in items})
        outbox.post(items)
        await trio.testing.wait_all_tasks_blocked()

    tree = SimpleNamespace(engine=object(), ask=keep)
    outbox = Outbox(tree, None, send, lambda: trio.current_time() * 1000, 0, Mock())
    async with trio.open_nursery() as nursery:
        await nursery.start(outbox.run)
        await post(*journal.values())
        yield post
        nursery.cancel_scope.cancel()


async def test_a_line_keeps_its_bound_while_its_receiver_hangs(mock_clock):
    answering, journal = threading.Event(), {}
    try:
        async with open_outbox(lambda _: answering.wait() and None, journal) as post:
            for number in range(150):
                await post(item(number))
                assert len(journal) <= MAX_QUEUED
            assert list(journal) == ["000", *(f"{number:03}" for number in range(51, 150))]
    finally:
        answering.set()


async def test_retry_after_holds_all_alerts_to_its_url_across_a_restart(
    autojump_clock, monkeypatch
):
    journal, sent = {}, []

    def send(alert):
        sent.append((round(trio.current_time()), alert.key))
        return None if sent[1:] else Failure("http_429", retry_after_ms=30_000)

    async def without_a_thread(function, *arguments, **_):  # the clock would not wait for one
        return function(*arguments)

    monkeypatch.setattr("schedsup.alerts.outbox.in_thread", without_a_thread)
    async with open_outbox(send, journal) as post:
        await post(item(0, is_ping=True))
        await post(item(1, "other"))
        await trio.sleep(10)
    async with open_outbox(send, journal) as post:
        await post(item(2, is_ping=True))
        await trio.sleep(60)
    assert sorted(sent) == [(0, "000"), (30, "001"), (30, "002")]
    assert journal == {}


async def test_a_digest_grows_for_a_minute_and_no_bound_drops_one(autojump_clock, monkeypatch):
    journal, sent = {}, []

    async def deliver(_, alert, **__):
        sent.append((round(trio.current_time()), alert.digest.count))

    def digest(number, count):
        record = Record(number, 0, 1, "job", "job", 0, 0, "timer", "skipped")
        url, counted = Secret("http://127.0.0.1/hook"), Digest(count, ("job",), 0)
        return Alert(str(number), url, "missed", False, record, False, 0, digest=counted).as_item()

    monkeypatch.setattr("schedsup.alerts.outbox.in_thread", deliver)
    async with open_outbox(None, journal) as post:
        await post(*(digest(number, 1) for number in range(2 * MAX_QUEUED)))
        await trio.sleep(30)
    async with open_outbox(None, journal) as post:
        await post(digest(0, 7))
        await trio.sleep(60)
    assert (sorted(sent), journal) == ([(60, 1)] * (2 * MAX_QUEUED - 1) + [(60, 7)], {})
