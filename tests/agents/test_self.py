"""`schedule_self`, from inside real runs."""

import json
import shlex
import sys
from contextlib import asynccontextmanager

import pytest
import trio

from live import PATIENCE_S, SCHEDSUP, once, until
from schedsup import SchedulerRuntime
from schedsup.entries.requests import SelfScheduleRequest
from schedsup.state.project import Project
from schedsup.web.client import over_socket
from schedsup_actors.model.errors import RequestError

SELF = f"{shlex.join(SCHEDSUP)} schedule self"
HOLD = "echo $SCHEDSUP_RUN_TOKEN > token; while [ ! -e done ]; do sleep 0.05; done"
MCP_CLIENT = """
import asyncio, json, os, sys
from mcp import Client, StdioServerParameters

async def main():
    argv = ["-m", "schedsup", "mcp"]
    server = StdioServerParameters(command=sys.executable, args=argv, env=dict(os.environ))
    async with Client(server) as client:
        request = {"name": "again", "when": "in 1s", "prompt": "woken", "mode": "yolo"}
        made = await client.call_tool("schedule_self", request)
        refused = await client.call_tool("schedule_self", request | {"when": "every 1s"})
        print(json.dumps([made.structured_content, refused.is_error, refused.content[0].text]))

if (prompt := sys.stdin.read()) == "first":
    asyncio.run(main())
else:
    print(prompt, os.environ["SCHEDSUP_MODE"], os.environ["SCHEDSUP_SESSION"])
"""


def session(command, **keys):
    return {"main": {"command": command, "schedule_self": True, **keys}}


def first(**keys):
    return once("first", session="main", prompt="first", **keys)


@asynccontextmanager
async def held_run(live, **keys):
    """A client, and the token of a run that goes on until the file `done` is there."""
    live.run(first(), sessions=session(HOLD, **keys))
    [token] = until(lambda: live.lines("token"))
    async with over_socket(Project.at(None, live.state_dir), token) as service:
        yield service, token


async def refusal(call):
    with pytest.raises(RequestError) as caught:
        await call
    return caught.value.code


def test_an_mcp_client_schedules_a_wake_that_then_runs(live):
    live.write("agent.py", MCP_CLIENT)
    supervisor = live.run(
        first(mode="ask"), sessions=session([sys.executable, "agent.py"], mode="auto")
    )

    assert live.ended("self:main:again")["state"] == "completed"
    made, is_error, why = json.loads(live.cli("logs", "first").stdout)
    assert (made["name"], made["mode"]) == ("self:main:again", "ask")
    assert "yolo" in made["narrowed"][0]
    assert is_error
    assert "every 5 minutes" in why
    assert live.cli("logs", "self:main:again").stdout == "woken ask main\n"
    assert "woken" not in supervisor.stdout


def test_a_chain_of_runs_that_each_ask_again_ends_at_depth_three(live):
    ask = f"echo again | {SELF} $SCHEDSUP_TICKET --when 'in 1s' --prompt-file -"
    live.run(first(), sessions=session(ask))
    [last] = until(lambda: live.history(state="failed"))
    assert "3 deep" in live.cli("logs", last["ticket"]).stdout
    assert len(live.history(disposition="admitted")) == 4


def test_it_works_under_ticks_in_a_private_session_and_then_goes_away(live):
    ask = f"cat >> heard; echo later | {SELF} again --when 'at 2025-03-01 09:10' --prompt-file -"
    live.configure(once("first", prompt="first\n", command=ask, schedule_self=True))
    live.cli("tick", "--now", "2025-03-01T09:00:00Z")
    assert "self:first:again [self]" in live.cli("schedule", "list").stdout

    live.cli("tick", "--now", "2025-03-01T09:10:00Z")
    live.cli("tick", "--now", "2025-03-01T09:11:00Z")

    assert live.lines("heard") == ["first", "later"]
    assert live.ended("self:first:again")["session"] == "first"
    assert [schedule["name"] for schedule in live.json("schedule", "list")] == ["first"]


def test_one_that_recurs_lasts_seven_days_and_shares_the_budget(live):
    ask = f"[ -e asked ] || echo x | {SELF} poll --when 'every 1d' --catch-up all --prompt-file -"
    live.configure(first(), sessions=session(f"{ask}; touch asked", daily_runs=3))
    live.cli("tick", "--now", "2025-03-01T09:00:00Z")
    live.cli("tick", "--now", "2025-04-01T09:00:00Z")
    records = live.history("self:main:poll")
    assert [r.get("state") or r["reason"] for r in records] == ["completed"] * 3 + ["budget"] * 4


async def test_the_caps_hold_under_races_and_against_create_delete_create(live):
    async with held_run(live) as (service, token):

        async def create(name):
            await service.schedule_self(token, SelfScheduleRequest(name, "in 1h", "words"))

        async def try_to_create(name):
            try:
                await create(name)
            except RequestError as error:
                refused.append(error.code)

        refused = []
        async with trio.open_nursery() as nursery:
            for number in range(15):
                nursery.start_soon(try_to_create, f"wake-{number}")
        assert refused == ["self_schedule_limit"] * 5

        name = (await service.self_schedules(token))[0].name
        await create(name)
        assert len(await service.self_schedules(token)) == 10
        for _ in range(9):
            await service.cancel_self(token, name)
            await create(name)
        await service.cancel_self(token, name)
        assert await refusal(create(name)) == "self_schedule_limit"


async def test_a_token_opens_nothing_else_and_dies_with_its_run(live):
    async with held_run(live) as (service, token):
        await service.schedule_self(token, SelfScheduleRequest("kept", "every 1h", "words"))
        assert await refusal(service.status()) == "unauthorized"
        assert await refusal(service.cancel_self(token, "first")) == "schedule_not_found"
        bearer = (live.state_dir / "token").read_text().strip()
        for other in (bearer, "0" * 64 + token[64:]):
            assert await refusal(service.self_schedules(other)) == "unauthorized"

        live.write("done")
        live.ended("first")
        assert await refusal(service.self_schedules(token)) == "unauthorized"
    live.cli("schedule", "remove", "self:main:kept")
    assert len(live.json("schedule", "list")) == 1


def test_a_child_that_asks_for_other_paths_gets_none(live):
    keys = {"enforces": ["paths"], "scope": {"paths": "a/*"}}
    ask = f"echo x | {SELF} child --when 'in 1s' --scope 'paths=b/*' --prompt-file -"
    live.run(first(), sessions=session(f"echo $SCHEDSUP_SCOPE >> scopes; {ask}", **keys))
    scopes = until(lambda: live.lines("scopes")[1:] and live.lines("scopes"))
    assert scopes[:2] == ['{"paths":["a/*"]}', '{"paths":[]}']


@pytest.mark.parametrize("when", ["every 4m", "0,1 9 * * *", "manual", "at 2020-01-01 00:00", "x"])
async def test_a_time_that_is_too_frequent_or_never_comes_is_refused(live, when):
    async with held_run(live) as (service, token):
        request = SelfScheduleRequest("wake", when, "words")
        assert await refusal(service.schedule_self(token, request)) == "invalid_schedule"


def test_without_the_key_a_run_has_no_token(live):
    live.run(once("first", command=f"{SELF} --list"))
    assert live.ended("first")["exit_code"] == 1
    assert "schedule_self = true" in live.cli("logs", "first").stdout


async def test_one_whose_entry_is_removed_in_code_has_nothing_to_run_on(live):
    live.configure()
    ask = f"echo later | {SELF} next --when 'in 1h' --prompt-file -"
    async with SchedulerRuntime(live.config, live.state_dir) as runtime:

        async def runners():
            return {s.name: s.runner for s in await runtime.schedules()}

        await runtime.add("host", "every 300d", command=ask, schedule_self=True)
        with trio.fail_after(PATIENCE_S):
            while await runners() != {"host": "command", "self:host:next": "command"}:
                await trio.sleep(0.05)
        await runtime.remove("host")
        assert await runners() == {"self:host:next": "none"}
