"""A scheduler in each process of a real web server."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
import pytest

from live import ask, until
from web_servers import copy_example, serving

REFRESH = "main.refresh_prices"
WSGI_APP = """
import os

from schedsup import BackgroundScheduler

scheduler = BackgroundScheduler(state_dir=".schedsup")


def remind(user):
    with open("reminded.txt", "a") as file:
        file.write(f"{user}\\n")


def app(environ, start_response):
    user = environ["PATH_INFO"].rpartition("/")[2]
    scheduler.add(f"remind:{user}", "in 1s", python=remind, args=[user])
    start_response("201 Created", [])
    return []


scheduler.start()
"""


def remind(web, user):
    return web.post(f"/reminders/{user}", params={"seconds": 1})


def records(live, prefix, **fields):
    return [run for run in live.history(**fields) if run["schedule"].startswith(prefix)]


def assert_each_of_twenty_runs_once(live, web):
    users = [f"user-{number}" for number in range(20)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda user: remind(web, user), users))
    assert [answer.status_code for answer in answers] == [201] * 20
    until(lambda: len(records(live, "remind:", state="completed")) >= 20)
    assert sorted(live.lines("reminded.txt")) == sorted(users)


def test_uvicorn_with_four_workers_loses_no_job_even_when_the_owner_is_killed(live):
    copy_example(live, "fastapi_app")
    with serving(live, "uvicorn", "main:app", "--workers=4") as (server, web):
        until(lambda: server.stderr.count("Application startup complete") == 4)
        assert_each_of_twenty_runs_once(live, web)
        until(lambda: live.history(REFRESH, state="completed"))
        assert len(live.history(REFRESH)) == 1
        assert web.post("/reminders/later", params={"seconds": 3600}).status_code == 201
        assert [web.delete("/reminders/later").status_code for _ in range(2)] == [204, 404]

        acknowledged, refused = [], []

        def add(user):
            with suppress(httpx.TransportError):  # the process that had this request was killed
                (acknowledged if remind(web, user).status_code == 201 else refused).append(user)

        owner = ask(live.state_dir, "status").pid
        assert psutil.Process(owner).ppid() == server.pid
        with ThreadPoolExecutor(4) as pool:
            adds = pool.map(add, [f"kill-{number}" for number in range(120)])
            until(lambda: len(acknowledged) >= 30)
            os.kill(owner, signal.SIGKILL)
            before_the_kill = len(acknowledged)
            list(adds)
        assert not refused, server.stderr
        assert len(acknowledged) >= 116 > before_the_kill

        def ended():
            runs = records(live, "remind:kill-")
            return [run for run in runs if run["state"] not in ("running", "queued")]

        until(
            lambda: {f"remind:{user}" for user in acknowledged} <= {r["schedule"] for r in ended()}
        )
        assert ask(live.state_dir, "status").pid != owner
        server.send(signal.SIGTERM)
        server.wait()
    ran = Counter(live.lines("reminded.txt"))
    assert set(ran.values()) == {1}
    assert set(Counter(run["schedule"] for run in ended()).values()) == {1}
    for run in ended():
        assert run["state"] in ("completed", "indeterminate")
        assert run["state"] == "indeterminate" or run["schedule"].removeprefix("remind:") in ran


@pytest.mark.parametrize("preload", [(), ("--preload",)], ids=["plain", "preload"])
@pytest.mark.parametrize("app", [("main:app", "-k", "asgi"), ("wsgi:app",)], ids=["asgi", "wsgi"])
def test_gunicorn_loses_no_job(live, app, preload):
    copy_example(live, "fastapi_app")
    live.write("wsgi.py", WSGI_APP)
    with serving(live, "gunicorn", *app, "--workers=2", *preload) as (server, web):
        assert_each_of_twenty_runs_once(live, web)
        server.stop()
    assert "Traceback" not in server.stderr
    until(lambda: not live.processes())
