import traceback

import pytest

from schedsup.contract.limits import ContractLimits
from schedsup.contract.resource import Edit
from schedsup.contract.resource_set import ResourceSet
from schedsup.entries.sessions import SessionCatalog
from schedsup_actors.model.definitions import Session
from schedsup_actors.model.errors import SchedsupError
from schedsup_actors.model.jobs import Command, Place


@pytest.fixture
def sessions():
    place, cat = Place("/"), Command("cat")
    return SessionCatalog(
        [
            Session("s1", "review", place, cat),
            Session("old", "new", place, cat),
            Session("other", "old", place, cat),
            Session("each", "each", place, cat, per_schedule=True),
            Session("lock", "lock", place),
        ]
    )


@pytest.fixture
def body():
    return lambda **keys: {"sessionRef": "s1", "cron": "30 9 * * 1-5", "prompt": "Look.", **keys}


@pytest.fixture
def resource(body):
    def resource(schedule_id="a", **keys):
        return ResourceSet(ContractLimits()).propose(
            Edit("create", schedule_id, body(**keys)), 0, None
        )

    return resource


@pytest.fixture
def refused():
    """The error of a call, once neither it nor any that it chains is seen to hold "hunter2"."""

    def refused(call, *args, **kwargs):
        with pytest.raises(SchedsupError) as caught:
            call(*args, **kwargs)
        error = caught.value
        while error:
            shown = "".join(traceback.format_exception_only(error)) + repr(vars(error))
            assert "hunter2" not in shown
            error = error.__context__
        return caught.value

    return refused
