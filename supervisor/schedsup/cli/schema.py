"""`schedsup schema`."""

import json

import click


@click.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from schedsup.config.schema import config_schema

    click.echo(json.dumps(config_schema(), indent=2))
