"""The contract's limits, and the capabilities that publish them."""

from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import fields


class ContractLimits(Struct, frozen=True, kw_only=True, rename="camel"):
    """Bounds on contract resources. Config entries do not count."""

    max_schedules: int = 1024
    max_schedules_per_session: int = 32
    max_prompt_bytes: int = 65_536
    max_record_bytes: int = 131_072
    max_recovery_bytes: int = 134_217_728
    max_catch_up_runs: int = 24
    max_jitter_ms: int = 86_400_000
    max_admission_delay_ms: int = 86_400_000

    def __post_init__(self) -> None:
        for field in self.__struct_fields__:
            if not 1 <= getattr(self, field) <= highest(field):
                raise ValueError(f"{field} must be from 1 to {highest(field):,}")


# A resource past any other default would not be valid for other readers of the contract.
_RAISABLE = ("max_schedules", "max_schedules_per_session", "max_recovery_bytes")
_DEFAULTS = {field.name: field.default for field in fields(ContractLimits)}

MAX_INTEGER = 2**53 - 1  # the largest that every JSON reader keeps exact


def highest(field: str) -> int:
    """The most that a limit may be set to."""
    return MAX_INTEGER if field in _RAISABLE else int(_DEFAULTS[field])


DEFAULT_LIMITS = ContractLimits()


def capabilities(limits: ContractLimits, timer_runtime: bool) -> dict[str, Any]:
    return {
        "contractVersion": "1.0",
        "persistence": True,
        "timerRuntime": timer_runtime,
        "cronSyntax": "posix-five-field",
        "timezoneDatabase": "runtime-iana",
        "optimisticConcurrency": "expected-revision",
        "overlapPolicies": ["skip", "queue-one", "reject"],
        "missedWakePolicies": ["skip", "run-once", "bounded-catch-up"],
        "promptHandling": "owner-private-sensitive-content",
        "terminalTicketSummary": "content-free",
        "clock": "wall-clock-utc-instants",
        "limits": to_builtins(limits),
    }
