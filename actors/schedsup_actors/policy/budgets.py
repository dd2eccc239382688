"""Budgets: the runs and dollars that each session has used in the last 24 hours."""

from collections import OrderedDict, defaultdict
from collections.abc import Container, Iterable
from math import inf

from msgspec import Struct, msgpack
from msgspec.structs import replace

from schedsup_actors.model.definitions import Guards
from schedsup_actors.model.records import SPEND, Item
from schedsup_actors.model.wire import Launch
from schedsup_actors.policy.turn import TurnBuilder
from schedsup_actors.timing import DAY_MS

_TIDY_S = 600.0


class Spend(Struct, array_like=True, gc=False):
    lane: str
    at_ms: int
    usd: float = 0.0


def spends_by_lane(items: Iterable[Item]) -> dict[str, list[Spend]]:
    """Each run that these items charge."""
    lanes: defaultdict[str, list[Spend]] = defaultdict(list)
    for item in items:
        spend = msgpack.decode(item.body or b"", type=Spend)
        lanes[spend.lane].append(spend)
    return lanes


def has_budget(guards: Guards | None) -> bool:
    return guards is not None and (guards.daily_runs, guards.daily_usd) != (None, None)


def spent_until_ms(spends: Iterable[Spend], guards: Guards) -> int | None:
    """When enough of these are 24 hours old for another run to start. None if one may now."""
    usd = 0.0
    for runs, spend in enumerate(sorted(spends, key=lambda spend: -spend.at_ms), 1):
        usd += spend.usd
        if runs >= (guards.daily_runs or inf) or round(usd, 9) >= (guards.daily_usd or inf):
            return spend.at_ms + DAY_MS
    return None


class Budgets:
    """A run is charged in the commit that admits it, so a crash gives nothing back."""

    def __init__(self, turn: TurnBuilder) -> None:
        self._turn = turn
        self._lanes: defaultdict[str, OrderedDict[int, Spend]] = defaultdict(OrderedDict)
        self._tidied_s = -_TIDY_S

    def load(self, items: Iterable[Item], lanes: Container[str] | None = None) -> None:
        """What is in memory already is at least as new."""
        touched = set()
        for item in items:
            if item.kind == SPEND:
                spend = msgpack.decode(item.body or b"", type=Spend)
                if lanes is None or spend.lane in lanes:
                    self._lanes[spend.lane].setdefault(int(item.key), spend)
                    touched.add(spend.lane)
        for lane in touched:
            self._lanes[lane] = OrderedDict(sorted(self._lanes[lane].items()))

    def is_spent(self, lane: str, guards: Guards) -> bool:
        if (spends := self._lanes.get(lane)) is None:
            return False
        for record_id in reversed(spends):  # those charged by a clock that was ahead
            if spends[record_id].at_ms <= self._turn.now_ms + DAY_MS:
                break
            spends[record_id].at_ms = self._turn.now_ms
            self._keep(record_id, spends[record_id])
        while spends and next(iter(spends.values())).at_ms + DAY_MS <= self._turn.now_ms:
            spends.popitem(last=False)
        if guards.daily_runs is not None and len(spends) >= guards.daily_runs:
            return True
        return self.is_out_of_money(lane, guards)

    def is_out_of_money(self, lane: str, guards: Guards) -> bool:
        return guards.daily_usd is not None and self.spent_usd(lane) >= guards.daily_usd

    def bound(self, launch: Launch, lane: str, guards: Guards, run_usd: float) -> Launch:
        """The launch, with what it may still spend. `run_usd` is what earlier attempts cost."""
        if guards.daily_usd is not None:
            left_usd = guards.daily_usd - self.spent_usd(lane)
            launch = replace(launch, budget_usd=left_usd, needs_price=guards.daily_runs is None)
        if guards.max_usd is not None:
            launch, left_usd = replace(launch, needs_price=True), guards.max_usd - run_usd
            if launch.budget_usd is None or left_usd <= launch.budget_usd:
                launch = replace(launch, budget_usd=left_usd, budget_key="max_usd")
        return launch

    def spent_usd(self, lane: str) -> float:
        return round(sum(spend.usd for spend in self._lanes.get(lane, {}).values()), 9)

    def charge_run(self, lane: str, guards: Guards, record_id: int, instant_ms: int) -> None:
        if has_budget(guards):
            self._keep(record_id, Spend(lane, instant_ms))

    def charge_usd(self, lane: str, record_id: int, usd: float) -> None:
        if lane in self._lanes and (spend := self._lanes[lane].get(record_id)) is not None:
            spend.usd += usd
            self._keep(record_id, spend)

    def refund(self, lane: str, record_id: int) -> None:
        if self.forget(lane, record_id):
            self._turn.put_item(Item(SPEND, str(record_id), None))

    def forget(self, lane: str, record_id: int) -> bool:
        """In memory only. Returns whether the run had been charged."""
        return lane in self._lanes and self._lanes[lane].pop(record_id, None) is not None

    def forget_idle_lanes(self) -> None:
        """Now and then, or the lanes of entries that come and go would fill the memory."""
        if self._turn.monotonic_s >= self._tidied_s + _TIDY_S:
            self._tidied_s, since_ms = self._turn.monotonic_s, self._turn.now_ms - DAY_MS
            for lane, spends in list(self._lanes.items()):
                if all(spend.at_ms <= since_ms for spend in reversed(spends.values())):
                    del self._lanes[lane]

    def _keep(self, record_id: int, spend: Spend) -> None:
        self._lanes[spend.lane][record_id] = spend
        self._turn.put_item(
            Item(SPEND, str(record_id), msgpack.encode(spend), spend.at_ms + DAY_MS)
        )
