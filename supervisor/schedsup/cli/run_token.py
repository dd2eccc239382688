"""Connects to `schedule_self` from inside a run: the owner's socket, and the run's token.

For a run with a `user`, SCHEDSUP_STATE_DIR names the folder of the `RunSocket`.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from schedsup.service.core import Service
from schedsup.state.project import Project
from schedsup.web.client import over_socket
from schedsup_actors.model.errors import RequestError


@asynccontextmanager
async def as_this_run() -> AsyncIterator[tuple[Service, str]]:
    """The service, and the token to give it."""
    token, state_dir = os.environ.get("SCHEDSUP_RUN_TOKEN"), os.environ.get("SCHEDSUP_STATE_DIR")
    if not token or not state_dir:
        message = "this works only inside a run whose session has schedule_self = true"
        raise RequestError(message, code="unauthorized")
    async with over_socket(Project.at(None, state_dir), token) as service:
        yield service, token
