"""Checks against the contract's published schema and samples, where those are at hand."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from schedsup.contract.limits import ContractLimits, capabilities
from schedsup.contract.validation import read_resource
from schedsup.library.file_store import FileScheduleStore
from schedsup_actors.model.errors import RequestError

FOLDER = Path(__file__).parents[3] / "shared" / "contract"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the contract's schema is not here")

VALUES = [None, True, 0, -1, 25, 1.0, 1.5, 86_400_001, "", "x", "skip", "x" * 257, [], {}]


def published(name):
    return json.loads((FOLDER / name).read_text())


@pytest.fixture
def schema():
    return Draft202012Validator(published("schedule.schema.json"))


def mutations(table):
    yield table | {"extra": 1}
    for key, value in table.items():
        yield {k: v for k, v in table.items() if k != key}
        for other in [*VALUES, *(mutations(value) if isinstance(value, dict) else ())]:
            yield table | {key: other}


def test_capabilities_are_the_published_ones(schema):
    assert capabilities(ContractLimits(), True) == published("capabilities-native.json")
    schema.validate(capabilities(ContractLimits(max_schedules=5), False))


def test_the_sample_loads_and_what_is_stored_is_valid(schema, tmp_path, body):
    sample, store = published("schedule.resource.json"), FileScheduleStore(tmp_path)
    schema.validate(store.create(body(scheduleId="a")))
    path = tmp_path / "schedules" / "v1" / "daily-review.json"
    path.touch(0o600)
    path.write_text(json.dumps({"formatVersion": 1, "resource": sample}))
    assert store.get("daily-review") == sample
    assert FileScheduleStore(tmp_path).update("daily-review", sample, 3)["revision"] == 4
    for resource in (*store.list(), json.loads(path.read_text())["resource"]):
        schema.validate(resource)


def test_validation_agrees_with_the_schema(schema):
    sample = published("schedule.resource.json")
    for mutant in mutations(sample):
        try:
            accepted = bool(read_resource(mutant, ContractLimits()))
        except RequestError:
            accepted = False
        known_zone = mutant.get("timezone") == sample["timezone"]  # the schema takes any text
        assert accepted == (schema.is_valid(mutant) and known_zone), mutant
