"""Which of a database's replicas are at work, by the rows that they keep there."""

from collections.abc import Sequence

from schedsup_actors.model.records import Member

EMPTY_CONFIG = "empty-"  # starts the digest of a config with no entries


def working(members: Sequence[Member]) -> tuple[str, ...]:
    """The live replicas that have the newest config. With only these at work, none disagree."""
    able = [member for member in members if member.is_live and member.role == "active"]
    newest = max(map(_precedence, able), default=None)
    return tuple(member.engine for member in able if _precedence(member) == newest)


def has_entries(member: Member) -> bool:
    return not member.config.startswith(EMPTY_CONFIG)


def _precedence(member: Member) -> tuple[bool, int]:
    """An empty config is more often a file that was not mounted than an edit, so it comes last."""
    return has_entries(member), member.config_rank
