"""Sockets, tokens, and the bounds on a connection."""

import os
import re
import socket
import stat
import sys
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from live import PATIENCE_S, SCHEDSUP
from schedsup.runtime.listener import Api
from schedsup.state.project import Project
from schedsup.web import bodies, server
from schedsup.web.address import connect, is_served, read_owner
from schedsup.web.client import over_socket
from schedsup_actors.log import Log
from schedsup_actors.model.errors import SchedsupError, StoreError, Unavailable
from schedsup_actors.supervision import ChildSpec, children


def test_the_local_token_opens_only_the_socket(served):
    api = served.start()
    owner = read_owner(api.project)
    assert (owner.pid, owner.config) == (api.process.pid, str(api.live.config))
    refusal = api.refusal("GET", "/v1/status", authorization=f"Bearer {owner.token}")
    assert refusal == (401, "unauthorized")
    for name in ("api.sock", "owner.json", "token"):
        assert stat.S_IMODE((api.live.state_dir / name).stat().st_mode) == 0o600


def test_a_killed_owner_is_replaced_and_its_bearer_is_kept(served):
    first = served.start().token
    served.process.kill()
    assert not is_served(served.project)
    assert served.start().token == first
    assert is_served(served.project)
    served.process.stop()
    assert (is_served(served.project), read_owner(served.project)) == (False, None)


def test_the_environment_wins_over_the_token_file(served):
    (served.live.folder / "secret").write_bytes(b"\xef\xbb\xbf from-file\r\n\r\n")
    table = {"server": {"token_file": "secret"}}
    served.start(token="from-file", **table).data("GET", "/v1/status")
    served.process.stop()
    api = served.start(token="from-env", env={"SCHEDSUP_TOKEN": " from-env\n"}, **table)
    api.data("GET", "/v1/status")
    assert api.refusal("GET", "/v1/status", authorization="Bearer from-file")[0] == 401
    assert not (api.live.state_dir / "token").exists()


def test_an_empty_token_and_a_busy_port_are_clear_errors(live):
    live.configure()
    empty = live.cli("run", env={"SCHEDSUP_TOKEN": " "}, code=1)
    assert "SCHEDSUP_TOKEN is empty" in empty.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        busy = live.cli("run", "--listen", address, code=1)
    assert f"cannot listen on {address}: Address already in use" in busy.stderr
    assert "Traceback" not in empty.stderr + busy.stderr


def test_the_http_stack_is_loaded_by_the_first_connection(live):
    live.configure()
    supervisor = live.spawn(sys.executable, "-X", "importtime", *SCHEDSUP[1:], "run")
    supervisor.expect("ready")
    assert not [name for name in ("h11", "starlette", "aiohttp") if name in supervisor.stderr]
    assert live.json("status")["pid"] == supervisor.pid
    assert "starlette" in supervisor.stderr


def test_an_oversized_request_is_refused_before_it_is_all_sent(api):
    head = f"POST /v1/schedule/x HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {api.token}\r\n"
    for rest, status in [
        ("Content-Length: 9000000000\r\n\r\n", b" 413 "),
        ("Transfer-Encoding: chunked\r\n\r\n" + f"400\r\n{'x' * 1024}\r\n" * 2000, b" 413 "),
        ("Padding: " + "x" * 100_000, b" 431 "),
    ]:
        with api.connect() as client:
            client.sendall((head + rest).encode())
            assert status in client.makefile("rb").read()


# The rest run the actor in this process, to shorten its limits and to choose what a call does.


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("SCHEDSUP_TOKEN", "t")
    (folder := tmp_path / ("long" * 40)).mkdir()  # too long for a socket address
    return Project(None, folder)


@asynccontextmanager
async def serving(project, capabilities=None, **methods):
    """Yields the lines of the log."""

    async def plain():
        return {"fine": True}

    lines, service = [], SimpleNamespace(capabilities=capabilities or plain, **methods)
    log = Log(lambda *line: lines.append(line), lambda: 0.0)
    api = Api(project, SimpleNamespace(token_file=None), service, log, None)
    with trio.fail_after(PATIENCE_S):
        async with children([ChildSpec("log", log.run), ChildSpec("api", api.run)]):
            yield lines


async def ask(project):
    async with over_socket(project, "t") as service:
        return await service.capabilities()


async def opened(project, data=b""):
    stream = trio.SocketStream(trio.socket.from_stdlib_socket(connect(project)))
    await stream.send_all(data)
    return stream


async def rest_of(stream):
    async with stream:
        return b"".join([data async for data in stream])


GET = b"GET /v1/capabilities HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer t\r\n"
CLOSE = b"Connection: close\r\n\r\n"


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"", b""),
        (GET, b""),
        (GET + b"\r\n", b'"fine"'),
        (GET + b"Content-Length: 9\r\n\r\n{", b'"request_timeout"'),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b""),
    ],
    ids=["silent", "half a head", "kept alive", "half a body", "idle HTTP/2"],
)
async def test_a_slow_client_is_hung_up_on(project, monkeypatch, sent, answer):
    monkeypatch.setattr(server, "IDLE_S", 0.5)
    monkeypatch.setattr(bodies, "BODY_S", 0.1)
    async with serving(project) as lines:
        assert answer in await rest_of(await opened(project, sent))
    assert lines == []


@pytest.mark.parametrize(
    ("sent", "statuses"),
    [
        (GET + b"\r\n" + GET + CLOSE, [200, 200]),
        (b"HEAD" + GET[3:] + b"\r\n" + GET + CLOSE, [405, 200]),
        (b"PUT" + GET[3:] + b"Content-Length: 2\r\n\r\n{}" + GET + CLOSE, [405, 200]),
        (b"PUT" + GET[3:] + b"Content-Length: 9\r\n\r\n{}", [405]),
        (GET + b"Upgrade: h2c\r\nConnection: upgrade\r\n\r\n" + GET + CLOSE, [200, 200]),
        (GET + b"Expect: 100-continue\r\nContent-Length: 2\r\n" + CLOSE + b"{}", [100, 200]),
        (GET + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n" + GET + CLOSE, [400]),
        (b"nonsense\r\n\r\n", [400]),
    ],
    ids=["two", "head", "unread", "half unread", "upgrade", "expect", "bad chunk", "not HTTP"],
)
async def test_a_connection_goes_on_only_while_its_requests_are_whole(project, sent, statuses):
    async with serving(project) as lines:
        answers = await rest_of(await opened(project, sent))
    assert list(map(int, re.findall(rb"HTTP/1.1 (\d+)", answers))) == statuses
    assert lines == []


async def test_a_client_that_does_not_read_gives_up_its_place(project, monkeypatch):
    async def large():
        return {"text": "x" * 4_000_000}

    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(server, "SEND_S", 0.2)
    async with serving(project, large), await opened(project, GET + b"\r\n"):
        refused = await opened(project, b"GET / HTTP/1.0\r\n\r\n")
        assert b'"unauthorized"' in await rest_of(refused)


@pytest.mark.parametrize("path", ["/healthz", "/metrics", "/v1/self"])
async def test_a_body_is_not_taken_in_while_its_route_waits_for_something_else(
    project, nursery, path
):
    asked, released, sent = trio.Event(), trio.Event(), []

    async def stall(*_, **__):
        asked.set()
        await released.wait()
        raise Unavailable("the disk is back")

    async def flood(stream):
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            for megabyte in range(64):
                await stream.send_all(b" " * 1_000_000)
                sent.append(megabyte)

    head = f"GET {path} HTTP/1.1\r\nHost: x\r\nContent-Length: 9000000000\r\n\r\n"
    async with serving(project, health=stall, metrics=stall, self_schedules=stall):
        stream = await opened(project, head.encode())
        await asked.wait()
        nursery.start_soon(flood, stream)
        await trio.testing.wait_all_tasks_blocked()
        assert len(sent) < 16  # what the kernel holds
        released.set()
        assert b"the disk is back" in await rest_of(stream)


async def test_connections_past_the_limit_wait_their_turn(project, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(server, "IDLE_S", 10 * PATIENCE_S)  # so only hanging up frees a place
    async with serving(project):
        await ask(project)
        async with await opened(project):
            with trio.move_on_after(0.3) as waiting:
                await ask(project)
        assert waiting.cancelled_caught
        assert await ask(project) == {"fine": True}


async def test_an_answer_in_flight_outlives_a_stop(project):
    asked = trio.Event()

    async def until_the_socket_is_gone():
        asked.set()
        while is_served(project):
            await trio.sleep(0.01)
        return {"late": True}

    async with serving(project, until_the_socket_is_gone):
        idle, busy = await opened(project), await opened(project, GET + b"\r\n")
        await asked.wait()
    assert b'"late"' in await rest_of(busy)
    assert await rest_of(idle) == b""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
async def test_a_request_that_was_never_read_is_unreachable(project, nursery, monkeypatch):
    monkeypatch.chdir(project.state_dir)
    listener = socket.create_server("api.sock", family=socket.AF_UNIX)

    async def leave():
        await trio.testing.wait_all_tasks_blocked()
        listener.close()

    nursery.start_soon(leave)
    with pytest.raises(Unavailable) as caught:
        await ask(project)
    assert caught.value.code == "unreachable"


@pytest.mark.parametrize("error", [Unavailable("restarting"), StoreError("disk full")])
async def test_a_failure_of_the_service_keeps_its_kind(project, error):
    async def fail():
        raise error

    async with serving(project, fail):
        raw = await rest_of(await opened(project, GET + b"Connection: close\r\n\r\n"))
        with pytest.raises(type(error)) as caught:
            await ask(project)
    assert (raw.split()[1], caught.value.code) == (b"503", error.code)


async def test_a_bug_is_logged_without_its_message(project, capfd):
    secret = os.urandom(8).hex()

    async def crash():
        raise ValueError(secret)

    async with serving(project, crash) as lines:
        with pytest.raises(SchedsupError) as caught:
            await ask(project)
    [(_, event, fields)] = lines
    assert (caught.value.code, event) == ("internal_error", "api.failed")
    assert fields["error"].endswith("ValueError")
    assert secret not in f"{lines} {caught.value} {capfd.readouterr()}"


async def test_a_crashed_server_restarts_on_the_same_socket(project, monkeypatch):
    async def crash_once(listener):
        monkeypatch.setattr(server, "_next_stream", real)
        raise ValueError

    real = server._next_stream
    monkeypatch.setattr(server, "_next_stream", crash_once)
    async with serving(project) as lines:
        assert await ask(project) == {"fine": True}
    assert [(event, fields["actor"]) for _, event, fields in lines] == [("actor.restarted", "api")]
