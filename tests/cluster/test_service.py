"""Any replica answers any request, whichever of them holds the schedule."""

import json
import secrets
from base64 import b64decode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlsplit

import httpx
import pytest

from live import PATIENCE_S, SCHEDSUP, Live, having, is_alive, once, until

BEARER, CREDENTIAL = "the-bearer", "the-dashboards-credential"
BALANCER = "https://sched.example"
HOLD = "echo $SCHEDSUP_RUN_TOKEN > token; while [ ! -e done ]; do sleep 0.05; done"
SESSIONS = {
    "many": {"command": "cat", "per_schedule": True},
    "small": {"command": "cat"},
    "sleepy": {"command": "sleep 600"},
    "waker": {"command": HOLD, "schedule_self": True},
}
SLOW = "echo $$ > pid; echo begun; until [ -e more ]; do sleep 0.05; done; echo more; sleep 600"
ENTRIES = (
    {"name": "hello", "when": "@yearly", "command": "echo hello"},
    {"name": "environment", "when": "manual", "command": "env"},
    {"name": "keyed", "when": "manual", "command": "true"},
    {"name": "slow", "when": "manual", "command": SLOW},
    {"name": "waking", "when": "manual", "session": "waker", "prompt": "first"},
)


def body(**fields):
    return {"sessionRef": "many", "cron": "0 0 29 2 *", "prompt": "Look around."} | fields


class Replica:
    def __init__(self, process, http):
        self.process, self._http = process, http
        self.url = f"http://{process.expect('ready')['listen']}"

    def send(self, method, path, body=None, **headers):
        usual = {"authorization": f"Bearer {BEARER}", "idempotency-key": secrets.token_hex(8)}
        headers = usual | {name.replace("_", "-"): value for name, value in headers.items()}
        return self._http.request(method, self.url + path, json=body, headers=headers)

    def data(self, *request, **headers):
        response = self.send(*request, **headers)
        assert response.is_success, response.text
        return response.json()["data"]

    def refusal(self, *request, **headers):
        return self.send(*request, **headers).json().get("error", {}).get("code")

    def ended(self, run):
        until(lambda: self.data("GET", f"/v1/runs/{run}")["state"] != "running")
        return self.data("GET", f"/v1/runs/{run}")

    def output_of(self, name):
        number = self.data("POST", f"/v1/timetable/{name}/run")["id"]
        self.ended(number)
        return b64decode(self.data("GET", f"/v1/runs/{number}/output")["data"]).decode()


def start(live, http, count):
    """All at once, each on a folder of its own."""
    env = {"SCHEDSUP_TOKEN": BEARER, "SCHEDSUP_DASHBOARD_TOKEN": CREDENTIAL}
    run = (*SCHEDSUP, "run", "--listen", "127.0.0.1:0", "--state-dir")
    processes = [live.spawn(*run, secrets.token_hex(4), env=env) for _ in range(count)]
    return [Replica(process, http) for process in processes]


@pytest.fixture(scope="module")
def http():
    with httpx.Client(timeout=PATIENCE_S, trust_env=False, verify=False) as client:
        yield client


@pytest.fixture(scope="module")
def cluster(postgres, tmp_path_factory):
    postgres.start()
    with closing(Live(tmp_path_factory.mktemp("service"))) as live:
        live.environment["SCHEDSUP_DATABASE_URL"] = postgres.create_database()
        yield live


@pytest.fixture(scope="module")
def replicas(cluster, http):
    """Shared by the module's tests, so each has schedules of its own."""
    tables = {"limits": {"max_schedules_per_session": 4}, "server": {"public_origin": BALANCER}}
    cluster.configure(*ENTRIES, sessions=SESSIONS, **tables)
    yield (replicas := start(cluster, http, 3))
    for process in (replica.process for replica in replicas):
        assert process.events("api.failed") + process.events("actor.restarted") == []
        assert (process.stderr, password_of(cluster) in process.stdout) == ("", False)


def password_of(live):
    return urlsplit(live.environment["SCHEDSUP_DATABASE_URL"]).password


def race(replicas, count, request):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda n: request(replicas[n % len(replicas)], n), range(count)))


def test_status_lists_every_replica(cluster, replicas):
    for replica in replicas:
        listed = replica.data("GET", "/v1/status")["replicas"]
        assert [each["state"] for each in listed] == ["working"] * 3
    shown = cluster.cli("status").stdout
    assert all(each["id"] in shown for each in listed)


def test_an_edit_on_one_replica_is_in_force_on_all(replicas):
    (a, b, c), path = replicas, "/v1/schedule/edited"
    created = a.send("POST", path, body(), idempotency_key="create")
    replayed = b.send("POST", path, body(), idempotency_key="create")
    assert (created.status_code, replayed.status_code) == (201, 201)
    assert replayed.json()["data"] == created.json()["data"] == c.data("GET", path)
    assert c.refusal("POST", path, body()) == "schedule_exists"
    other = body(prompt="Other.")
    assert c.refusal("POST", path, other, idempotency_key="create") == "idempotency_conflict"

    etag = created.headers["etag"]
    for number, replica in enumerate(replicas):
        etag = replica.send("PUT", path, body(prompt=f"v{number}"), if_match=etag).headers["etag"]
        assert replicas[number - 1].output_of("edited") == f"v{number}"
    stale = created.headers["etag"]
    assert a.refusal("DELETE", path, if_match=stale) == "schedule_precondition_failed"
    for replica in (b, c):
        assert replica.data("DELETE", path, if_match=etag, idempotency_key="delete")["deleted"]
    for replica in replicas:
        assert replica.refusal("GET", path) == "schedule_not_found"
        assert replica.refusal("POST", "/v1/timetable/edited/run") == "schedule_not_found"


def test_a_run_that_is_asked_of_each_replica_with_one_key_starts_once(replicas):
    path = "/v1/timetable/keyed/run"
    ids = [replica.data("POST", path, idempotency_key="once")["id"] for replica in replicas]
    assert ids == [replicas[0].ended(ids[0])["id"]] * 3


def test_a_resource_is_removed_or_made_anew_at_once_through_another_replica(replicas):
    for number, replica in enumerate(replicas * 2):
        replica.data("POST", "/v1/schedule/brief", body(prompt=str(number)))
        if number % 2:
            assert replica.output_of("brief") == str(number)
        replicas[number % 3 - 1].data("DELETE", "/v1/timetable/brief")


def test_an_edit_of_a_deleted_resource_reaches_its_successor_on_no_replica(replicas):
    (a, b, c), path = replicas, "/v1/schedule/reborn"
    first = a.send("POST", path, body())
    read = {"if_match": first.headers["etag"], "if_created_at": first.json()["data"]["createdAt"]}
    b.data("DELETE", path, **read)
    assert c.send("POST", path, body()).headers["etag"] == read["if_match"]
    for replica in replicas:
        assert replica.refusal("PUT", path, body(), **read) == "schedule_precondition_failed"
    a.data("DELETE", path, if_match=read["if_match"])


def test_of_racing_updates_exactly_one_wins(replicas):
    path = "/v1/schedule/raced"
    etag = replicas[0].send("POST", path, body()).headers["etag"]
    sent = race(replicas, 20, lambda r, n: r.send("PUT", path, body(prompt=str(n)), if_match=etag))
    statuses = [response.status_code for response in sent]
    assert Counter(statuses) == {200: 1, 412: 19}
    for replica in replicas:
        resource = replica.data("GET", path)
        assert (resource["revision"], resource["prompt"]) == (1, str(statuses.index(200)))
        assert replica.output_of("raced") == resource["prompt"]


def test_racing_patches_of_an_entry_each_keep_the_others_keys(replicas):
    path = "/v1/entries/patched"
    replicas[0].data("PUT", path, {"when": "@yearly", "session": "many", "prompt": "Kept."})
    changes = [{"retries": 1}, {"description": "New"}, {"overlap": "skip"}]
    first = race(
        replicas, 3, lambda r, n: r.data("PATCH", path, changes[n], idempotency_key=f"{n}")
    )
    merged = changes[0] | changes[1] | changes[2] | {"prompt": "Kept."}
    assert merged.items() <= replicas[1].data("GET", path).items()
    replicas[1].data("DELETE", path)
    assert replicas[2].data("PATCH", path, changes[0], idempotency_key="0") == first[0]


def test_racing_creations_do_not_pass_a_capacity(replicas):
    small = body(sessionRef="small")
    refusals = race(replicas, 12, lambda r, n: r.refusal("POST", f"/v1/schedule/s{n}", small))
    assert Counter(refusals) == {None: 4, "schedule_capacity": 8}
    for replica in replicas:
        listed = replica.data("GET", "/v1/schedule?session=small")["schedules"]
        made = {f"s{n}" for n, refusal in enumerate(refusals) if refusal is None}
        assert {resource["scheduleId"] for resource in listed} == made


def test_an_entry_is_run_disabled_and_reset_through_each_replica(replicas):
    path = "/v1/timetable/hello"
    for number, replica in enumerate(replicas):
        assert replica.output_of("hello") == "hello\n"
        assert "next_at" not in replica.data("POST", f"{path}/disable")
        assert replicas[number - 1].refusal("POST", f"{path}/run") == "schedule_disabled"
        assert "next_at" in replica.data("POST", f"{path}/enable")
        assert "next_at" in replica.data("POST", f"{path}/reset")
    assert len(replicas[0].data("GET", "/v1/runs?schedule=hello")["runs"]) == 3


def test_a_crowd_of_requests_does_not_use_up_the_databases_connections(cluster, replicas):
    import psycopg

    replicas[0].data("POST", "/v1/schedule/popular", body())
    path = "/v1/timetable/popular/reset"
    assert set(race(replicas, 90, lambda replica, _: replica.refusal("POST", path))) == {None}
    with psycopg.connect(cluster.environment["SCHEDSUP_DATABASE_URL"]) as db:
        sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        assert db.execute(sql).fetchone()[0] <= 12 * len(replicas)


def test_a_run_is_followed_and_cancelled_through_replicas_that_do_not_run_it(cluster, replicas):
    ticket = replicas[0].data("POST", "/v1/timetable/slow/run")["ticket"]
    pid = cluster.pid_in("pid")
    until(lambda: any(r.process.events("run.started", ticket=ticket) for r in replicas))
    a, b = (r for r in replicas if not r.process.events("run.started", ticket=ticket))
    bearer = {"SCHEDSUP_TOKEN": BEARER}
    following = cluster.spawn(*SCHEDSUP, "logs", "-f", "slow", "--url", a.url, env=bearer)
    until(lambda: following.stdout == "begun\n")
    cluster.write("more")
    until(lambda: following.stdout == "begun\nmore\n")
    assert a.data("POST", "/v1/timetable/slow/run")["reason"] == "overlap"

    b.data("POST", f"/v1/runs/{ticket}/cancel")
    assert (following.wait(), is_alive(pid)) == (0, False)
    assert a.data("GET", f"/v1/runs/{ticket}")["error_code"] == "cancelled"
    assert a.refusal("POST", f"/v1/runs/{ticket}/cancel") == "run_ended"


def test_a_run_schedules_itself_through_any_replica(cluster, replicas):
    replicas[0].data("POST", "/v1/timetable/waking/run")
    [token] = until(lambda: cluster.lines("token"))
    run, forged = {"authorization": f"Bearer {token}"}, {"authorization": f"Bearer 0{token}"}
    for number, replica in enumerate(replicas):
        request = {"name": f"w{number}", "when": "in 1h", "prompt": "later"}
        assert replica.refusal("POST", "/v1/self", request, **forged) == "unauthorized"
        replica.data("POST", "/v1/self", request, **run)
    for number, replica in enumerate(replicas):
        assert len(replica.data("GET", "/v1/self", **run)["schedules"]) == 3 - number
        replica.data("DELETE", f"/v1/self/w{number}", **run)

    replicas[1].data("POST", "/v1/self", request | {"name": "soon", "when": "in 1s"}, **run)
    cluster.write("done")
    path = "/v1/runs?schedule=self:waker:soon"
    until(lambda: having(replicas[2].data("GET", path)["runs"], state="completed"))
    assert {r.refusal("GET", "/v1/self", **run) for r in replicas} == {"unauthorized"}


def test_a_login_to_one_replica_is_a_login_to_all(replicas, http):
    a, b, c = replicas
    address = {"origin": BALANCER, "host": urlsplit(BALANCER).netloc}
    login = a.send("POST", "/dash/v1/login", {"credential": CREDENTIAL}, **address)
    http.cookies.clear()
    browser = address | {
        "cookie": login.headers["set-cookie"].partition(";")[0],
        "x_csrf_token": login.json()["data"]["csrfToken"],
    }
    made = {"schedule": body(scheduleId="clicked")}
    b.data("POST", "/dash/v1/schedules", made, **browser)
    assert "clicked" in json.dumps(c.data("GET", "/dash/v1/board", **browser))
    c.data("POST", "/dash/v1/logout", **browser)
    assert a.send("GET", "/dash/v1/board", **browser).status_code == 401


def test_a_command_on_another_machine_has_a_replica_do_the_work(cluster, replicas):
    environment = cluster.cli("schedule", "run", "environment").stdout
    until(lambda: any(r.process.events("run.finished", schedule="environment") for r in replicas))
    assert "SCHEDSUP_TICKET" in environment
    assert password_of(cluster) not in environment


def test_a_deleted_resources_run_is_still_cancelled_through_any_replica(replicas):
    for number, replica in enumerate(replicas):
        replica.data("POST", f"/v1/schedule/doomed{number}", body(sessionRef="sleepy"))
        ticket = replica.data("POST", f"/v1/timetable/doomed{number}/run")["ticket"]
        replicas[number - 1].data("DELETE", f"/v1/timetable/doomed{number}")
        replicas[number - 2].data("POST", f"/v1/runs/{ticket}/cancel")
        assert replica.ended(ticket)["error_code"] == "cancelled"


def test_text_that_the_database_cannot_hold_is_the_clients_fault(replicas):
    for path in ("/v1/runs?schedule=a%00", "/v1/runs/a%00", "/v1/timetable/a%00"):
        assert replicas[0].send("GET", path).status_code in (400, 404)


def test_an_outage_is_answered_with_503_and_the_request_can_be_repeated(replicas, postgres):
    (a, b, _), path = replicas, "/v1/schedule/patient"
    postgres.stop()
    try:
        for response in (
            a.send("POST", path, body(), idempotency_key="again"),
            a.send("POST", "/v1/timetable/hello/run"),
            a.send("GET", "/v1/runs"),
            a.send("GET", "/metrics", authorization=""),
            a.send("GET", "/dash/v1/session", host=urlsplit(BALANCER).netloc),
        ):
            assert (response.status_code, response.json()["error"]["retryable"]) == (503, True)
            assert "127.0.0.1" not in response.text
    finally:
        postgres.start()
    until(lambda: all(r.send("GET", "/v1/status").is_success for r in replicas))
    until(lambda: b.send("POST", path, body(), idempotency_key="again").is_success)
    assert a.output_of("patient") == "Look around."


def test_an_alert_is_sent_once_though_a_replica_comes_and_goes(live, database_url, http, hook):
    live.environment["SCHEDSUP_DATABASE_URL"] = database_url
    live.configure({"name": "broken", "when": "manual", "command": "false", "notify": [hook.url]})
    a, b = start(live, http, 2)
    number = a.data("POST", "/v1/timetable/broken/run")["id"]
    start(live, http, 1)[0].process.stop()
    [delivery] = until(lambda: b.data("GET", f"/v1/runs/{number}").get("deliveries"))
    assert (delivery["fate"], [message["id"] for message in hook.taken]) == ("delivered", [number])


def test_imports_are_stored_once_and_a_disable_stands(live, database_url, http):
    live.environment["SCHEDSUP_DATABASE_URL"] = database_url
    names = [f"in{number}" for number in range(8)]
    live.write("in.json", json.dumps([body(scheduleId=name) for name in names]))
    live.configure(sessions=SESSIONS, schedules={"imports": ["in.json"]})
    a, b = start(live, http, 2)
    listed = b.data("GET", "/v1/schedule")["schedules"]
    assert {each["scheduleId"]: each["revision"] for each in listed} == dict.fromkeys(names, 0)
    a.data("POST", "/v1/timetable/in0/disable")

    live.write("in.json", json.dumps([body(scheduleId=name, prompt="New.") for name in names]))
    race([a, b], 2, lambda replica, _: replica.data("POST", "/v1/reload"))
    [c] = start(live, http, 1)
    disabled = c.data("GET", "/v1/schedule/in0")
    assert (disabled["prompt"], disabled["enabled"], disabled["revision"]) == ("New.", False, 2)
    assert (c.output_of("in1"), c.data("GET", "/v1/schedule/in1")["revision"]) == ("New.", 1)
    for replica in (a, b, c):
        replica.process.stop()
    logs = [replica.process.events("resource.imported") for replica in (a, b, c)]
    assert sum(map(len, logs)) == 2 * len(names)


def test_commands_work_with_no_replica_running(live, database_url):
    live.write("in.json", json.dumps(body(scheduleId="imported")))
    eager = once("eager", command="true")
    tables = {"schedules": {"imports": ["in.json"]}, "server": {"database_url": database_url}}
    live.configure(*ENTRIES, eager, sessions=SESSIONS, **tables)
    assert live.cli("schedule", "run", "imported").stdout == "Look around."
    (file := live.write("r.json", json.dumps(body(prompt="Mine.")))).chmod(0o600)
    live.cli("schedule", "create", "r", "--file", file)
    assert live.cli("schedule", "run", "r").stdout == live.cli("logs", "r").stdout == "Mine."
    live.cli("schedule", "delete", "r")
    live.cli("schedule", "disable", "hello")
    assert "disabled" in live.cli("schedule", "run", "hello", code=1).stderr
    for command in (["tick"], ["install-tick", "--print"]):
        assert "schedsup run" in live.cli(*command, code=1).stderr

    assert [record["schedule"] for record in live.json("history")] == ["r", "imported"]
    status = live.json("status")
    assert (status["supervisor"], status["replicas"], status["enabled"]) == ("stopped", [], 6)
    assert not (live.state_dir / "journal.db").exists()


def test_a_run_of_a_command_with_no_replica_is_cancelled_from_another_machine(live, database_url):
    live.configure(*ENTRIES, sessions=SESSIONS, server={"database_url": database_url})
    running = live.spawn(*SCHEDSUP, "schedule", "run", "slow")
    pid = live.pid_in("pid")
    assert live.json("cancel", "slow", "--state-dir", "other")["error_code"] == "cancelled"
    assert (running.wait(), running.stdout, is_alive(pid)) == (1, "begun\n", False)


@pytest.mark.parametrize(
    ("password", "command", "code"),
    [
        ("hunter2", "run", 1),
        ("hunter2", "history", 1),
        ("hunter2%zz", "status", 2),
        ("x@hunter2", "check", 2),
        ("hunter2/x", "check", 2),
    ],
)
def test_no_error_quotes_the_password(live, database_url, password, command, code):
    url = database_url.replace(urlsplit(database_url).password, password)
    live.configure(server={"database_url": url})
    failed = live.cli(command, code=code)
    said = failed.stdout + failed.stderr
    assert ("database" in said, "hunter2" in said, "Traceback" in said) == (True, False, False)
