"""A body that is past a limit costs a supervisor little memory, and none of its runs."""

from contextlib import closing

import pytest

import excess
from live import Live, every_second


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with closing(Live(tmp_path_factory.mktemp("capped"))) as live:
        live.configure(every_second("beat", command=["true"]))
        options = {"env": {"SCHEDSUP_TOKEN": "t"}, "preexec_fn": excess.cap_memory}
        yield (supervisor := live.start("--listen", "127.0.0.1:0", **options))
        supervisor.stop()
        assert (supervisor.events("api.failed"), supervisor.stderr) == ([], "")
        assert supervisor.events("actor.restarted") == []


@pytest.mark.parametrize("door", excess.DOORS)
@pytest.mark.parametrize("body", excess.BODIES)
def test_an_excessive_body_is_refused_under_a_memory_cap_and_runs_go_on(capped, door, body):
    address = capped.expect("ready")["listen"]
    assert excess.send(address, "t", excess.DOORS[door], body) == excess.BODIES[body][-1]
    runs = len(capped.events("run.finished", state="completed"))
    capped.expect("run.finished", nth=runs + 1, state="completed")
