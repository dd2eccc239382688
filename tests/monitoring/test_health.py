import fcntl
import json
import signal
import socket
import sqlite3
from contextlib import closing

import pytest
import trio

from live import SCHEDSUP, once, until
from rig import entry, open_rig
from schedsup.monitoring.health import DEADLINE_S, PROBE_GAP_S, Monitor
from schedsup.state.project import Project
from schedsup.web.address import is_served
from schedsup_actors.admission import Admission
from schedsup_actors.clock import Clock


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return f"127.0.0.1:{spare.getsockname()[1]}"


def is_open(address):
    host, port = address.split(":")
    with socket.socket() as client:
        return client.connect_ex((host, int(port))) == 0


async def monitored(rig):
    await rig.start(entry("job", "@yearly"))
    monitor = Monitor(rig.tree)
    monitor.note_armed()
    monitor.enter("running")
    return monitor


async def test_any_number_of_askers_cost_one_write_a_second(autojump_clock):
    async with open_rig() as rig:
        monitor, bodies = await monitored(rig), set()
        for _ in range(100):
            assert (await monitor.health()).ready
            bodies |= {item.body for item in rig.store.items("probe", 0)}
            await trio.sleep(PROBE_GAP_S / 32)
        assert len(bodies) == 4


async def test_a_hung_disk_is_unhealthy_by_the_deadline_and_until_it_is_back(autojump_clock):
    async with open_rig() as rig:
        monitor, began_s = await monitored(rig), trio.current_time()
        rig.disk.commit_s = 60
        health = await monitor.health()
        assert (health.healthy, health.ready) == (False, False)
        assert "journal" in health.problem
        assert trio.current_time() - began_s == pytest.approx(DEADLINE_S)
        rig.disk.commit_s = 0
        await trio.sleep(60)
        assert (await monitor.health()).healthy


@pytest.mark.parametrize(
    ("actor", "method", "stuck", "word"),
    [
        (Admission, "_check_watches", lambda _: trio.sleep_forever(), "journal"),
        (Clock, "_deadline_s", lambda _: float("inf"), "clock"),
    ],
)
async def test_a_stuck_actor_is_unhealthy(autojump_clock, monkeypatch, actor, method, stuck, word):
    async with open_rig() as rig:
        monitor = await monitored(rig)
        monkeypatch.setattr(actor, method, stuck)
        await monitor.health()
        await trio.sleep(2 * DEADLINE_S)
        assert word in (await monitor.health()).problem


def test_the_checks_need_no_bearer_and_take_get_and_head(live, listening):
    _, port = listening()
    assert port.ask("/healthz").json() == {"state": "running", "healthy": True, "ready": True}
    for path in ("/healthz", "/readyz", "/metrics"):
        head, post = port.ask(path, "HEAD"), port.ask(path, "POST")
        assert (port.ask(path).status_code, head.status_code, head.content) == (200, 200, b"")
        assert (post.status_code, post.headers["allow"]) == (405, "GET, HEAD")
    assert port.ask("/healthz/../v1/status").status_code == 401


def test_the_command_succeeds_only_while_a_supervisor_is_healthy(live, listening):
    supervisor, port = listening()
    assert live.json("health")["state"] == "running"
    assert live.cli("health", "--url", port.url).stdout == "healthy: running\n"
    supervisor.kill()
    assert "no supervisor" in live.cli("health", code=1).stdout
    assert not json.loads(live.cli("health", "--json", "--url", port.url, code=1).stdout)["healthy"]


@pytest.mark.parametrize("command", [["health"], ["status", "--token-file", "bearer"]])
def test_a_malformed_url_is_bad_usage(live, command):
    bearer = live.write("bearer", "b" * 40)
    command = [bearer if word == "bearer" else word for word in command]
    assert "http://HOST:PORT" in live.cli(*command, "--url", "NOT-A-URL", code=2).stderr


def test_a_supervisor_that_drains_is_healthy_and_not_ready(live, listening):
    supervisor, port = listening(once("slow", command="sleep 600"))
    supervisor.expect("run.started")
    supervisor.send(signal.SIGTERM)
    supervisor.expect("stopping")
    assert port.checks() == ("stopping", 200, 503)


def test_the_port_answers_before_the_state_is_served(live, port_at):
    live.configure()
    live.state_dir.mkdir(mode=0o700)
    port = port_at(address := free_address())
    with (live.state_dir / "owner.lock").open("w") as lock:  # as a tick would hold it
        fcntl.flock(lock, fcntl.LOCK_EX)
        supervisor = live.spawn(*SCHEDSUP, "run", "--listen", address)
        until(lambda: is_open(address))
        assert port.checks() == ("starting", 200, 503)
        assert port.ask("/v1/status").json()["error"]["retryable"]
    supervisor.expect("ready")
    assert port.checks() == ("running", 200, 200)


def test_the_port_answers_while_recovery_waits(live, port_at):
    live.run().stop()
    port = port_at(address := free_address())
    with closing(sqlite3.connect(live.state_dir / "journal.db")) as journal:
        journal.execute("BEGIN IMMEDIATE")
        live.spawn(*SCHEDSUP, "run", "--listen", address)
        until(lambda: is_open(address))
        assert port.checks() == ("starting", 200, 503)
        assert not is_served(Project(live.config, live.state_dir))


def test_a_standby_is_healthy_and_ready_on_a_port_of_its_own(live, listening, port_at):
    owner, _ = listening()
    standby = live.spawn(*SCHEDSUP, "run", "--standby", "--listen", "127.0.0.1:0")
    port = port_at(standby.expect("standby")["listen"])
    assert (port.checks(), port.figures()["owner"]) == (("standby", 200, 200), 0)
    owner.stop()
    standby.expect("ready")
    assert (port.checks(), port.figures()["owner"]) == (("running", 200, 200), 1)


def test_a_standby_takes_the_owners_port_with_its_state(live, listening):
    owner, port = listening()
    flags = ("--listen", port.url.removeprefix("http://"))
    assert "already running" in live.cli("run", *flags, code=1).stderr
    standby = live.spawn(*SCHEDSUP, "run", "--standby", *flags, env={"SCHEDSUP_TOKEN": "t"})
    assert "listen" not in standby.expect("standby")
    owner.kill()
    standby.expect("ready")
    assert port.ask("/v1/status", token="t").json()["data"]["pid"] == standby.pid
