"""Operations on what a session keeps from run to run: its budget and its conversation."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct

from schedsup.config.stored import to_schedule
from schedsup.service.backend import at_holder
from schedsup.service.entries import EntryOperations
from schedsup.state.catalog import Catalog, is_resident
from schedsup_actors.agents.conversations import opening_argv
from schedsup_actors.model.definitions import Guards, Schedule, Session
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.jobs import Agent, Place
from schedsup_actors.model.messages import ResetConversation
from schedsup_actors.model.records import CONVERSATION, SPEND
from schedsup_actors.policy.budgets import Spend, has_budget, spends_by_lane
from schedsup_actors.policy.conversations import decode_conversation
from schedsup_actors.store import Reader


class SessionUsage(Struct, frozen=True, omit_defaults=True):
    """A declared session, or a schedule's own: a private one, or its copy of a declared one."""

    name: str  # the session's; for a schedule's own, the schedule's
    copy_of: str | None = None
    daily_runs: int | None = None
    daily_usd: float | None = None
    runs: int | None = None  # these two are of the last 24 hours, and counted only under a budget
    usd: float | None = None
    agent: str | None = None
    conversation: str | None = None
    command: str | None = None  # opens the conversation, in a POSIX shell on its host


class _Lane(Struct, frozen=True):
    name: str
    copy_of: str | None
    place: Place
    guards: Guards | None


class SessionOperations(EntryOperations):
    async def session_usage(self) -> list[SessionUsage]:
        """Each shared session, and each schedule's own that has a budget or a conversation."""
        catalog, now_ms = await self._catalog(), self._now_ms()
        keepers, sessions = await catalog.select(_keeps_something), catalog.sessions.by_id

        def query(reader: Reader) -> list[SessionUsage]:
            talks = {item.key: item.body or b"" for item in reader.items(CONVERSATION, now_ms)}
            spends = spends_by_lane(reader.items(SPEND, now_ms))
            state_dir = self._backend.project.state_dir.resolve()
            usages = (
                _usage(lane, spends.get(key, []), talks.get(key), state_dir)
                for key, lane in _lanes(sessions, keepers).items()
            )
            return sorted(usages, key=lambda usage: usage.name)

        return await self._read(query)

    async def reset_session(self, name: str) -> None:
        """Its next run starts a new conversation. `name` is a session's, or else a schedule's."""
        catalog = await self._catalog()
        session = catalog.sessions.find(name)
        if session is None:
            schedule = await self._schedule_for_session(name)
            await self.reset_conversation(schedule.lane, schedule.name)
            return
        schedules = await catalog.select(lambda schedule: schedule.session == session.id)
        schedules += await self._stored_with_conversations(catalog)
        members = (each for each in schedules if each.session == session.id)
        holders: dict[str, str | None] = {} if session.per_schedule else {session.id: None}
        for lane, holder in (holders | {each.lane: each.name for each in members}).items():
            await self.reset_conversation(lane, holder)

    async def _stored_with_conversations(self, catalog: Catalog) -> list[Schedule]:
        """Stored entries, in memory or not, that have a conversation of their own."""
        items = await self._read(lambda reader: reader.items(CONVERSATION, 0))
        names = {item.key[1:] for item in items if item.key.startswith("/")}
        names = {n for n in names if not ((s := catalog.schedules.get(n)) and is_resident(s))}
        entries = [await self._stored(name) for name in names]
        return [to_schedule(entry, catalog.config) for entry in entries if entry]

    async def _schedule_for_session(self, name: str) -> Schedule:
        try:
            return await self._schedule_named(name)
        except RequestError:
            message = f"there is no session or schedule {name!r}: see `schedsup session list`"
            raise RequestError(message, code="session_not_found") from None

    async def _locate_lane(self, lane: str, schedule: str | None) -> str | None:
        return schedule and await self._in_force(schedule)

    @at_holder(_locate_lane)
    async def reset_conversation(self, lane: str, schedule: str | None) -> None:
        await self._supervisor.tree.ask(ResetConversation(lane))


def _keeps_something(schedule: Schedule) -> bool:
    job = schedule.job
    keeps = (isinstance(job.runner, Agent) and job.continues) or has_budget(schedule.guards)
    return keeps and schedule.host is None and is_resident(schedule)


def _lanes(sessions: Mapping[str, Session], keepers: Iterable[Schedule]) -> dict[str, _Lane]:
    lanes = {
        key: _Lane(session.name, None, session.place, session.guards)
        for key, session in sessions.items()
        if not session.per_schedule
    }
    for schedule in keepers:
        if schedule.lane not in lanes:
            session = sessions.get(schedule.session or "")
            copy_of = session.name if session else None
            lanes[schedule.lane] = _Lane(
                schedule.name, copy_of, schedule.job.place, schedule.guards
            )
    return lanes


def _usage(lane: _Lane, spends: list[Spend], talk: bytes | None, state_dir: Path) -> SessionUsage:
    guards, is_counted = lane.guards or Guards(), has_budget(lane.guards)
    cli, conversation = decode_conversation(talk) if talk else (None, None)
    command = None
    if cli and conversation:
        argv = opening_argv(cli, conversation, lane.place, state_dir)
        command = f"cd {shlex.quote(lane.place.cwd)} && {shlex.join(argv)}"
    return SessionUsage(
        lane.name,
        lane.copy_of,
        guards.daily_runs,
        guards.daily_usd,
        len(spends) if is_counted else None,
        round(sum(spend.usd for spend in spends), 9) if is_counted else None,
        cli,
        conversation,
        command,
    )
