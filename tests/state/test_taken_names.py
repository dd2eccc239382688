"""An entry takes a stored resource's name, and gives it up again."""

import pytest

NAMES = {"on": True, "was-disabled": True, "resting": False}  # whether the resource is enabled


@pytest.mark.parametrize("backend", ["folder", "postgres"])
def test_the_resource_is_back_at_once_as_it_was(served, request, backend):
    live = served.live
    if backend == "postgres":
        live.environment["SCHEDSUP_DATABASE_URL"] = request.getfixturevalue("database_url")

    def resources():
        responses = {name: served.send("GET", f"/v1/schedule/{name}") for name in NAMES}
        return {n: (r.headers.get("etag"), r.json().get("data")) for n, r in responses.items()}

    def is_enabled():
        return {name: served.data("GET", f"/v1/timetable/{name}")["enabled"] for name in NAMES}

    served.start(sessions={"many": {"command": "cat", "per_schedule": True}})
    for name, enabled in NAMES.items():
        served.create(name, enabled=enabled)
    before, config = resources(), live.config.read_text()
    served.process.stop()

    entries = ({"name": name, "when": "@yearly", "command": "true"} for name in NAMES)
    served.start(*entries, sessions={"many": {"command": "cat", "per_schedule": True}})
    assert is_enabled() == dict.fromkeys(NAMES, True)
    live.cli("schedule", "disable", "was-disabled")

    live.write(live.config.name, config)
    served.data("POST", "/v1/reload")

    assert (resources(), is_enabled()) == (before, NAMES)
    ticket = served.data("POST", "/v1/timetable/was-disabled/run")["ticket"]
    served.process.expect("run.finished", ticket=ticket, state="completed")
    assert live.cli("logs", ticket).stdout == "Look around."
    assert served.data("GET", "/v1/status")["problems"] == []
