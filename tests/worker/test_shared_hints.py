"""A real shared worker, which is told of runs ahead of their launches."""

import pickle
import socket
import subprocess
import sys

import pytest

from schedsup_actors.model.jobs import Job, Place, SharedPython
from schedsup_actors.model.wire import (
    MAX_LEAD_MS,
    Abort,
    Finished,
    Launch,
    Ping,
    Prepare,
    Ready,
    Setup,
    Started,
    frame,
    report_deframer,
)
from schedsup_actors.worker.link import now_ms

JOBS = """
import asyncio, time

open("imported", "w").close()

async def note(name):
    with open(name, "x") as file:
        file.write(str(time.time() * 1000))

async def cancel_others(_):
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
"""


class Scene:
    def __init__(self, folder, link):
        self.folder, self.link, self.place = folder, link, Place(str(folder))
        self.deframer, self.unread = report_deframer(), []

    def launch(self, run_id, name, function="note", in_ms=MAX_LEAD_MS):
        arguments = pickle.dumps(((name,), {}))
        runner = SharedPython(f"jobs:{function}", path=(str(self.folder),), arguments=arguments)
        job = Job(runner, self.place)
        return Launch(run_id, "t", "a", "a", "", job, not_before_ms=now_ms() + in_ms)

    def ask(self, orders, count):
        self.link.sendall(frame(orders))
        while len(self.unread) < count:
            data = self.link.recv(1 << 16)
            assert data
            self.unread += self.deframer.feed(data)
        reports, self.unread = self.unread, []
        return reports


@pytest.fixture
def scene(tmp_path):
    (tmp_path / "jobs.py").write_text(JOBS)
    (link, theirs), (alive, watched) = socket.socketpair(), socket.socketpair()
    numbers = [theirs.fileno(), watched.fileno()]
    argv = [sys.executable, "-m", "schedsup_actors.worker.shared", *map(str, numbers)]
    with theirs, watched:
        worker = subprocess.Popen(argv, pass_fds=numbers, stderr=subprocess.PIPE)
    with worker, link, alive:
        link.settimeout(20)
        scene = Scene(tmp_path, link)
        scene.ask([Setup(str(tmp_path), str(tmp_path), 1024, 10_000, scene.place)], 1)
        yield scene
        link.close()
        assert worker.communicate(timeout=20) == (None, b"")
        assert worker.returncode == 0


def ends(reports):
    return {report.id: report.state for report in reports if type(report) is Finished}


def test_only_what_is_launched_runs_and_not_before_its_instant(scene):
    names = ("kept", "old", "aborted", "never")
    kept, old, aborted, never = (scene.launch(*each) for each in enumerate(names))
    assert scene.ask([Prepare([kept, old, aborted, never]), Ping()], 1) == [Ready()]
    assert scene.ask([Ping()], 1) == [Ready()]
    assert not (scene.folder / "imported").exists()
    edited = scene.launch(old.id, "edited")
    reports = scene.ask([kept, edited, aborted, Abort(aborted.id)], 6)
    assert sorted(report.id for report in reports if type(report) is Started) == [0, 1, 2]
    assert ends(reports) == {0: "completed", 1: "completed", 2: "failed"}
    assert float((scene.folder / "edited").read_text()) >= edited.not_before_ms
    assert [name for name in names if (scene.folder / name).exists()] == ["kept"]


def test_a_run_starts_even_if_a_job_has_cancelled_its_waiting_task(scene):
    later = scene.launch(1, "later")
    scene.ask([Prepare([later]), scene.launch(2, "", "cancel_others", in_ms=0)], 2)
    assert ends(scene.ask([later], 2)) == {1: "completed"}
