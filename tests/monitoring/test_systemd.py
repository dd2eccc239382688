import secrets
import socket
import sys
from contextlib import suppress

import pytest
import trio

from live import PATIENCE_S, once
from rig import open_rig
from schedsup.monitoring.health import DEADLINE_S, Monitor
from schedsup.monitoring.systemd import notifying_systemd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")


@pytest.fixture(params=["path", "abstract"])
def manager(request, live, monkeypatch):
    """A socket like systemd's, and the environment that points to it."""
    monkeypatch.chdir(live.folder)
    name = "notify" if request.param == "path" else f"@{secrets.token_hex(8)}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(name.replace("@", "\0"))
        receiver.settimeout(PATIENCE_S)
        yield receiver, {"NOTIFY_SOCKET": name, "WATCHDOG_USEC": "3000000"}


def waiting(receiver):
    receiver.setblocking(False)
    lines = []
    with suppress(BlockingIOError):
        while True:
            lines += receiver.recv(4096).decode().splitlines()
    return lines


def test_systemd_is_told_and_jobs_cannot_tell_it(live, manager):
    receiver, environment = manager
    live.configure(once("job", command="env > seen"))
    supervisor = live.start(env=environment | {"WATCHDOG_PID": "1"})
    live.ended("job")
    supervisor.stop()
    assert waiting(receiver) == [
        *("STATUS=starting", "READY=1", "STATUS=running", "STOPPING=1", "STATUS=stopping")
    ]
    assert "SCHEDSUP_SCHEDULE=job" in live.lines("seen")
    assert not [line for line in live.lines("seen") if line.startswith(("NOTIFY_", "WATCHDOG_"))]


async def test_the_watchdog_is_patted_only_while_healthy(autojump_clock, manager, monkeypatch):
    receiver, environment = manager
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    async with open_rig() as rig:
        await rig.start()
        monitor = Monitor(rig.tree)
        monitor.note_armed()
        async with notifying_systemd(monitor):
            await trio.sleep(2.5)
            assert waiting(receiver).count("WATCHDOG=1") == 3
            rig.disk.commit_s = 60
            await trio.sleep(2 * DEADLINE_S)
            assert set(waiting(receiver)) == {"STATUS=the journal has not taken a write within 5 s"}
