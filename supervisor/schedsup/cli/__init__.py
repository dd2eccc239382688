"""The `schedsup` command. Its modules import the engine on use, so that `--help` is quick."""

from typing import Any

import click
from click.shell_completion import get_completion_class

from schedsup.cli.check import check
from schedsup.cli.dashboard import dashboard
from schedsup.cli.forecast import forecast
from schedsup.cli.init import init
from schedsup.cli.options import FAILED, INTERRUPTED, MISUSED, project_options, refuse_repeats
from schedsup.cli.output import say, say_wrapped
from schedsup.cli.preview import preview
from schedsup.cli.runs import cancel, cost, history, logs
from schedsup.cli.schedule import schedule
from schedsup.cli.schema import schema
from schedsup.cli.self_schedules import mcp
from schedsup.cli.session import session
from schedsup.cli.state import state
from schedsup.cli.suggestions import Group, offering_options
from schedsup.cli.supervisor import health, run, status
from schedsup.cli.tick import install_tick, tick, uninstall_tick
from schedsup_actors.model.errors import RequestError, SchedsupError, one_error

__all__ = ["main"]


class _Main(Group):
    """Turns expected errors into exit codes. A bug keeps its traceback."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            "".join(args).encode()
        except UnicodeError:  # it could be neither stored nor sent
            raise click.UsageError("an argument is not valid Unicode: write it in UTF-8") from None
        if not ctx.resilient_parsing:  # as it is for completion
            refuse_repeats(ctx, args)
        with offering_options():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with offering_options(), one_error():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (Exception, KeyboardInterrupt) as error:
            code = _report(error)
            if code is None:
                raise
        raise click.exceptions.Exit(code)


def _report(error: BaseException) -> int | None:
    from schedsup.config import ConfigError
    from schedsup_actors.timing import TimingError

    match error:
        case KeyboardInterrupt():
            return INTERRUPTED
        case BrokenPipeError():
            raise error  # click ends quietly, and keeps the last flush quiet too
        case ConfigError():
            say(str(error), err=True)
            return MISUSED
        case TimingError() | RequestError(code="invalid_url"):
            say_wrapped(f"Error: {error}", err=True)
            return MISUSED
        case SchedsupError() | OSError():
            say_wrapped(f"Error: {error}", err=True)
            return FAILED
    return None


@click.group(
    cls=_Main,
    commands=[
        cancel,
        check,
        cost,
        dashboard,
        forecast,
        health,
        history,
        init,
        install_tick,
        logs,
        mcp,
        preview,
        run,
        schedule,
        schema,
        session,
        state,
        status,
        tick,
        uninstall_tick,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="schedsup", message="schedsup %(version)s")
@project_options
def main() -> None:
    """A durable scheduler for AI-agent prompts and ordinary jobs.

    Start with `schedsup init`, then `schedsup run`.
    """


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script for a shell's completion.

    It completes commands and schedules' names. For bash, put this in ~/.bashrc:

    eval "$(schedsup completion bash)"
    """
    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(ctx.find_root().command, {}, "schedsup", "_SCHEDSUP_COMPLETE").source())
