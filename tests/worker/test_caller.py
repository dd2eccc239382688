"""A call that is prepared ahead of its instant."""

import asyncio
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from schedsup_actors.model.jobs import Job, Place, Secret, Url
from schedsup_actors.model.wire import Abort, Finished, Launch, Prepare, Setup, Started
from schedsup_actors.worker import caller as module
from schedsup_actors.worker import expected_runs
from schedsup_actors.worker.link import now_ms


class Scene:
    """A caller, and a server whose connections the test serves by hand."""

    def __init__(self, folder):
        self.reports, self.connections = asyncio.Queue(), asyncio.Queue()
        setup = Setup(str(folder), str(folder), 1024, 1000)
        self.caller = module.Caller(SimpleNamespace(setup=setup, send=self._take))

    def _take(self, reports):
        for report in reports:
            self.reports.put_nowait(report)

    def play(self, script):
        async def run():
            accept = lambda *streams: self.connections.put_nowait(streams)  # noqa: E731
            async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
                self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
                try:
                    await asyncio.wait_for(script(), 20)
                finally:
                    await self.caller._close()
                assert self.connections.empty() and self.reports.empty()

        with asyncio.Runner(loop_factory=lambda: self.caller.loop) as runner:
            runner.run(run())

    def prepare(self, url=None, headers=(), connections=1):
        job = Job(Url(Secret(url or self.url), headers), Place("/"))
        # As after a step of the clock, a launch that is this far ahead is due at once.
        dates = {"scheduled_date": "2027-01-01", "not_before_ms": now_ms() + 10_000}
        self.launch = Launch(1, "t", "a", "a", "2027-01-01T00:00:00Z", job, **dates)
        self.caller.take([Prepare([self.launch], connections)])

    async def send(self, **changes):
        assert self.reports.empty()
        self.caller.take([replace(self.launch, **changes)])
        assert isinstance(await self.reports.get(), Started)

    async def end(self):
        while not isinstance(report := await self.reports.get(), Finished):
            pass
        return report.state, report.error_code


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(module, "MAX_HELD_S", 60)
    monkeypatch.setattr(module, "CONNECT_AHEAD_S", 10)
    return Scene(tmp_path)


async def answer(reader, writer, reply=b"HTTP/1.1 204 OK\r\n\r\n"):
    request = await reader.readuntil(b"}")
    writer.write(reply)
    writer.close()
    return request


@pytest.mark.parametrize(
    ("reply", "end"),
    [(b"HTTP/1.1 204 OK\r\n\r\n", ("completed", None)), (b"", ("indeterminate", "no_answer"))],
)
def test_it_is_sent_once_on_the_connection_that_it_made_ahead(scene, reply, end):
    async def script():
        scene.prepare()
        reader, writer = await scene.connections.get()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reader.read(1), 0.05)
        await scene.send()
        await answer(reader, writer, reply)
        assert await scene.end() == end

    scene.play(script)


@pytest.mark.parametrize("fate", ["closed", "refused", "held too long", "not launched"])
def test_an_early_connection_that_is_lost_has_carried_nothing(scene, monkeypatch, fate):
    async def script():
        if fate == "held too long":
            monkeypatch.setattr(module, "MAX_HELD_S", 0.01)
        scene.prepare()
        reader, writer = await scene.connections.get()
        if fate == "closed":
            writer.write_eof()
        elif fate == "refused":
            writer.write(b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n")
        elif fate == "not launched":
            monkeypatch.setattr(expected_runs, "MAX_UNCLAIMED_MS", 0)
            scene.caller.take([])
        assert await reader.read() == b""
        writer.close()
        await scene.send()
        await answer(*await scene.connections.get())
        assert await scene.end() == ("completed", None)

    scene.play(script)


def test_an_abort_that_comes_with_the_launch_leaves_it_unsent(scene):
    async def script():
        scene.prepare()
        reader, writer = await scene.connections.get()
        await asyncio.sleep(0.02)
        scene.caller.take([scene.launch, Abort(1)])
        assert await scene.end() == ("failed", "aborted")
        assert await reader.read() == b""
        writer.close()

    scene.play(script)


def test_a_launch_that_differs_from_the_hint_is_sent_in_its_place(scene):
    async def script():
        scene.prepare()
        early, writer = await scene.connections.get()
        await scene.send(ticket="other")
        assert await early.read() == b""
        writer.close()
        assert b'"ticket":"other"' in await answer(*await scene.connections.get())
        assert await scene.end() == ("completed", None)

    scene.play(script)


@pytest.mark.parametrize(
    "hint", [{"headers": (("expect", Secret("100-continue")),)}, {"connections": 0}]
)
def test_it_does_not_connect_early_with_expect_or_past_the_limit(scene, hint):
    async def script():
        scene.prepare(**hint)
        await asyncio.sleep(0.05)
        assert scene.connections.empty()

    scene.play(script)


def test_a_request_that_cannot_be_built_fails_only_when_it_is_due(scene):
    async def script():
        scene.prepare("http://")
        await asyncio.sleep(0.01)
        await scene.send()
        assert await scene.end() == ("failed", "connect_failed")

    scene.play(script)
