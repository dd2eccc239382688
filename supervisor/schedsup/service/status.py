"""Operations on the supervisor itself: its status, health and metrics, reloads and ticks."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from schedsup.config import ConfigError
from schedsup.service import queries
from schedsup.service.board import BoardOperations
from schedsup.service.views import (
    NO_SUPERVISOR,
    Health,
    ReplicaState,
    ReplicaView,
    SessionView,
    StatusView,
)
from schedsup.state.catalog import is_resident
from schedsup.state.members import working
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.messages import StartTimers
from schedsup_actors.model.records import Member, view
from schedsup_actors.model.runners import runner_kind
from schedsup_actors.policy import edits
from schedsup_actors.policy.planning import NEVER_MS
from schedsup_actors.pools.python_sizing import pool_is_full
from schedsup_actors.store import Reader
from schedsup_actors.timing import format_instant

MAX_OPEN_SHOWN = 100
MAX_PROBLEMS = 20
MAX_ATTENTION_SHOWN = 20


class StatusOperations(BoardOperations):
    async def status(self) -> StatusView:
        if self._backend.supervisor is None:
            return await self._stored_status()
        tree = self._supervisor.tree
        engine, stopping = tree.engine, tree.stopping.is_set()
        if engine is None:
            status = await self._stored_status()
            return replace(status, supervisor="stopped" if stopping else "standby")
        if not engine.has_timers:
            return await self._stored_status()
        status = await self._status(engine.next_wake_ms)
        if size := engine.full_pool:
            status.problems.append(pool_is_full(size))
        elif shortage := engine.workers_shortage:
            status.problems.append(shortage)
        return replace(status, supervisor="stopping" if stopping else "running", pid=os.getpid())

    async def _stored_status(self) -> StatusView:
        schedules, now_ms = list((await self._catalog()).schedules.values()), self._now_ms()
        status = await self._status(
            await self._read(lambda reader: queries.earliest_ms(reader, schedules, now_ms))
        )
        if staged := await self._read(lambda reader: reader.staged()):
            status.problems.append(
                f"the history lacks {len(staged):,} of a burst's runs until a supervisor adds them"
            )
        return status

    async def _status(self, next_ms: int | None) -> StatusView:
        catalog, now_ms, path = (
            await self._catalog(),
            self._now_ms(),
            self._backend.project.config_path,
        )
        resident, disabled = catalog.resident_count, set(catalog.disabled)
        attention, needing_attention = await self._needing_attention(MAX_ATTENTION_SHOWN)

        def query(reader: Reader) -> StatusView:
            paused = set(reader.paused())
            running, queued = reader.count_open()
            members = [member for member in reader.members() if member.role != "guest"]
            wakes_ms = [next_ms, *(member.next_ms for member in members if member.is_live)]
            wakes_ms += (due_ms for _, _, due_ms in reader.due_entries(now_ms, NEVER_MS - 1, 1))
            stored = reader.count_stored()
            held = {n for n in paused if (s := catalog.schedules.get(n)) and is_resident(s)}
            stored_off = reader.count_disabled(now_ms) + len(paused - held)
            wake_ms = min(filter(None, wakes_ms), default=None)
            return StatusView(
                supervisor="running" if any(member.is_live for member in members) else "stopped",
                pid=None,
                config=str(path) if path else None,
                state_dir=str(self._backend.project.state_dir),
                schedules=resident + stored,
                enabled=resident - len(disabled | held) + max(0, stored - stored_off),
                running=running,
                queued=queued,
                next_wake_at=None if wake_ms is None else format_instant(wake_ms),
                open=[view(record) for record in reader.open_records(limit=MAX_OPEN_SHOWN)],
                problems=[*catalog.rejection, *catalog.problems, *_problems(reader, now_ms)],
                replicas=_replicas(members),
                attention=attention,
                needing_attention=needing_attention,
            )

        return await self._read(query)

    async def health(self) -> Health:
        """A supervisor that is absent, or does not answer in time, is unhealthy: no error."""
        supervisor = self._backend.supervisor
        return NO_SUPERVISOR if supervisor is None else await supervisor.health()

    async def metrics(self, *, trusted: bool) -> bytes:
        """Prometheus's text. It names schedules if `trusted`, or under `public_metrics`."""
        return await self._supervisor.metrics(trusted=trusted)

    async def sessions(self) -> list[SessionView]:
        return [
            SessionView(
                s.id,
                s.name,
                s.mode,
                s.per_schedule,
                runner_kind(s.runner).name if s.runner else None,
            )
            for s in self._backend.catalog().config.sessions.values()
        ]

    async def reload(self) -> None:
        """Apply what has changed in the config. A bad one changes nothing."""
        try:
            await self._supervisor.reload()
        except ConfigError as error:
            raise RequestError(str(error), code="invalid_config") from None

    async def tick(self) -> None:
        """See to what is due: a tick has found that this process owns the state."""
        await self._supervisor.tree.ask(StartTimers())
        await self._supervisor.stored_loader.load_due()


def _problems(reader: Reader, now_ms: int) -> list[str]:
    return [
        edits.explain_floor(cursor)
        for cursor in reader.ahead(now_ms + edits.FLOOR_AHEAD_MS, MAX_PROBLEMS)
    ]


def _replicas(members: Sequence[Member]) -> list[ReplicaView]:
    at_work = working(members)

    def state(member: Member) -> ReplicaState:
        if not member.is_live:
            return "silent"
        if member.role == "draining":
            return "draining"
        return "working" if member.engine in at_work else "outdated"

    return [
        ReplicaView(m.engine, m.host, state(m), m.config, m.schedules, m.silent_ms) for m in members
    ]
