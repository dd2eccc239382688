"""The outbox actor. It delivers what admission has committed, and no run ever waits for it."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress

import trio
from msgspec import msgpack
from msgspec.structs import replace

from schedsup.alerts.formats import Failure, is_needless
from schedsup.alerts.sending import TIMEOUT_S
from schedsup.state.reading import Reading
from schedsup.state.tree import Tree
from schedsup_actors.channels import Wakeup
from schedsup_actors.clock import WallClock
from schedsup_actors.engine import Engine
from schedsup_actors.log import Log
from schedsup_actors.model.errors import Unavailable
from schedsup_actors.model.messages import CloseDigest, Keep
from schedsup_actors.model.records import Fate, Item
from schedsup_actors.policy.alert_rules import OUTBOX, Alert
from schedsup_actors.policy.digests import WINDOW_S
from schedsup_actors.policy.retries import backoff_s
from schedsup_actors.system.http_client import MAX_RETRY_AFTER_MS
from schedsup_actors.system.threads import in_thread
from schedsup_actors.timing import DAY_MS

MAX_SENDERS = 16
MAX_SENDERS_TO_ONE_URL = 2
MAX_QUEUED = 100  # for one schedule and URL; past it, the oldest is given up. Not for digests
GIVE_UP_MS = DAY_MS
MAX_ATTEMPT_S = 3 * TIMEOUT_S
MAX_FLUSH_S = 2 * TIMEOUT_S
CLOSE_AGAIN_S = 0.1


class _Queue:
    """One schedule's alerts to one URL, or the digests to it, which are sent in order."""

    def __init__(self) -> None:
        self.alerts: deque[Alert] = deque()
        self.waiting = False
        self.sending = False  # its first alert
        self.changed = Wakeup()


class _Receiver:
    """What the queues to one URL share."""

    def __init__(self) -> None:
        # A URL that hangs must not take every sender.
        self.senders = trio.CapacityLimiter(MAX_SENDERS_TO_ONE_URL)
        self._retry_at_s = -math.inf

    def retry_after(self, wait_ms: float) -> None:
        self._retry_at_s = max(self._retry_at_s, trio.current_time() + wait_ms / 1000)

    @property
    def wait_s(self) -> float:
        return self._retry_at_s - trio.current_time()


class Outbox:
    """Sends the alerts that are in the journal, with retries, and records each delivery."""

    def __init__(
        self,
        tree: Tree,
        reading: Reading,
        send: Callable[[Alert], Failure | None],
        wall: WallClock,
        keep_ms: int,
        log: Log,
    ) -> None:
        self._tree = tree
        self._reading = reading
        self._send = send
        self._wall = wall
        self._keep_ms = keep_ms
        self._log = log
        self._queues: dict[tuple[str, str], _Queue] = {}
        self._engines: dict[str, Engine | None] = {}  # that each alert was posted under
        self._arrivals: deque[Alert] = deque()
        self._arrived = Wakeup()
        self._senders = trio.CapacityLimiter(MAX_SENDERS)
        self._threads = trio.CapacityLimiter(math.inf)  # apart from the journal's
        self._receivers: defaultdict[str, _Receiver] = defaultdict(_Receiver)
        self._dropping = 0  # alerts that have left their queue, and not yet the journal
        self._growing: dict[str, Alert] = {}  # the latest version of each digest not yet closed
        self._flushing = trio.Event()

    def post(self, items: Iterable[Item]) -> None:
        """Take in whatever of these committed items is for the outbox."""
        for item in items:
            if item.kind == OUTBOX and item.body is not None:
                if item.key in self._growing:
                    self._growing[item.key] = msgpack.decode(item.body, type=Alert)
                elif item.key not in self._engines:
                    alert = msgpack.decode(item.body, type=Alert)
                    self._arrivals.append(alert)
                    self._arrived.set()
                    if alert.digest and not alert.attempts:
                        self._growing[item.key] = alert
                self._engines[item.key] = self._tree.engine

    def _is_ours(self, alert: Alert) -> bool:
        """Once its engine has ended, it is for whoever finds it in the journal."""
        engine = self._tree.engine
        return engine is not None and self._engines.get(alert.key) is engine

    def resume(self) -> None:
        """Take in what an earlier start left. On this thread, so nothing is delivered meanwhile."""
        self.post(self._reading.read_now(lambda reader: reader.items(OUTBOX, 0)))

    async def flush(self) -> None:
        """Before an exit, give all that is due one attempt. The next start has the rest."""
        self._flushing.set()
        with trio.move_on_after(MAX_FLUSH_S):
            while (
                self._arrivals
                or self._dropping
                or self._growing
                or not all(queue.waiting for queue in self._queues.values())
            ):
                await trio.sleep(0.01)
        self._flushing = trio.Event()
        self._engines.clear()  # an attempt from here on might not be recorded

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as nursery:
            task_status.started()
            while True:
                await self._arrived.wait()
                while self._arrivals:
                    self._take_in(self._arrivals.popleft(), nursery)
                    await trio.lowlevel.checkpoint()

    async def _close_digest(self, digest: Alert, nursery: trio.Nursery) -> None:
        """Let it grow for a minute, or until an exit, and then queue its last version."""
        with trio.move_on_after(max(0, WINDOW_S - max(0, self._wall() - digest.made_ms) / 1000)):
            await self._flushing.wait()
        while self._is_ours(digest):
            with suppress(Unavailable):
                await self._tree.ask(CloseDigest(digest.key))
                self._take_in(self._growing.pop(digest.key), nursery)
                return
            await trio.sleep(CLOSE_AGAIN_S)
        del self._growing[digest.key]
        self._engines.pop(digest.key, None)

    def _take_in(self, alert: Alert, nursery: trio.Nursery) -> None:
        if alert.key in self._growing:
            nursery.start_soon(self._close_digest, alert, nursery, name="outbox digest")
            return
        if is_needless(alert):
            self._drop(alert, nursery)
            return
        wait_ms = alert.retry_ms - self._wall()
        if wait_ms > MAX_RETRY_AFTER_MS:  # the clock has been set back
            alert = replace(alert, retry_ms=0)
        elif wait_ms > backoff_s(alert.attempts) * 1000:  # an earlier start got a Retry-After
            self._receivers[alert.url.text].retry_after(wait_ms)
        key = (alert.url.text, "" if alert.digest else alert.record.schedule)
        if key not in self._queues:
            self._queues[key] = _Queue()
            nursery.start_soon(self._serve, key, name="outbox queue")
        queue = self._queues[key]
        queue.alerts.append(alert)
        if len(queue.alerts) > MAX_QUEUED and not alert.digest:
            oldest = 1 if queue.sending else 0
            self._drop(queue.alerts[oldest], nursery)
            del queue.alerts[oldest]
        queue.waiting = False
        queue.changed.set()

    def _drop(self, alert: Alert, nursery: trio.Nursery) -> None:
        """In a task of its own, so that many share one commit."""

        async def drop() -> None:
            if self._is_ours(alert):
                if is_needless(alert):
                    await self._keep(Item(OUTBOX, alert.key, None))
                else:
                    await self._record_attempt(alert, "abandoned", "superseded")
            self._engines.pop(alert.key, None)
            self._dropping -= 1

        self._dropping += 1
        nursery.start_soon(drop)

    async def _serve(self, key: tuple[str, str]) -> None:
        queue, receiver = self._queues[key], self._receivers[key[0]]
        while queue.alerts:
            alert = queue.alerts[0]
            own_wait_s = min((alert.retry_ms - self._wall()) / 1000, backoff_s(alert.attempts))
            if not self._is_ours(alert):
                self._engines.pop(queue.alerts.popleft().key, None)
            elif _is_supersedable(alert) and len(queue.alerts) > 1:
                await self._record_attempt(queue.alerts.popleft(), "abandoned", "superseded")
            elif (wait_s := max(own_wait_s, receiver.wait_s)) > 0:
                queue.waiting = True
                with trio.move_on_after(wait_s) as wait:
                    await queue.changed.wait()
                queue.waiting = False
                if wait.cancelled_caught:
                    queue.alerts[0] = replace(queue.alerts[0], retry_ms=0)
            else:
                queue.sending = True
                if retry := await self._attempt(alert, receiver):
                    queue.alerts[0] = retry
                else:
                    queue.alerts.popleft()
                queue.sending = False
        del self._queues[key]

    async def _attempt(self, alert: Alert, receiver: _Receiver) -> Alert | None:
        """Returns it if it is to be tried again."""
        failure: Failure | None = Failure("timeout")
        async with receiver.senders, self._senders:
            if receiver.wait_s > 0:  # another queue got a Retry-After meanwhile
                return alert
            with trio.move_on_after(MAX_ATTEMPT_S):
                failure = await in_thread(
                    self._send, alert, abandon_on_cancel=True, limiter=self._threads
                )
            if asked_ms := (failure and failure.retry_after_ms) or 0:
                receiver.retry_after(asked_ms)
        now_ms, attempts = int(self._wall()), alert.attempts + 1
        wait_ms = max(int(backoff_s(attempts) * 1000), asked_ms)
        alert = replace(alert, attempts=attempts, retry_ms=now_ms + wait_ms)
        if failure is None:
            await self._record_attempt(alert, "delivered", None)
        elif failure.is_final or now_ms > alert.made_ms + GIVE_UP_MS:
            await self._record_attempt(alert, "abandoned", failure.error)
        else:
            await self._record_attempt(alert, "retrying", failure.error)
            return alert
        return None

    async def _keep(self, *items: Item) -> None:
        with suppress(Unavailable):  # then the next start sends it again
            await self._tree.ask(Keep(items))

    async def _record_attempt(self, alert: Alert, fate: Fate, error: str | None) -> None:
        record = alert.record
        expires_ms = int(self._wall()) + self._keep_ms
        items = [alert.as_item() if fate == "retrying" else Item(OUTBOX, alert.key, None)]
        if not alert.is_ping or error is not None or alert.attempts > 1:  # pings are many
            items.append(alert.delivery(fate, error, expires_ms))
        await self._keep(*items)
        if fate != "retrying":
            self._engines.pop(alert.key, None)
        say = {"delivered": self._log.info, "retrying": self._log.warning}.get(
            fate, self._log.error
        )
        fields: dict[str, object] = {
            "kind": alert.kind,
            "topic": alert.topic,
            "attempts": alert.attempts,
        }
        fields |= {"count": alert.digest.count} if alert.digest else {}
        fields |= {"error": error} if error else {}
        say(f"notify.{fate}", schedule=record.schedule, id=str(record.id), **fields)


def _is_supersedable(alert: Alert) -> bool:
    """A ping says how things stand, so one that has failed gives way to a newer one."""
    return alert.is_ping and alert.attempts > 0
