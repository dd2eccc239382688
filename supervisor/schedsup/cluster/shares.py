"""Which replica should have which lane. Each works this out alone, from the same rows."""

import hashlib
from collections.abc import Iterable, Sequence
from zlib import crc32

from schedsup.config import Config
from schedsup_actors.definitions import Schedule
from schedsup_actors.records import Member

SHARDS = 1024


def config_digest(config: Config, in_code: Iterable[Schedule]) -> str:
    """Of what a replica would run, whatever its paths and environment."""
    parts = [*config.files.values(), *sorted(f"{s.name} {s.when.text}".encode() for s in in_code)]
    return hashlib.sha256(b"\n".join(parts)).hexdigest()[:12]


def working(members: Sequence[Member]) -> tuple[str, ...]:
    """The live replicas that have the newest config. With only these at work, none disagree."""
    able = [member for member in members if member.is_live and member.role == "active"]
    newest = max((member.config_rank for member in able), default=None)
    return tuple(member.engine for member in able if member.config_rank == newest)


class Share:
    """By rendezvous hashing, so that a replica which comes or goes moves only its own lanes."""

    def __init__(self, engines: Sequence[str], me: str) -> None:
        self.engines = tuple(engines)
        self.is_working = me in engines
        self._shards = {
            shard
            for shard in range(SHARDS if self.is_working else 0)
            if max(engines, key=lambda e: hashlib.blake2s(f"{e} {shard}".encode()).digest()) == me
        }

    def __contains__(self, lane: str) -> bool:
        return crc32(lane.encode()) % SHARDS in self._shards
