"""Moves a state folder's contents into an empty shared database."""

from contextlib import closing
from functools import partial
from pathlib import Path

import trio

from schedsup.cluster.database import open_journal
from schedsup.config import Config
from schedsup.contract.files import ResourceFiles
from schedsup.service.folder import MOVED
from schedsup.state.backup import require_state
from schedsup.state.catalog import Catalog
from schedsup.state.ownership import AlreadyOwned, ownership
from schedsup.state.project import Project
from schedsup.state.resource_files import load_state, settle_files
from schedsup.state.tree import real_dependencies
from schedsup_actors.clock import system_clock
from schedsup_actors.log import Log
from schedsup_actors.model.errors import RequestError
from schedsup_actors.store.output import list_output, read_output
from schedsup_actors.store.postgres import write_output
from schedsup_actors.store.postgres_connections import PooledConnection
from schedsup_actors.store.postgres_schema import lock_out_replicas
from schedsup_actors.store.sql import Connection
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.system.files import fsync_folder

# A start, a health check or a login leaves items too, but none that anybody would miss.
_HAS_STATE = """SELECT EXISTS (SELECT 1 FROM records) OR EXISTS (SELECT 1 FROM cursors)
    OR EXISTS (SELECT 1 FROM definitions)
    OR EXISTS (SELECT 1 FROM items WHERE kind NOT IN ('probe', 'dashboard', 'clock', 'config'))"""


def move(project: Project, config: Config) -> None:
    """In one transaction. The folder keeps its contents, and is marked as moved."""
    require_state(project)
    with ownership(project) as locks:
        if not locks.try_as_owner():
            raise AlreadyOwned(f"a schedsup is running on {project.state_dir}: stop it first")
        with (
            closing(SqliteJournal.open(project.journal_path)) as source,
            closing(open_journal(config.server)) as target,
        ):
            catalog = Catalog(config)
            _take_in_files(project, catalog, source)
            _end_leftovers(project, catalog, source)
            with target.writing() as db:
                _claim_empty(db)
                source.export(db)
                _copy_output(project.output_dir, db)
                (project.state_dir / MOVED).touch(0o600)  # first, or a crash leaves two states
                fsync_folder(project.state_dir)


def _take_in_files(project: Project, catalog: Catalog, source: SqliteJournal) -> None:
    files = ResourceFiles(project.state_dir)
    load_state(catalog, files, source, repair=False)
    if catalog.problems:
        raise RequestError(f"nothing is copied, because {catalog.problems[0]}")
    settle_files(catalog, files, source, ())


def _end_leftovers(project: Project, catalog: Catalog, source: SqliteJournal) -> None:
    """Of a supervisor that crashed. A replica looks for no process of a run that it takes over."""
    log = Log(lambda *_: None, system_clock)
    dependencies = real_dependencies(project, catalog, source, log, system_clock, str, warm=False)
    running = [record for record in (*source.open_records(), *source.staged()) if record.in_attempt]
    trio.run(partial(dependencies.workers("").reap, running))


def _claim_empty(db: PooledConnection) -> None:
    db.execute("SET LOCAL idle_in_transaction_session_timeout = '1min'")  # a disk may be slow
    if lock_out_replicas(db) or db.execute(_HAS_STATE).fetchall()[0][0]:
        message = "the database has state already, or a replica: copy into an empty one"
        raise RequestError(message, code="target_has_state")


def _copy_output(folder: Path, db: Connection) -> None:
    """With its age, by which it is swept."""
    for name, path in list_output(folder).items():
        body, total = read_output(folder, name, 0)
        write_output(db, name, body, total)
        sql = "UPDATE outputs SET written_ms = ? WHERE ticket = ?"
        db.execute(sql, (path.stat().st_mtime_ns // 1_000_000, name))
