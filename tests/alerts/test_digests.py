"""A flood of alerts becomes a few messages whose counts add up."""

from msgspec import msgpack

from live import once
from rig import MINUTE, entry, open_rig
from schedsup_actors.model.jobs import Secret
from schedsup_actors.model.records import DELIVERY, Record
from schedsup_actors.policy.alert_rules import OUTBOX, Alert
from schedsup_actors.policy.digests import MAX_NAMES, Digests

URL = "http://127.0.0.1/hook"


def alert(number, topic="failure", url=URL):
    record = Record(number, 0, 1, f"job{number}", "s", 0, 0, "timer", "admitted", "failed")
    return Alert(f"{number:03}", Secret(url), topic, False, record, False, 0)


def decoded(items):
    return [msgpack.decode(item.body, type=Alert) for item in items if item.kind == OUTBOX]


def test_only_the_sixth_within_a_minute_of_one_topic_and_url_is_digested():
    digests = Digests(0)
    assert not any(digests.absorbs(alert(n), n * 12) for n in range(10))
    assert digests.absorbs(alert(10), 109)
    assert not digests.absorbs(alert(11, "missed"), 109)
    assert not digests.absorbs(alert(12, url=URL + "2"), 109)
    assert not digests.absorbs(alert(13), 169)


def test_a_digest_counts_nothing_that_was_undone_or_came_after_its_close():
    digests = Digests(0)
    for n in range(8):
        digests.absorbs(alert(n), 0)
    items = digests.without({"job5"}, digests.take())
    assert [item.key for item in items if item.kind == DELIVERY] == ["6 006", "7 007"]
    digests.absorbs(alert(8), 0)
    assert digests.without({"job8"}, digests.take()) == []
    digests.absorbs(alert(9), 0)
    digests.close("005")
    digests.absorbs(alert(10), 0)
    found = [(a.key, a.record.id, a.digest.count, a.digest.names) for a in decoded(digests.take())]
    assert found == [("005", 6, 3, ("job6", "job7", "job9")), ("010", 10, 1, ("job10",))]


async def test_an_outage_is_a_few_items_that_outlast_a_crash(autojump_clock):
    names = [f"job{n}" for n in range(150)]
    async with open_rig() as rig:
        for name in names:
            rig.workers.ends[name] = ["failed"]
        keys = {"notify": [URL], "notify_on": ["failure", "success", "recovery"], "ping": URL}
        await rig.start(*(entry(name, "every 1m", **keys) for name in names))
        await rig.until(2.5 * MINUTE)
        await rig.restart(crash=True)
        alerts = decoded(rig.store.items(OUTBOX, 0))
        *singles, last = (a for a in alerts if a.event == "failure")
        assert [a.digest for a in singles] == [None] * 5
        assert (last.digest.count, len(last.digest.names)) == (145, MAX_NAMES)
        assert [sum(a.event == e for a in alerts) for e in ("fail", "recovery")] == [150, 150]
        told = rig.store.deliveries([r.id for r in rig.records()]).values()
        assert [(d.topic, d.fate) for [d] in told] == [("failure", "digested")] * 145


def test_a_tick_sends_its_digest_before_it_ends_and_the_history_finds_the_rest(live, hook):
    failing = (once(f"job{n}", command="exit 3", notify=[hook.url]) for n in range(12))
    live.configure(*failing)
    live.cli("tick")
    [digest] = [body for body in hook.taken if body["event"] == "digest"]
    assert (len(hook.taken), digest["topic"], digest["count"]) == (6, "failure", 7)
    filters = ("--state", "failed", "--reason", "exit", "--since", "2h")
    records = live.json("history", "job*", *filters)
    digested = [r["schedule"] for r in records if r["deliveries"][0]["fate"] == "digested"]
    assert (len(records), sorted(digested)) == (12, sorted(digest["names"]))
    assert live.json("history", "job?", "--until", "2h") == []


async def test_answers_are_never_digested_and_silence_is_never_sent(autojump_clock):
    keys = {"command": None, "agent": "pi", "prompt": "Look.", "notify": URL, "notify_answer": True}
    answers = {f"job{n}": f"News {n}." for n in range(8)}
    unsent = {"silent": "[SILENT]", "empty": "", "unverified": "Fixed."}
    async with open_rig() as rig:
        for name, answer in (answers | unsent).items():
            rig.workers.reports[name] = {"answer": Secret(answer)}
        rig.workers.ends["unverified"] = ["completed", "failed"]
        await rig.start(*(entry(n, "every 1m", verify="true", **keys) for n in answers | unsent))
        await rig.until(1.5 * MINUTE)
        sent = [a for a in decoded(rig.store.items(OUTBOX, 0)) if a.event == "answer"]
        assert {a.record.schedule: a.answer.text for a in sent if not a.digest} == answers
