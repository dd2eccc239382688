"""`schedsup check`."""

import click

from schedsup.cli.options import MISUSED, given_project, json_option, project_options
from schedsup.cli.output import print_json


@click.command()
@json_option
@project_options
def check(as_json: bool) -> None:
    """Validate the config, and show each schedule in words.

    Lists every error at once. Neither reads nor writes the state.
    """
    from schedsup.cli.check_report import print_report, schedule_reports
    from schedsup.config import ConfigError

    try:
        loaded = given_project().require_config().load()
        if loaded.imports:
            from schedsup.contract.imports import step_problems

            if problems := step_problems(loaded.imports):
                raise ConfigError(problems)
    except ConfigError as error:
        if not as_json:
            raise
        print_json({"ok": False, "problems": error.problems})
        raise click.exceptions.Exit(MISUSED) from None
    reports = schedule_reports(loaded)
    if as_json:
        print_json({"ok": True, "config": str(loaded.path), "schedules": reports})
    else:
        print_report(loaded, reports)
