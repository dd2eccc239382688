"""`schedsup dashboard`."""

import os
import sys
from pathlib import Path

import click

from schedsup.cli.options import (
    project_options,
    read_address,
    remote,
    token_file_option,
    url_option,
)
from schedsup.runtime.pid1 import fork_if_pid1


def _read_origin(ctx: click.Context, _: click.Parameter, text: str | None) -> str | None:
    from schedsup.entries.problems import Invalid
    from schedsup.entries.values import origin

    try:
        return None if text is None else origin(text)
    except Invalid as fault:
        raise click.BadParameter(f"it {fault.message}; {fault.fix}") from None


@click.command()
@url_option
@token_file_option
@click.option(
    "--listen", metavar="HOST:PORT", required=True, callback=read_address, help="Where to serve it."
)
@click.option(
    "--dashboard-token-file",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    envvar="SCHEDSUP_DASHBOARD_TOKEN_FILE",
    help="Holds the credential for logging in; by default one is made in the state folder.",
)
@click.option(
    "--public-origin", metavar="ORIGIN", callback=_read_origin, help="Its address behind a proxy."
)
@click.option("--shows-output", is_flag=True, help="Show the output of runs that had a prompt.")
@project_options
def dashboard(
    url: str | None,
    token_file: Path | None,
    listen: tuple[str, int],
    dashboard_token_file: Path | None,
    public_origin: str | None,
    shows_output: bool,
    config: Path | None,
    state_dir: Path | None,
) -> None:
    """Serve the dashboard in front of a remote supervisor."""
    if not url:
        raise click.UsageError("give --url; `schedsup run --listen` serves its own dashboard")
    fork_if_pid1()

    import trio

    from schedsup.config import Server
    from schedsup.dashboard.site import VARIABLE, find_credential
    from schedsup.runtime.logs import stream_sink
    from schedsup.runtime.remote_dashboard import serve
    from schedsup.state.project import Project

    token = remote(url, token_file).token
    project = Project.locate(config, state_dir)
    if dashboard_token_file is None and VARIABLE not in os.environ:
        project.make_state_dir()
    credential = find_credential(project.state_dir, dashboard_token_file, token)
    settings = Server(public_origin=public_origin, dashboard_shows_output=shows_output)
    with stream_sink(sys.stdout.fileno(), None) as sink:
        trio.run(serve, url, token, listen, settings, credential, sink)
