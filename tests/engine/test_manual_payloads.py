import pytest

from rig import MINUTE, entry
from schedsup.service.views import RunRequest
from schedsup_actors.model.errors import RequestError


async def test_a_manual_runs_payload_outlasts_a_wait_and_a_crash(autojump_clock, rig):
    rig.workers.takes_s["a"] = MINUTE
    await rig.start(entry("a", "manual", overlap="queue-one", payload="usual"))
    await rig.service.trigger("a")
    await rig.until(1)
    waiting = await rig.service.trigger("a", RunRequest(payload={"x": 1, "y": "sesame"}), "key")
    await rig.restart(crash=True)
    await rig.until(5 * MINUTE)
    payloads = [attempt.launch.job.payload.text for attempt in rig.attempts()]
    assert payloads == ['"usual"', '{"x":1,"y":"sesame"}']
    again = await rig.service.trigger("a", RunRequest(payload={"y": "sesame", "x": 1}), "key")
    assert (again.id, waiting.disposition) == (waiting.id, "queued")
    with pytest.raises(RequestError, match="different request"):
        await rig.service.trigger("a", RunRequest(payload={"x": 2}), "key")
    assert "sesame" not in repr([rig.records(), rig.events, await rig.service.history()])
