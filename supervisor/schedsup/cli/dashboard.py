"""`schedsup dashboard`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from schedsup.cli.options import (
    FILE,
    given_project,
    project_options,
    read_setting,
    remote,
    token_file_option,
    url_option,
)
from schedsup.runtime.pid1 import fork_if_pid1


@click.command()
@url_option
@token_file_option
@click.option(
    "--listen", metavar="HOST:PORT", required=True, callback=read_setting, help="Where to serve it."
)
@click.option(
    "--dashboard-token-file",
    type=FILE,
    envvar="SCHEDSUP_DASHBOARD_TOKEN_FILE",
    help="Holds the credential for logging in; by default one is made in the state folder.",
)
@click.option(
    "--public-origin", metavar="ORIGIN", callback=read_setting, help="Its address behind a proxy."
)
@click.option(
    "--shows-output",
    "dashboard_shows_output",
    is_flag=True,
    help="Show the output of runs that had a prompt.",
)
@project_options
def dashboard(url: str | None, token_file: Path | None, **server_keys: Any) -> None:
    """Serve the dashboard in front of a remote supervisor."""
    if not url:
        raise click.UsageError("give --url; `schedsup run --listen` serves its own dashboard")
    fork_if_pid1()

    import trio

    from schedsup.cli.plain_log import renderer
    from schedsup.config import Server
    from schedsup.dashboard.site import VARIABLE, find_credential
    from schedsup.runtime.logs import stream_sink
    from schedsup.runtime.remote_dashboard import serve

    token = remote(url, token_file).token
    project = given_project()
    settings = Server(**server_keys)
    if settings.dashboard_token_file is None and VARIABLE not in os.environ:
        project.make_state_dir()
    credential = find_credential(project.state_dir, settings.dashboard_token_file, token)
    with stream_sink(sys.stdout.fileno(), renderer(None)) as sink:
        trio.run(serve, url, token, settings, credential, sink)
