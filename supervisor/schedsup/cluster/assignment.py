"""The assignment of lanes to replicas. Each works this out alone, from the same rows."""

import hashlib
from collections.abc import Iterable, Sequence
from zlib import crc32

from schedsup.config import Config
from schedsup.state.members import EMPTY_CONFIG
from schedsup_actors.model.definitions import Schedule

SHARDS = 1024


def config_digest(config: Config, in_code: Iterable[Schedule]) -> str:
    """Of what a replica would run, whatever its paths and environment."""
    declared = sorted(f"{s.name} {s.when_text}".encode() for s in in_code)
    digest = hashlib.sha256(b"\n".join([*config.files.values(), *declared])).hexdigest()[:12]
    return digest if declared or config.schedules else EMPTY_CONFIG + digest


class Assignment:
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
