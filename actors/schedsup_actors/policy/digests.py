"""Alert digests: past five alerts of one topic to one URL within a minute, the rest go as one.

A digest is one item of the outbox, rewritten in the commit of each record that it counts. So it is
exact after any crash, and whoever finds it in the journal can send it. It grows until the outbox
closes it, which the outbox does before it sends it.
"""

from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from schedsup_actors.model.records import Item
from schedsup_actors.policy.alert_rules import Alert, Digest

MAX_SINGLE_ALERTS = 5
WINDOW_S = 60
MAX_NAMES = 10

_Stream = tuple[str, str]  # a URL and a topic


class Digests:
    def __init__(self, keep_ms: int) -> None:
        self._keep_ms = keep_ms  # how long a record's history says that it was digested
        self._latest_s: OrderedDict[_Stream, deque[float]] = OrderedDict()  # the stalest first
        self._open: dict[_Stream, str] = {}  # the key of each digest that may still grow
        self._written: dict[str, Alert] = {}  # by key, as the latest turn left them
        self._added: dict[str, list[Alert]] = {}  # in this turn, by their digest's key
        # For `without`: each digest as it was before the latest turn, and what that turn added.
        self._taken: list[tuple[Alert, list[Alert]]] = []

    def absorbs(self, alert: Alert, now_s: float) -> bool:
        """Digested alerts count towards the rate, so a long outage is one message a minute."""
        stream, latest_s = (alert.url.text, alert.event), self._latest_s
        while latest_s and next(iter(latest_s.values()))[-1] <= now_s - WINDOW_S:
            latest_s.popitem(last=False)
        times_s = latest_s.setdefault(stream, deque(maxlen=MAX_SINGLE_ALERTS))
        latest_s.move_to_end(stream)
        is_over = len(times_s) == MAX_SINGLE_ALERTS and times_s[0] > now_s - WINDOW_S
        times_s.append(now_s)
        if is_over:
            self._added.setdefault(self._open.setdefault(stream, alert.key), []).append(alert)
        return is_over

    def close(self, key: str) -> None:
        """Later alerts start a new one."""
        self._open = {stream: found for stream, found in self._open.items() if found != key}

    def take(self) -> list[Item]:
        """What this turn must commit."""
        self._taken = [
            (self._written.get(key) or _empty(alerts[0]), alerts)
            for key, alerts in self._added.items()
        ]
        self._added = {}
        if self._written:
            still_open = set(self._open.values())
            self._written = {key: d for key, d in self._written.items() if key in still_open}
        return self._write()

    def without(self, lost: Collection[str], items: Iterable[Item]) -> list[Item]:
        """The latest turn's items, with these schedules taken out of its digests."""
        ours = {(item.kind, item.key) for item in self._write()}
        self._taken = [
            (before, [alert for alert in alerts if alert.record.schedule not in lost])
            for before, alerts in self._taken
        ]
        return [*(item for item in items if (item.kind, item.key) not in ours), *self._write()]

    def _write(self) -> list[Item]:
        items = []
        for before, alerts in self._taken:
            self._written[before.key] = digest = _with(before, alerts)
            items += [digest.as_item()] if alerts else []
            items += (a.delivery("digested", None, a.made_ms + self._keep_ms) for a in alerts)
        return items


def _empty(first: Alert) -> Alert:
    return replace(first, with_output=False, digest=Digest(0, (), first.made_ms))


def _with(before: Alert, alerts: Sequence[Alert]) -> Alert:
    if not alerts or (digest := before.digest) is None:
        return before
    names = dict.fromkeys([*digest.names, *(alert.record.schedule for alert in alerts)])
    return replace(
        before,
        record=before.record if digest.count else alerts[0].record,
        digest=Digest(digest.count + len(alerts), tuple(names)[:MAX_NAMES], alerts[-1].made_ms),
    )
