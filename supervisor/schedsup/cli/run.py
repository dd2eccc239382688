"""`schedsup run`."""

from pathlib import Path
from typing import Literal

import click

from schedsup.cli.options import project_options, read_address
from schedsup.runtime.pid1 import fork_if_pid1


@click.command()
@project_options
@click.option("--listen", metavar="HOST:PORT", callback=read_address, help="Serve the API on TCP.")
@click.option("--drain", metavar="DURATION", help="On a stop, cancel the runs left after this.")
@click.option("--standby", is_flag=True, help="Wait while another supervisor owns the state.")
@click.option("--replace", is_flag=True, help="Take another project's place on the database.")
@click.option(
    "--log-format",
    type=click.Choice(["json", "text"], case_sensitive=False),
    envvar="SCHEDSUP_LOG_FORMAT",
    show_envvar=True,
    help="By default text on a terminal, and otherwise JSON.",
)
def run(
    config: Path | None,
    state_dir: Path | None,
    listen: tuple[str, int] | None,
    drain: str | None,
    standby: bool,
    replace: bool,
    log_format: Literal["json", "text"] | None,
) -> None:
    """Run the supervisor, in the foreground."""
    fork_if_pid1()  # before the imports, so that the reaper stays small

    from schedsup.runtime.daemon import serve
    from schedsup.state.project import Project
    from schedsup_actors.timing import parse_duration

    drain_ms = None if drain is None else parse_duration(drain)
    project = Project.locate(config, state_dir)
    serve(
        project,
        listen=listen,
        drain_ms=drain_ms,
        standby=standby,
        replace=replace,
        log_format=log_format,
    )
