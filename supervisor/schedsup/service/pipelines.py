"""Operations on a whole pipeline: its steps, its occurrences and its backfills."""

from graphlib import TopologicalSorter
from typing import Annotated

from msgspec import Meta, Struct

from schedsup.service.backend import at_holder
from schedsup.service.entries import EntryOperations
from schedsup.service.history_filters import read_moment
from schedsup.service.pipeline_grid import BackfillProgress, GridOccurrence, backfills, grid
from schedsup.service.queries import timetable
from schedsup.service.views import ScheduleView
from schedsup.state.catalog import Catalog
from schedsup_actors.model.definitions import AfterOn, Schedule
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.messages import Cancel
from schedsup_actors.policy import edits
from schedsup_actors.policy.graph import root_of
from schedsup_actors.policy.planning import series_of
from schedsup_actors.store import Reader
from schedsup_actors.timing import DAY_MS

MAX_CELLS = 4000  # in one answer: a pipeline of very many steps gets fewer occurrences
_NO_RECORD = 0


class StepView(Struct, frozen=True, omit_defaults=True):
    name: str
    enabled: bool
    after: tuple[str, ...] = ()
    after_on: AfterOn | None = None


class PipelineView(Struct, frozen=True):
    root: ScheduleView
    steps: list[StepView]  # the root first, and each after its upstreams
    occurrences: list[GridOccurrence]  # newest first
    has_older: bool
    backfills: list[BackfillProgress]


class PipelineOperations(EntryOperations):
    async def pipeline(
        self, name: str, before: str | None = None, limit: Annotated[int, Meta(ge=1, le=100)] = 20
    ) -> PipelineView:
        """The pipeline of a root or a step. Any other schedule is a pipeline of one.

        `before` bounds `scheduled_for`: an instant, or a duration before now.
        """
        members = _members(await self._schedule_named(name), self._backend.catalog())
        root, now_ms = members[0], self._now_ms()
        # A run is recorded a little ahead of its instant.
        before_ms = now_ms + DAY_MS if before is None else read_moment("before", before, now_ms)
        limit = max(1, min(limit, MAX_CELLS // len(members)))

        def query(reader: Reader) -> PipelineView:
            views = timetable(reader, members, now_ms)
            cursor = reader.cursors([root.name]).get(root.name) or edits.first_cursor(root, now_ms)
            records = reader.by_occurrence([each.name for each in members], before_ms, limit + 1)
            found = grid(records, series_of(root, cursor), before_ms, limit + 1)
            steps = [StepView(v.name, v.enabled, v.after, v.after_on) for v in views]
            has_older = len(found) > limit
            return PipelineView(views[0], steps, found[:limit], has_older, backfills(records))

        return await self._read(query)

    async def _locate_pipeline(self, name: str) -> str:
        return await self._in_force(name)

    @at_holder(_locate_pipeline)
    async def cancel_backfills(self, name: str) -> None:
        """End the runs of a pipeline's backfills, and drop what waits. Other runs go on."""
        catalog = self._backend.catalog()
        # Upstreams first, so that what a step hands on meanwhile is still to be cancelled.
        for member in _members(catalog.get(name), catalog):
            try:
                await self._supervisor.tree.ask(Cancel(_NO_RECORD, backfills_of=member.name))
            except RequestError as error:
                if error.code != "run_ended":
                    raise


def _members(schedule: Schedule, catalog: Catalog) -> list[Schedule]:
    """The root, and then its steps, each after its upstreams."""
    root = root_of(schedule, catalog.schedules)
    members = {root.name: root} | {n: catalog.get(n) for n in catalog.graph.descendants(root.name)}
    upstreams = {name: [n for n in s.upstreams if n in members] for name, s in members.items()}
    return [members[name] for name in TopologicalSorter(upstreams).static_order()]
