"""A marker is planted in prompts, and looked for wherever a prompt must not be."""

import json
from pathlib import Path

from live import SCHEDSUP, until
from schedsup.web.routes import ROUTES

MARKER = "zebra7431"
PROMPT = f"Tell nobody about {MARKER}."
SESSIONS = {
    "many": {"command": ["cat"], "per_schedule": True},
    "held": {"command": "cat; cat >&2; echo $$ > held; sleep 600"},
    "broken": {"python": "jobs:fail"},
}
STORED = {"when": "@yearly", "session": "broken", "prompt": PROMPT, "payload": {PROMPT: PROMPT}}


def bad_bodies(api):
    good = api.body(prompt=PROMPT)
    text = json.dumps(good)
    changes = (
        {"cron": "never"},
        {"timezone": "Nowhere"},
        {"sessionRef": "nobody"},
        {"extra": PROMPT},
        {"jitterMs": PROMPT},
        {"overlapPolicy": PROMPT},
        {PROMPT: None},  # what a stray line of a prompt is in YAML
        {"prompt": [PROMPT]},
        {"prompt": {PROMPT: 1}},
        {"prompt": PROMPT + "\ud800"},
        {"prompt": PROMPT * 5000},
        {"prompt": PROMPT * 50_000},
    )
    broken = (text[:-1], text[:-4], PROMPT, json.dumps(PROMPT), f"[{text}]")
    texts = [*(json.dumps(good | change) for change in changes), *broken]
    return [*(text.encode() for text in texts), text.encode().replace(b"Tell", b"\xff")]


def start(served):
    served.live.write("jobs.py", "def fail(run):\n    raise ValueError(run.prompt)\n")
    entry = {"name": "asked", "when": "manual", "session": "many", "prompt": PROMPT}
    api = served.start(entry, sessions=SESSIONS)
    for name in SESSIONS:
        api.create(f"in-{name}", sessionRef=name, prompt=PROMPT)
        api.data("POST", f"/v1/timetable/in-{name}/run")
    api.data("PUT", "/v1/entries/stored", STORED)
    api.data("POST", "/v1/timetable/stored/run")
    api.live.ended("stored")
    api.live.ended("in-many"), api.live.ended("in-broken"), api.live.pid_in("held")
    return api


def test_no_route_but_those_for_content_gives_a_prompt_away(served):
    api, showing = start(served), set()
    seen = api.live.command_lines()
    etag = api.send("GET", "/v1/schedule/in-many").headers["etag"]
    for body in bad_bodies(api):
        for method, name in (("POST", "new"), ("PUT", "in-many")):
            response = api.send(method, f"/v1/schedule/{name}", content=body, if_match=etag)
            assert response.is_client_error
            seen.append(response.text)
    with api.connect() as client:
        client.sendall(f"{PROMPT}\r\n\r\n".encode())
        seen.append(client.makefile().read())

    for bad in ({"when": "never"}, {PROMPT: 1}, {"retries": PROMPT}, {"payload": [PROMPT] * 5000}):
        batch = {"put": [STORED | bad | {"name": "new"}]}
        for request in (
            ("PUT", "/v1/entries/new", STORED | bad),
            ("PATCH", "/v1/entries/stored", STORED | bad),
            ("POST", "/v1/entries", batch),
        ):
            response = api.send(*request)
            assert response.status_code == 400
            seen.append(response.text)
    for _ in "the first answer", "its replay":
        seen.append(str(api.data("PUT", "/v1/entries/stored", STORED, idempotency_key="put")))
        seen.append(str(api.data("PATCH", "/v1/entries/stored", {}, idempotency_key="patch")))

    ticket = api.live.ended("in-many")["ticket"]
    for route in sorted(ROUTES, key=lambda route: route.method == "DELETE"):
        for name in ("asked", "in-broken", "in-many", "stored", "nobody"):
            etag = api.send("GET", f"/v1/schedule/{name}").headers.get("etag")
            path = route.path.format(id=name, name=name, ticket=ticket)
            for key in ("same", "same", None):
                headers = {"if_match": etag, "idempotency_key": key}
                response = api.send(route.method, path, api.body(prompt=PROMPT), **headers)
                if MARKER in response.text:
                    showing.add((route.name, response.is_success))
    verbs = ("get", "create", "update", "enable", "disable")
    assert showing == {(f"{verb}Resource", True) for verb in verbs} | {("getEntry", True)}

    api.data("POST", "/v1/runs/in-held/cancel")
    api.process.stop()
    seen += [api.process.stdout, api.process.stderr]
    assert [text for text in seen if MARKER in text] == []


def test_the_public_routes_give_no_prompt_away_and_no_name_without_the_bearer(served):
    api = start(served)
    for path in ("/healthz", "/readyz", "/metrics"):
        public = api.http.get(api.url + path).raise_for_status().text
        trusted = api.http.get(api.url + path, headers=api.bearer).raise_for_status().text
        assert MARKER not in public + trusted
        assert ("in-many" in public, "in-many" in trusted) == (False, path == "/metrics")


def test_no_command_but_those_that_print_output_gives_a_prompt_away(served):
    api, live = start(served), served.live

    def private(name, content):
        (path := live.folder / name).touch(mode=0o600)
        path.write_bytes(content)
        return name

    def output(command):
        process = started[command]
        assert process.wait() in (0, 1, 2)
        assert "Traceback" not in process.stderr
        return process.stdout + process.stderr

    def run(*commands):
        for pair in zip(commands[::2], [*commands[1::2], None], strict=False):
            started.update({c: live.spawn(*SCHEDSUP, *c.split()) for c in pair if c})
            seen.extend(live.command_lines())
            seen.extend(output(command) for command in pair if command)

    started, seen = {}, []
    good = private("good.json", json.dumps(api.body(prompt=PROMPT)).encode())
    text = private("prompt.txt", PROMPT.encode())
    bad = [private(f"bad-{n}.json", body) for n, body in enumerate(bad_bodies(api))]
    bad = [bad[n] for n in (6, 10, 13, 17)] + [private("bad.yaml", f"prompt: a: {PROMPT}".encode())]
    remote = f"--url {api.url} --token-file {live.state_dir / 'token'}"
    run(f"schedule create made --file {good}", "check")
    assert api.data("GET", "/v1/schedule/made")["prompt"] == PROMPT
    run(
        *(f"schedule create bad --file {name}" for name in bad),
        f"schedule create made --file {good}",
    )
    run(
        f"schedule update made --file {good} --prompt-file {text} {remote}",
        "schedule run in-broken --json",
    )
    run(f"schedule update made --file {good} --revision 9", "schedule run asked --json")
    run(*(f"schedule {verb} made" for verb in ("disable", "enable", "reset")))
    run("status", "history", "schedule list", "schedule status", "schedule show asked")
    run("schedule show stored", "schedule show stored --json")
    run("cancel in-held", "schedule delete made")
    until(lambda: api.data("GET", "/v1/runs/in-held")["state"] != "running")
    api.process.stop()
    run(*(f"{command} --json" for command in ("check", "status", "history", "schedule list")))

    assert MARKER in live.cli("logs", "in-many").stdout
    seen += [api.process.stdout, api.process.stderr]
    assert [text for text in seen if MARKER in text] == []


def test_the_dashboard_is_sent_no_stored_prompt_or_payload(served):
    api = start(served)
    api.data("PUT", "/v1/entries/stored", STORED | {"when": "every 1s"})  # so that it is in memory
    until(lambda: api.data("GET", "/v1/runs?schedule=stored&state=failed")["runs"])
    credential = Path(api.process.expect("ready")["dashboard_token_in"]).read_text().strip()
    dash, headers = f"{api.url}/dash/v1", {"origin": api.url}
    login = api.http.post(f"{dash}/login", json={"credential": credential}, headers=headers)
    headers["cookie"] = login.headers["set-cookie"].partition(";")[0]
    for path in ("board", "timeline", "status", "runs", "runs/stored/output", "timetable/stored"):
        text = api.http.get(f"{dash}/{path}", headers=headers).raise_for_status().text
        assert MARKER not in text
    assert json.loads(text)["data"]["source"] == "stored"
    entry = api.http.get(f"{dash}/entries/stored", headers=headers)
    assert entry.json()["data"]["has_prompt"] and MARKER not in entry.text
