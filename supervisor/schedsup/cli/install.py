"""`schedsup install-tick` and `uninstall-tick`."""

from pathlib import Path

import click

from schedsup.cli.options import project_options
from schedsup.cli.output import say

_scheduler_option = click.option(
    "--scheduler",
    type=click.Choice(["crontab", "launchd", "schtasks"], case_sensitive=False),
    help="By default launchd on macOS, schtasks on Windows, and crontab elsewhere.",
)


@click.command("install-tick")
@click.option("--print", "only_print", is_flag=True, help="Show the entry, and change nothing.")
@_scheduler_option
@project_options
def install_tick(
    config: Path | None, state_dir: Path | None, only_print: bool, scheduler: str | None
) -> None:
    """Have the host call `tick` each minute, so that no supervisor is needed.

    The entry keeps today's PATH and TZ. Install again to bring them up to date.
    """
    from schedsup import host
    from schedsup.runtime.connect import apply_config, config_if_shared
    from schedsup.runtime.tick import require_embedded
    from schedsup.state.project import Project

    project = Project.locate(config, state_dir).require_config()
    if shared := config_if_shared(project):
        require_embedded(shared)
    scheduler = scheduler or host.native_scheduler()
    installer, tick = host.INSTALLERS[scheduler], host.tick_of(project)
    if warning := host.privacy_warning(project, scheduler):
        say(f"Warning: {warning}", err=True)
    if only_print:
        entry = installer.render(tick)
        say(entry.text.rstrip("\n"))
        if entry.launcher:
            say(f"\nIt starts {entry.launcher.path}:\n\n{entry.launcher.text}", err=True)
        return
    project.make_state_dir()
    apply_config(project)
    installer.install(tick)
    host.remember(tick, scheduler)
    say(f"Installed {tick.label}: {scheduler} now ticks {project.config_path} each minute.")
    say(f"Its log is {project.state_dir / host.LOG_NAME}.")


@click.command("uninstall-tick")
@_scheduler_option
@project_options
def uninstall_tick(config: Path | None, state_dir: Path | None, scheduler: str | None) -> None:
    """Remove this project's entry from the host. Runs in progress go on."""
    from schedsup import host
    from schedsup.config import config_or_default

    path = config_or_default(config)  # it may be gone already
    scheduler, label = scheduler or host.native_scheduler(), host.label_of(path)
    found = host.INSTALLERS[scheduler].uninstall(label)
    host.forget(label, scheduler)
    if found:
        say(f"Removed {label} from {scheduler}.")
    else:
        say(f"No tick for {path} is installed in {scheduler}.")
