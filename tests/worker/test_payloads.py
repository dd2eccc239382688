"""Payloads and descriptions, as real jobs and receivers get them."""

import json

from live import once, until

PAYLOAD = {"who": "sésame", "n": [1, 2.5]}
JOBS = """
    import json, os

    def note(run):
        with open("python.txt", "a") as file:
            print(json.dumps([run.payload, os.environ.get("SCHEDSUP_PAYLOAD")]), file=file)
"""


def test_a_run_gets_its_own_payload_and_no_other(live, hook):
    live.write("jobs.py", JOBS)
    command = 'echo "${SCHEDSUP_PAYLOAD-none}" >> command.txt'
    live.configure(
        once("c1", session="s", command=command, payload=PAYLOAD, precheck=command),
        once("p1", session="s", python="jobs:note", payload=PAYLOAD),
        once("hook", url=hook.url, payload=PAYLOAD),
        {"name": "c2", "when": "manual", "command": command},
        {"name": "p2", "when": "manual", "python": "jobs:note"},
        sessions={"s": {}},
        limits={"max_python_workers": 1},
    )
    supervisor = live.start(env={"SCHEDSUP_PAYLOAD": "outer"})
    assert {live.ended(name)["state"] for name in ("c1", "p1", "hook")} == {"completed"}
    live.cli("schedule", "run", "c2")
    live.cli("schedule", "run", "p2")
    live.cli("schedule", "run", "c1", "--payload", "false")
    text = '{"who":"sésame","n":[1,2.5]}'
    assert live.lines("command.txt") == [text, text, "none", "false", "false"]
    assert list(map(json.loads, live.lines("python.txt"))) == [[PAYLOAD, text], [None, None]]
    assert hook.taken[0]["payload"] == PAYLOAD
    shown = json.dumps(live.json("schedule", "list")) + supervisor.stdout + supervisor.stderr
    assert "2.5]" not in shown


def test_an_alert_has_the_description_as_text_and_no_payload(live, hook):
    about = "Bills @everyone [here](http://x)"
    live.run(
        {
            "name": "a",
            "when": "manual",
            "command": "false",
            "notify": hook.url,
            "description": about,
        }
    )
    live.cli("schedule", "run", "a", "--payload", '"sesame"', code=1)
    [alert] = until(lambda: hook.taken)
    assert alert["description"] == about
    assert about in alert["text"].replace("\u200b", "")
    assert "@everyone" not in alert["text"] and "](" not in alert["text"]
    assert "sesame" not in json.dumps(alert)
    assert live.json("schedule", "show", "a")["about"] == about
