"""A job as an application has them: its module imports Django and SQLAlchemy, and it waits."""

import time

import django.db.models
import django.http  # noqa: F401
import sqlalchemy.orm  # noqa: F401

from stamp import stamp


def wait(number: int) -> None:
    stamp(number)
    time.sleep(1)
