"""`schedsup completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands and schedules' names.

    For bash, put this in ~/.bashrc: eval "$(schedsup completion bash)"
    """
    script = get_completion_class(shell)
    assert script is not None
    click.echo(script(ctx.find_root().command, {}, "schedsup", "_SCHEDSUP_COMPLETE").source())
