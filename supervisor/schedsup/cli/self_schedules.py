"""`schedsup schedule self` and `schedsup mcp`: the `schedule_self` tool."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from schedsup.cli.options import json_option, narrowing_options, project_options, read_prompt
from schedsup.cli.output import print_json, say
from schedsup_actors.model.errors import SchedsupError

if TYPE_CHECKING:
    from schedsup.service.views import SelfScheduleView


@click.command("self")
@click.argument("name", required=False)
@click.option("--when", help="Such as `in 10m`, `at 2027-03-01 09:00` or `every 1h`.")
@click.option("--prompt-file", type=click.File("rb"), help="- is stdin.")
@narrowing_options
@click.option("--catch-up", metavar="POLICY", help="once, skip, all or a number.")
@click.option("--list", "listing", is_flag=True, help="List this session's self-schedules.")
@click.option("--cancel", is_flag=True, help="Cancel the one of this NAME.")
@json_option
@project_options
def self_(
    name: str | None,
    when: str | None,
    prompt_file: BinaryIO | None,
    listing: bool,
    cancel: bool,
    as_json: bool,
    **keys: Any,
) -> None:
    """From inside a run, schedule a later one in the same session."""
    import trio

    from schedsup.cli.run_token import as_this_run
    from schedsup.entries.requests import SelfScheduleRequest

    prompt = read_prompt(prompt_file) if prompt_file else None

    async def ask() -> None:
        async with as_this_run() as (service, token):
            if listing:
                found = await service.self_schedules(token)
                print_json(found) if as_json else say("\n".join(map(_line, found)) or "None.")
            elif cancel and name:
                await service.cancel_self(token, name)
                print_json({"cancelled": True}) if as_json else say(f"Cancelled {name}.")
            elif name and when and prompt is not None:
                request = SelfScheduleRequest(name, when, prompt, **keys)
                made = await service.schedule_self(token, request)
                print_json(made) if as_json else say("\n".join([_line(made), *made.narrowed]))
            else:
                raise click.UsageError("give NAME, --when and --prompt-file; or --list or --cancel")

    trio.run(ask)


def _line(view: "SelfScheduleView") -> str:
    upcoming = f"{view.next_utc} ({view.next_local})" if view.next_utc else "as soon as it can"
    return f"{view.name} runs {upcoming}, {view.mode}"


@click.command()
@project_options
def mcp() -> None:
    """From inside a run, serve schedule_self over MCP's stdio."""
    if find_spec("mcp") is None:
        raise SchedsupError("this needs the MCP SDK: install schedsup with its extra, [mcp]")
    from schedsup.cli.mcp_server import serve

    serve()
