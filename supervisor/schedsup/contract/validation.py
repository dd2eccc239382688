"""Validation of request bodies, defaults and stored resources, by the contract's keys."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, get_args

import msgspec

from schedsup.contract import fields
from schedsup.contract.fields import Reader, choice, instant, integer, invalid, table
from schedsup.contract.limits import MAX_INTEGER, ContractLimits
from schedsup.contract.resource import PRIVATE, Resource
from schedsup_actors.model.definitions import Overlap
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.jobs import EndState

ADMISSION_DELAY_MS = 300_000  # by default; the jitter is added

_SHADOWED_IDS = ("status", "capabilities")
_REQUIRED = ("scheduleId", "sessionRef", "cron", "prompt")
_DEFAULTS = {
    "contractVersion": "1.0",
    "enabled": True,
    "timezone": "UTC",
    "overlapPolicy": "skip",
    "missedWakePolicy": {"mode": "skip"},
    "jitterMs": 0,
}

_MODEL = table(
    {"provider": fields.short_text(128), "id": fields.short_text(256)}, ("provider", "id")
)
_THINKING = choice("off", "minimal", "low", "medium", "high", "xhigh", "max")
_EXECUTION = table({"model": _MODEL, "thinkingLevel": _THINKING})
_TERMINAL_TICKET = table(
    {
        "ticketId": fields.identifier,
        "state": choice(*get_args(EndState)),
        "updatedAt": instant,
        "errorCode": fields.identifier,
    },
    ("ticketId", "state", "updatedAt"),
)
_LAST_TRIGGER = table(
    {
        "scheduledFor": instant,
        "observedAt": instant,
        "disposition": choice("admitted", "skipped", "rejected"),
        "terminalTicket": _TERMINAL_TICKET,
    },
    ("scheduledFor", "observedAt", "disposition"),
)
_SERVER_OWNED: dict[str, Reader] = {
    "revision": integer(0, MAX_INTEGER),
    "nextTriggerAt": instant,
    "lastTrigger": _LAST_TRIGGER,
    "createdAt": instant,
    "updatedAt": instant,
}


class Definition(dict[str, Any]):
    """A valid body with every default filled in, and with no server-owned field."""

    def __repr__(self) -> str:
        return f"Definition({self.get('scheduleId')!r})"


def check_id(text: object) -> str:
    """The ID, if a resource may have it."""
    if not isinstance(text, str) or not fields.is_identifier(text):
        fault = f"a schedule ID must be {fields.ID_RULE}"
    elif text in _SHADOWED_IDS:
        fault = f'"{text}" is the name of a route: choose another ID'
    elif text.startswith("self:"):
        fault = 'IDs that start with "self:" are reserved: choose another'
    else:
        return text
    raise RequestError(fault, code="invalid_schedule_id")


def read_definition(
    body: object, limits: ContractLimits, defaults: Mapping[str, Any] | None = None
) -> Definition:
    """`defaults` stand in for the keys that the body omits."""
    if defaults and isinstance(body, Mapping):
        body = {**defaults, **body}
    definition = Definition(_DEFAULTS | _body_reader(limits)(body, ""))
    delay_ms = min(ADMISSION_DELAY_MS + definition["jitterMs"], limits.max_admission_delay_ms)
    definition.setdefault("maxAdmissionDelayMs", delay_ms)
    return definition


def read_defaults(defaults: object, limits: ContractLimits) -> dict[str, Any]:
    return table(_policies(limits))(defaults, "defaults")


def read_resource(stored: object, limits: ContractLimits) -> Resource:
    """A whole resource, in which nothing may be omitted."""
    return msgspec.convert(_resource_reader(limits)(stored, "resource"), Resource)


@lru_cache(maxsize=8)
def _body_reader(limits: ContractLimits) -> Reader:
    return table(_definition(limits), _REQUIRED, ignored=(*_SERVER_OWNED, "expectedRevision"))


@lru_cache(maxsize=8)
def _resource_reader(limits: ContractLimits) -> Reader:
    required = [field.encode_name for field in msgspec.structs.fields(Resource) if field.required]
    return table(_definition(limits) | _SERVER_OWNED, required)


def _definition(limits: ContractLimits) -> dict[str, Reader]:
    return {
        "contractVersion": choice("1.0"),
        "scheduleId": lambda value, _: check_id(value),
        "sessionRef": fields.identifier,
        "cron": fields.cron,
        "prompt": _prompt(limits.max_prompt_bytes),
        "execution": _execution,
        **_policies(limits),
    }


def _policies(limits: ContractLimits) -> dict[str, Reader]:
    return {
        "enabled": fields.flag,
        "timezone": fields.zone,
        "overlapPolicy": choice(*get_args(Overlap)),
        "missedWakePolicy": _missed_wake(limits.max_catch_up_runs),
        "jitterMs": integer(0, limits.max_jitter_ms),
        "maxAdmissionDelayMs": integer(0, limits.max_admission_delay_ms),
    }


def _prompt(most_bytes: int) -> Reader:
    def read(value: object, place: str) -> str:
        prompt = fields.text(value, place)
        if len(prompt.encode()) > most_bytes:
            raise invalid(place, f"is larger than {most_bytes:,} bytes", "schedule_too_large")
        if prompt.strip() == PRIVATE:
            raise invalid(place, "is the placeholder that lists show: send the real prompt")
        return prompt

    return read


def _execution(value: object, place: str) -> dict[str, Any]:
    if not (execution := _EXECUTION(value, place)):
        raise invalid(place, "is empty: give it a model or a thinkingLevel, or remove it")
    return execution


def _missed_wake(most_runs: int) -> Reader:
    modes = choice("skip", "run-once", "bounded-catch-up")
    read_policy = table({"mode": modes, "maxRuns": integer(1, most_runs)}, ("mode",))

    def read(value: object, place: str) -> dict[str, Any]:
        policy = read_policy(value, place)
        if ("maxRuns" in policy) != (policy["mode"] == "bounded-catch-up"):
            raise invalid(place, 'needs maxRuns with "bounded-catch-up", and with no other mode')
        return policy

    return read
