import json
import subprocess
import sys

import pytest

from schedsup.library import file_store as store_module
from schedsup.library.file_store import FileScheduleStore
from schedsup.state.ownership import ownership
from schedsup.state.project import Project

COUNT_UP = """
import sys
from schedsup.contract.store import FileScheduleStore
from schedsup.errors import RequestError

store, won = FileScheduleStore(sys.argv[1]), 0
while won < 10:
    old = store.get("a")
    try:
        store.update("a", old | {"jitterMs": old["jitterMs"] + 1}, old["revision"])
        won += 1
    except RequestError as error:
        assert error.code == "revision_conflict"
"""


@pytest.fixture
def store(tmp_path):
    return FileScheduleStore(tmp_path / "state")


def test_a_resource_is_created_updated_and_deleted(store, body, refused):
    created = store.create(body(scheduleId="a"))
    assert store.get("a") == created == json.loads(json.dumps(created))
    updated = store.update("a", created | {"enabled": False}, 0)
    assert store.list() == store.list("s1") == [updated | {"prompt": "[private]"}]
    assert store.list("s2") == []
    assert store.recover() == {"schedules": store.list(), "problems": []}
    assert refused(store.delete, "a", 0).code == "revision_conflict"
    store.delete("a", 1)
    assert refused(store.get, "a").code == "schedule_not_found"


def test_reading_makes_no_state(store, tmp_path):
    assert store.list() == []
    assert store.capabilities()["timerRuntime"] is False
    assert list(tmp_path.iterdir()) == []


def test_processes_that_race_lose_no_edit(store, body, tmp_path):
    store.create(body(scheduleId="a"))
    argv = [sys.executable, "-c", COUNT_UP, tmp_path / "state"]
    racers = [subprocess.Popen(argv) for _ in range(3)]
    try:
        assert [racer.wait(60) for racer in racers] == [0, 0, 0]
    finally:
        for racer in racers:
            racer.kill()
    assert (store.get("a")["revision"], store.get("a")["jitterMs"]) == (30, 30)
    store.delete("a", 30)


def test_under_a_supervisor_it_reads_but_does_not_edit(store, body, refused, tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "OWNER_WAIT_S", 0)
    created = store.create(body(scheduleId="a"))
    with ownership(Project.at(None, tmp_path / "state")) as owner:
        assert owner.try_as_owner()
        assert "HTTP API" in str(refused(store.delete, "a", 0))
        assert store.get("a") == created
