"""The jobs of the pipeline. They hand data on through a folder for each day."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from schedsup import Run


def _folder(run: Run) -> Path:
    """Every step of one occurrence has the same date."""
    return Path("staging", run.scheduled_date.isoformat())


def _write(run: Run, name: str, value: object) -> None:
    _folder(run).mkdir(parents=True, exist_ok=True)
    (_folder(run) / f"{name}.json").write_text(json.dumps(value))


def _read(run: Run, name: str) -> Any:
    return json.loads((_folder(run) / f"{name}.json").read_text())


def extract(run: Run) -> None:
    with Path(run.payload["source"]).open(newline="") as file:
        day = run.scheduled_date.isoformat()
        _write(run, "orders", [row for row in csv.DictReader(file) if row["day"] == day])


def revenue(run: Run) -> None:
    _write(run, "revenue", sum(int(order["cents"]) for order in _read(run, "orders")))


def customers(run: Run) -> None:
    _write(run, "customers", len({order["customer"] for order in _read(run, "orders")}))


def load(run: Run) -> None:
    """It replaces the day's row, so a day can be run again."""
    row = (run.scheduled_date.isoformat(), _read(run, "revenue"), _read(run, "customers"))
    with closing(sqlite3.connect("warehouse.db")) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS days (day PRIMARY KEY, cents, customers)")
        db.execute("INSERT OR REPLACE INTO days VALUES (?, ?, ?)", row)


def cleanup(run: Run) -> None:
    for step in run.upstream:
        print(step.name, step.state)
    shutil.rmtree(_folder(run), ignore_errors=True)
