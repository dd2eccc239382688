import json
import os

import pytest
from msgspec import to_builtins

from schedsup.contract.files import ResourceFiles
from schedsup.contract.limits import ContractLimits
from schedsup_actors.model.errors import StoreError

LIMITS = ContractLimits()


@pytest.fixture
def files(tmp_path, resource):
    files = ResourceFiles(tmp_path)
    for name in ("a", "good"):
        files.publish(name, resource(name, prompt="hunter2"))
    return files


def loaded(recovery):
    return [resource.schedule_id for resource in recovery.resources]


def mode(path):
    return path.stat().st_mode & 0o7777


def test_a_resource_is_one_private_envelope(files, resource):
    files.publish("a", resource())
    files.publish("good", None)
    [path] = files.folder.iterdir()
    assert path.name == "a.json"
    assert json.loads(path.read_text()) == {"formatVersion": 1, "resource": to_builtins(resource())}
    assert (mode(path), mode(files.folder), mode(files.folder.parent)) == (0o600, 0o700, 0o700)


def test_the_longest_ids_have_files_and_can_be_quarantined(tmp_path, resource):
    files, ids = ResourceFiles(tmp_path), ["x" * 250, "x" * 256, "x" * 255 + "y"]
    for name in ids:
        files.publish(name, resource(name))
    assert loaded(files.recover(LIMITS)) == ids
    for path in files.folder.iterdir():
        path.write_text("{")
    files.recover(LIMITS)
    assert len(list(files.folder.glob("*.json.corrupt-*"))) == 3


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:-20],
        lambda data: b"",
        lambda data: b"\xff" + data,
        lambda data: b"[" * 100_000,
        lambda data: data + b" " * 131_072,
        lambda data: data.replace(b'"formatVersion":1', b'"formatVersion":2'),
        lambda data: data.replace(b'"scheduleId":"a"', b'"scheduleId":"b"'),
        lambda data: data.replace(b'"enabled":true,', b""),
        lambda data: data.replace(b'"enabled"', b'"execution":null,"enabled"'),
        lambda data: data.replace(b'"enabled"', b'"hunter2":1,"enabled"'),
        lambda data: data.replace(b"1970-01", b"1970-13"),
    ],
)
def test_a_bad_file_is_quarantined_and_the_rest_load(files, spoil):
    path = files.folder / "a.json"
    path.write_bytes(data := spoil(path.read_bytes()))
    recovery = files.recover(LIMITS)
    [kept], [problem] = files.folder.glob("a.json*"), recovery.problems
    assert loaded(recovery) == ["good"]
    assert kept.name.startswith("a.json.corrupt-")
    assert kept.read_bytes() == data
    assert kept.name in problem
    assert "hunter2" not in problem


def test_a_file_saved_by_an_editor_loads_with_its_instants_in_full(files):
    path = files.folder / "a.json"
    stored = json.loads(path.read_text())
    stored["resource"]["nextTriggerAt"] = "2026-07-20T08:30:00Z"
    path.write_text(json.dumps(stored, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert files.recover(LIMITS).resources[0].next_trigger_at == "2026-07-20T08:30:00.000Z"


@pytest.mark.parametrize("kind", ["symlink", "others", "regular", "another user"])
def test_an_insecure_file_is_rejected_and_never_overwritten(files, tmp_path, resource, kind):
    path = files.folder / "a.json"
    if kind == "symlink":
        path.symlink_to(path.rename(tmp_path / "elsewhere"))
    elif kind == "others":
        path.chmod(0o604)
    elif kind == "regular":
        path.unlink()
        os.mkfifo(path, 0o600)
    elif os.geteuid() == 0:
        os.chown(path, 12345, -1)
    else:
        pytest.skip("only root can give a file away")
    inode = path.lstat().st_ino
    recovery = files.recover(LIMITS)
    assert loaded(recovery) == ["good"]
    assert kind in recovery.problems[0].partition("not loaded")[2]
    assert path.lstat().st_ino == inode
    files.publish("a", resource())
    assert [kept.lstat().st_ino for kept in files.folder.glob("a.json.rejected-*")] == [inode]


def test_access_for_its_own_group_is_tightened(files):
    (files.folder / "a.json").chmod(0o660)
    files.folder.chmod(0o2770)
    assert loaded(files.recover(LIMITS)) == ["a", "good"]
    assert (mode(files.folder / "a.json"), mode(files.folder)) == (0o600, 0o700)


def test_access_for_another_group_is_rejected(files, monkeypatch):
    (files.folder / "a.json").chmod(0o640)
    monkeypatch.setattr(os, "getegid", lambda: -1)
    monkeypatch.setattr(os, "getgroups", list)
    assert loaded(files.recover(LIMITS)) == ["good"]


def test_a_linked_folder_is_refused(files, tmp_path):
    files.folder.symlink_to(files.folder.rename(tmp_path / "elsewhere"))
    with pytest.raises(StoreError, match="symlink"):
        files.recover(LIMITS)


def test_only_a_repair_changes_the_disk(files, tmp_path):
    (files.folder / "a.json").write_text("{")
    (files.folder / "good.json").chmod(0o660)
    (files.folder / ".tmp-left").touch()
    before = {path: mode(path) for path in tmp_path.rglob("*")}
    recovery = files.recover(LIMITS, repair=False)
    assert (loaded(recovery), len(recovery.problems)) == (["good"], 1)
    assert {path: mode(path) for path in tmp_path.rglob("*")} == before
    files.recover(LIMITS)
    assert not (files.folder / ".tmp-left").exists()


@pytest.mark.parametrize("limit", [{"max_schedules": 1}, {"max_recovery_bytes": 500}])
def test_past_capacity_nothing_is_loaded(files, limit):
    with pytest.raises(StoreError, match=next(iter(limit))):
        files.recover(ContractLimits(**limit))
    assert loaded(files.recover(LIMITS)) == ["a", "good"]


def test_a_file_past_a_lowered_limit_is_back_once_that_is_raised(files):
    recovery = files.recover(ContractLimits(max_prompt_bytes=3))
    assert (loaded(recovery), len(recovery.problems)) == ([], 2)
    assert loaded(files.recover(LIMITS)) == ["a", "good"]


def test_a_failed_write_leaves_the_old_file(files, resource, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    before = {path: path.read_bytes() for path in files.folder.iterdir()}
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(StoreError, match="No space"):
        files.publish("a", resource(prompt="New."))
    assert {path: path.read_bytes() for path in files.folder.iterdir()} == before
