import os

import pytest
import trio

from live import PATIENCE_S, once
from schedsup import ConfigError, SchedsupError, SchedulerRuntime


@pytest.fixture
def make(live):
    live.configure()
    return lambda: SchedulerRuntime(live.config, live.state_dir)


async def reaches(runtime, name, state):
    with trio.fail_after(PATIENCE_S):
        while not (found := [r for r in await runtime.history(name) if r.state == state]):
            await trio.sleep(0.02)
    return found[0]


async def test_it_runs_between_start_and_stop(make):
    runtime = make()
    await runtime.add("early", "every 1h", command="sleep 999")
    await runtime.start()
    try:
        await reaches(runtime, "early", "running")
        status = await runtime.status()
    finally:
        await runtime.stop(drain=0)
    assert (status.supervisor, status.pid, status.running) == ("running", os.getpid(), 1)
    assert (await runtime.status()).supervisor == "stopped"
    assert [record.error_code for record in await runtime.history()] == ["shutdown"]


async def test_cancelling_it_in_a_nursery_cancels_its_runs(live, make):
    async with trio.open_nursery() as nursery:
        await nursery.start((runtime := make()).run)
        await runtime.add("long", "every 1h", command="echo $$ > pid; exec sleep 999")
        pid = await trio.to_thread.run_sync(live.pid_in, "pid")
        nursery.cancel_scope.cancel()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    async with make() as runtime:
        assert [record.error_code for record in await runtime.history()] == ["shutdown"]


async def test_a_cursor_persists_by_name(make):
    next_runs = []
    for _ in range(2):
        async with make() as runtime:
            await runtime.add("weekly", "every 7d", command="true")
            await reaches(runtime, "weekly", "completed")
            next_runs += [schedule.next_at for schedule in await runtime.schedules()]
    assert next_runs[0] == next_runs[1]
    assert len(await runtime.history("weekly")) == 1


async def test_entries_in_code_follow_their_session_at_a_reload(live, make):
    def configure(name, word, mode):
        command = f"echo {word} $SCHEDSUP_MODE >> said"
        live.configure(sessions={name: {"id": "kept", "command": command, "mode": mode}})

    async def until(found):
        with trio.fail_after(PATIENCE_S):
            while not await found():
                await trio.sleep(0.02)

    def said(line):
        async def found():
            path = live.folder / "said"
            return path.exists() and line in path.read_text().splitlines()

        return found

    async def is_rejected():
        return any(record.disposition == "rejected" for record in await runtime.history("coded"))

    configure("first", "old", "yolo")
    async with make() as runtime:
        await runtime.add("coded", "every 1s", session="first", prompt="Hi", mode="auto")
        await until(said("old auto"))
        configure("renamed", "new", "ask")
        await runtime.reload()
        await until(said("new ask"))
        assert not await is_rejected()
        live.configure()
        await runtime.reload()
        await until(is_rejected)
        [problem] = (await runtime.status()).problems
        assert 'entry "coded": session: there is no session "first"' in problem
        configure("first", "back", "yolo")
        await runtime.reload()
        await until(said("back auto"))
        assert not (await runtime.status()).problems


async def test_reload_and_remove_each_touch_only_their_own_entries(live, make):
    async with make() as runtime:
        await runtime.add("coded", "manual", command="true")
        live.configure(once("filed", command="true"))
        await runtime.reload()
        await reaches(runtime, "filed", "completed")
        live.configure(once("filed", comand="true"))
        with pytest.raises(ConfigError, match="comand"):
            await runtime.reload()
        with pytest.raises(SchedsupError, match="not declared in code"):
            await runtime.remove("filed")
        await runtime.remove("coded")
        assert [schedule.name for schedule in await runtime.schedules()] == ["filed"]


async def test_a_second_owner_is_refused(make):
    async with make():
        with pytest.raises(SchedsupError, match="already running"):
            await make().start()


async def test_an_error_in_the_block_comes_out_as_itself(make):
    with pytest.raises(KeyError):
        async with make():
            raise KeyError
