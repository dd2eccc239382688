"""What the real Sentry SDK captures of jobs, with a transport that writes to a file."""

import json
import sys

from live import once

JOBS = """
import sentry_sdk
from sentry_sdk.transport import Transport


class ToFile(Transport):
    def capture_envelope(self, envelope):
        with open("sentry.txt", "ab") as file:
            file.writelines(item.get_bytes() + b"\\n" for item in envelope.items)


def init():
    # It takes seconds to import every framework that is installed here.
    sentry_sdk.init("http://key@127.0.0.1/1", transport=ToFile, auto_enabling_integrations=False)


def divide():
    return 1 / 0


async def wait():
    raise LookupError("no such user")


def prompted(run):
    raise ValueError(run.prompt)
"""


def captured(live):
    seen = {}
    for event in map(json.loads, live.lines("sentry.txt")):
        for error in event.get("exception", {}).get("values", ()):
            where = error["stacktrace"]["frames"][-1]["function"]
            seen.setdefault(event["extra"]["schedule"], []).append((error["type"], where))
    return seen


def test_it_sees_exceptions_with_their_tracebacks_and_nothing_of_a_run_with_a_prompt(live):
    live.write("jobs.py", JOBS)
    entries = [
        once("divide", python="jobs:divide"),
        once("wait", python="jobs:wait"),
        once("shared", python="jobs:wait", run_in="shared"),
        once("prompted", python="jobs:prompted", prompt="the secret plan"),
    ]
    supervisor = live.run(*entries, workers={"worker_init": "jobs:init"})
    assert [live.ended(entry["name"])["error_code"] for entry in entries] == ["exception"] * 4
    supervisor.stop()

    assert captured(live) == {
        "divide": [("ZeroDivisionError", "divide")],
        "wait": [("LookupError", "wait")],
        "shared": [("LookupError", "wait")],
    }
    assert "secret plan" not in "".join(live.lines("sentry.txt"))


APP = """
import threading
import jobs
from schedsup import BackgroundScheduler

jobs.init()
ended = threading.Semaphore(0)
with BackgroundScheduler(run_in="app") as scheduler:
    scheduler.on_result(lambda record: ended.release())
    for function in (jobs.divide, jobs.wait):
        scheduler.add(function.__name__, "every 1h", python=function)
        ended.acquire()
"""


def test_it_sees_those_of_functions_that_run_in_the_app(live):
    live.write("jobs.py", JOBS)
    live.spawn(sys.executable, live.write("app.py", APP)).wait()
    assert captured(live) == {
        "divide": [("ZeroDivisionError", "divide")],
        "wait": [("LookupError", "wait")],
    }
