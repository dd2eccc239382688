"""Which replica should have which lane. Each works this out alone, from the same rows."""

import hashlib
from collections.abc import Iterable, Sequence
from zlib import crc32

from schedsup.config import Config
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.records import Member

SHARDS = 1024
_EMPTY = "empty-"  # starts the digest of a config with no entries


def config_digest(config: Config, in_code: Iterable[Schedule]) -> str:
    """Of what a replica would run, whatever its paths and environment."""
    declared = sorted(f"{s.name} {s.when.text}".encode() for s in in_code)
    digest = hashlib.sha256(b"\n".join([*config.files.values(), *declared])).hexdigest()[:12]
    return digest if declared or config.schedules else _EMPTY + digest


def working(members: Sequence[Member]) -> tuple[str, ...]:
    """The live replicas that have the newest config. With only these at work, none disagree."""
    able = [member for member in members if member.is_live and member.role == "active"]
    newest = max(map(_precedence, able), default=None)
    return tuple(member.engine for member in able if _precedence(member) == newest)


def has_entries(member: Member) -> bool:
    return not member.config.startswith(_EMPTY)


def _precedence(member: Member) -> tuple[bool, int]:
    """An empty config is more often a file that was not mounted than an edit, so it comes last."""
    return has_entries(member), member.config_rank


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
