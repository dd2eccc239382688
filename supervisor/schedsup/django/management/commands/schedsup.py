"""`manage.py schedsup`: the whole command line, with the Django project as its config."""

from argparse import REMAINDER, ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from schedsup.cli import main
from schedsup.cli.options import MISUSED, Embedding
from schedsup.django.config import DjangoConfig, state_dir
from schedsup.entries.problems import ConfigError


class Command(BaseCommand):
    help = "Run and inspect the project's scheduled jobs."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        """Click parses the arguments, but for the two that Django has acted on already."""
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        try:
            _invoke(argv[0], parser.parse_known_args(argv[2:])[1])
        except ConfigError as error:
            self.stderr.write(str(error))
            raise SystemExit(MISUSED) from None

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.run_from_argv([prog_name, subcommand, "--help"])

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def handle(self, *args: str, **options: Any) -> None:
        """For `call_command`."""
        try:
            _invoke("manage.py", args)
        except SystemExit as end:
            if code := end.code:
                raise CommandError(f"schedsup exited with {code}", returncode=int(code)) from None


def _invoke(program: str, args: Sequence[str]) -> None:
    embedding = Embedding(DjangoConfig.current(), state_dir())
    main(args, f"{Path(program).name} schedsup", obj=embedding)
