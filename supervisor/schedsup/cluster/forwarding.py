"""Requests that only a schedule's holder can carry out, passed to it through the database."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio
from msgspec import Raw, Struct, msgpack

from schedsup.cluster.database import Database
from schedsup.web import wire
from schedsup_actors.model.errors import SchedsupError, Unavailable
from schedsup_actors.store.postgres import notify

LOOK_S = 0.25
COLLECT_S = 1.0  # a call that has lain this long is taken back
ANSWER_S = 15.0


class ForwardedCall(Struct, array_like=True):
    name: str  # of the schedule
    method: str
    arguments: Raw


class _Answer(Struct, array_like=True):
    value: Raw
    error: tuple[int, wire.Problem] | None = None


class Moved(Unavailable):
    """Nothing was done, since that replica does not hold the schedule, or is not there."""

    code = "moved"


class Forwarder:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def _execute(
        self, sql: str, *parameters: object, notifies: bool = False
    ) -> list[tuple[bytes, ...]]:
        def on_a_thread() -> list[tuple[bytes, ...]]:
            with self._database.journal.writing() as db:
                if notifies:
                    notify(db)
                return db.execute(sql, parameters).fetchall()

        return await self._database.for_request(on_a_thread)

    async def send(self, addressee: str, call: ForwardedCall) -> Raw:
        key, sent_s = secrets.token_hex(16), trio.current_time()
        sql = "INSERT INTO mail VALUES (?, ?, ?, NULL, now_ms()) RETURNING id"
        await self._execute(sql, key, addressee, msgpack.encode(call), notifies=True)
        while (waited_s := trio.current_time() - sent_s) < ANSWER_S:
            notified = self._database.notified
            sql = """DELETE FROM mail WHERE id = ? AND (answer IS NOT NULL
                OR ? AND addressee IS NOT NULL) RETURNING answer"""
            if found := await self._execute(sql, key, waited_s > COLLECT_S):
                return _read_answer(found[0][0])
            await self._database.wait_for_notification(notified, LOOK_S)
        raise Unavailable("the replica that holds the schedule has not answered")

    async def serve(
        self,
        me: str,
        carry_out: Callable[[ForwardedCall], Awaitable[object]],
        *,
        task_status: trio.TaskStatus[None],
    ) -> None:
        """A call is taken before it is carried out, so it never is twice."""
        async with trio.open_nursery() as nursery:
            task_status.started()
            while True:
                notified = self._database.notified
                with suppress(Unavailable):
                    sql = """UPDATE mail SET addressee = NULL
                        WHERE addressee = ? AND sent_ms > now_ms() - ? RETURNING id, body"""
                    for key, body in await self._execute(sql, me, int(ANSWER_S * 1000)):
                        nursery.start_soon(self._answer, key, body, carry_out)
                await self._database.wait_for_notification(notified, COLLECT_S / 2)

    async def _answer(
        self, key: object, body: bytes, carry_out: Callable[[ForwardedCall], Awaitable[object]]
    ) -> None:
        try:
            value, problem = await carry_out(msgpack.decode(body, type=ForwardedCall)), None
        except SchedsupError as error:
            value, problem = None, wire.to_wire(error)
        answer = msgpack.encode(_Answer(Raw(msgpack.encode(value)), problem))
        with suppress(Unavailable):
            sql = "UPDATE mail SET answer = ?, body = '' WHERE id = ? RETURNING id"
            await self._execute(sql, answer, key, notifies=True)


def _read_answer(body: bytes | None) -> Raw:
    answer = None if body is None else msgpack.decode(body, type=_Answer)
    if answer is None or (answer.error and answer.error[1].code == Moved.code):
        raise Moved("the schedule is moving between replicas")
    if answer.error is not None:
        raise wire.from_wire(*answer.error)
    return answer.value
