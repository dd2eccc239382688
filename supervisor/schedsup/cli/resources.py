"""`schedsup schedule create`, `update` and `delete`: contract resources."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from schedsup.cli.options import FILE, Callback, complete_names, json_option, service_options
from schedsup.cli.output import print_json, say

if TYPE_CHECKING:
    from schedsup.contract.resource import Resource, ResourceStatus
    from schedsup.runtime.connect import Target
    from schedsup.service.core import Service

revision_option = click.option(
    "--revision", type=click.IntRange(0), metavar="N", help="Only if it is at this revision."
)
_id = click.argument("schedule_id", metavar="ID", shell_complete=complete_names)


def _file_options(function: Callback) -> Callback:
    file = click.option("--file", type=FILE, help="The resource, as JSON or YAML. Owner-only.")
    prompt = click.option("--prompt-file", type=FILE, help="Its prompt. Owner-only.")
    return file(prompt(function))


@click.command()
@_id
@_file_options
@json_option
@service_options
def create(
    target: "Target", schedule_id: str, file: Path | None, prompt_file: Path | None, as_json: bool
) -> None:
    """Store a new contract resource."""
    from schedsup.contract.resource import Edit
    from schedsup.runtime.connect import call

    if file is None:
        raise click.UsageError("give the resource with --file")
    edit = Edit("create", schedule_id, _read(file, prompt_file))

    async def ask(service: "Service") -> None:
        await _report(service, "Created", await service.edit(edit), as_json)

    call(target, ask)


@click.command()
@_id
@_file_options
@revision_option
@json_option
@service_options
def update(
    target: "Target",
    schedule_id: str,
    file: Path | None,
    prompt_file: Path | None,
    revision: int | None,
    as_json: bool,
) -> None:
    """Replace a contract resource.

    With --prompt-file alone, only its prompt is replaced.
    """
    from msgspec import to_builtins

    from schedsup.contract.resource import edit_of
    from schedsup.runtime.connect import call

    if file is None and prompt_file is None:
        raise click.UsageError("give --file, --prompt-file or both")
    given = _read(file, prompt_file)

    async def ask(service: "Service") -> None:
        current = await service.resource(schedule_id)
        body = given if file else to_builtins(current) | given
        edit = edit_of(current, "update", body, revision)
        await _report(service, "Updated", await service.edit(edit), as_json)

    call(target, ask)


@click.command()
@_id
@revision_option
@json_option
@service_options
async def delete(service: "Service", schedule_id: str, revision: int | None, as_json: bool) -> None:
    """Delete a contract resource. Its history is kept."""
    from schedsup.contract.resource import edit_of

    current = await service.resource(schedule_id)
    await service.edit(edit_of(current, "delete", revision=revision))
    print_json({"deleted": True}) if as_json else say(f"Deleted {schedule_id}.")


def _read(file: Path | None, prompt_file: Path | None) -> dict[str, Any]:
    from schedsup.config.documents import read_document, read_prompt_file, with_prompt_file

    body = {} if file is None else read_document(file, private=True)
    if not isinstance(body, dict):
        raise click.UsageError(f"{file} must hold one schedule, as an object")
    if prompt_file is not None:
        body.pop("promptFile", None)
        return body | {"prompt": read_prompt_file(prompt_file)}
    return with_prompt_file(body, (file or Path()).parent)


async def _report(service: "Service", done: str, stored: "Resource | None", as_json: bool) -> None:
    from schedsup.cli.tables import say_next

    assert stored is not None
    if as_json:
        print_json(stored.masked())
    else:
        say(f"{done} {stored.schedule_id}, at revision {stored.revision}.")
        say_next(await service.schedule(stored.schedule_id))


async def overall_status(service: "Service") -> "ResourceStatus":
    """In the contract's form, but of the schedules of every source."""
    from schedsup.contract.resource import ResourceStatus

    status = await service.status()
    return ResourceStatus(
        timer_runtime=status.supervisor == "running",
        external_timers_supported=True,
        schedule_count=status.schedules,
        enabled_count=status.enabled,
        next_wake_at=status.next_wake_at,
    )
