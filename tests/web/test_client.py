"""HttpService, by both ways in."""

import socket

import pytest
import trio

from schedsup.contract.resource import Edit
from schedsup.state.project import Project
from schedsup.web.address import read_owner
from schedsup.web.client import over_socket, over_url
from schedsup_actors.model.errors import RequestError, SchedsupError, Unavailable


@pytest.fixture(params=["socket", "url"])
def way(request):
    return request.param


@pytest.fixture
def client(api, way):
    if way == "url":
        return over_url(api.url, api.token)
    return over_socket(api.project, read_owner(api.project).token)


async def code_of(call, kind=RequestError):
    with pytest.raises(kind) as caught:
        await call
    return caught.value.code


async def test_resources_are_edited(api, client, way):
    name = f"by:{way}.1"
    async with client as service:
        create = Edit("create", name, api.body(), key="first")
        assert await service.edit(create) == await service.resource(name)
        updated = await service.edit(Edit("update", name, api.body(jitterMs=3), 0))
        assert (updated.revision, updated.jitter_ms) == (1, 3)
        assert (await service.edit(create)).revision == 0
        assert not (await service.edit(Edit("disable", name, revision=1))).enabled
        assert (await service.edit(Edit("enable", name, revision=2))).enabled
        assert [r.schedule_id for r in await service.resources("many", 5, "by")] == [name]
        assert (await service.resource_status()).schedule_count == 1
        assert (await service.capabilities())["schedules"]["timerRuntime"]
        assert await code_of(service.edit(Edit("delete", name, revision=0))) == "revision_conflict"
        assert await service.edit(Edit("delete", name, revision=3)) is None


async def test_runs_are_started_read_and_cancelled(api, client):
    async with client as service:
        assert (await service.status()).pid == api.process.pid
        assert "review" in [session.name for session in await service.sessions()]
        assert not (await service.control("hello", "disable")).enabled
        assert await service.control("hello", "enable") == await service.schedule("hello")
        hello, slow = await service.trigger("hello"), await service.trigger("slow")
        assert (await service.cancel("slow")).id == slow.id
        for record in (slow, hello):
            while (ended := await service.run(record.id)).state in (None, "running"):
                await trio.sleep(0.02)
        assert (await service.output(ended.ticket)).data == b"hello\n"


async def test_a_long_list_is_fetched_in_pages(client, monkeypatch):
    async with client as service:
        for _ in range(5):
            await service.trigger("hello")
        names = [view.name for view in await service.timetable()]
        ids = [record.id for record in await service.history("hello")]
        monkeypatch.setattr("schedsup.web.client.MAX_PAGE", 2)
        assert [view.name for view in await service.timetable(5000)] == names
        assert [record.id for record in await service.history("hello", 3, ids[0])] == ids[1:4]


async def test_errors_have_the_codes_of_the_local_service(api, client):
    async with client as service:
        for name in ("nobody", "", "..", "a/b?c", "é\udcff"):
            assert await code_of(service.schedule(name)) == "schedule_not_found"
            assert await code_of(service.output(name)) == "run_not_found"
        assert await code_of(service.resource("status")) == "invalid_schedule_id"
        huge = Edit("create", "huge", api.body(prompt="x" * 3_000_000))
        assert await code_of(service.edit(huge)) == "schedule_too_large"


async def test_nobody_there_is_unreachable(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        for client in (over_url(url, "t"), over_socket(Project(None, tmp_path), "t")):
            async with client as service:
                assert await code_of(service.status(), Unavailable) == "unreachable"


@pytest.mark.parametrize(
    ("answer", "code"),
    [(b"", "unavailable"), (b"HTTP/1.1 200 OK\r\n\r\n<html>", "invalid_answer")],
)
async def test_a_request_that_was_read_is_never_called_unreachable(nursery, answer, code):
    async def mock(stream):
        await stream.receive_some()
        await stream.send_all(answer)

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    await nursery.start(trio.serve_listeners, mock, listeners)
    async with over_url(f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}", "t") as service:
        assert await code_of(service.status(), SchedsupError) == code


@pytest.mark.parametrize(
    "url", ["127.0.0.1:80", "ftp://127.0.0.1", "http://", "http://127.0.0.1:x"]
)
async def test_a_bad_url_is_named(url):
    with pytest.raises(RequestError, match="http://HOST:PORT"):
        async with over_url(url, "t"):
            pass
