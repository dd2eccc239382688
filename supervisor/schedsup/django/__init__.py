"""The Django app: add `schedsup.django` to INSTALLED_APPS."""

from functools import cache
from typing import TYPE_CHECKING

from schedsup.django.declarations import job

if TYPE_CHECKING:
    from schedsup.library.client import Client

__all__ = ["client", "job"]


@cache
def client() -> "Client":
    """This process's client of the project's scheduler, as `settings.SCHEDSUP` describes it."""
    from schedsup.django.config import DjangoConfig, remote, state_dir
    from schedsup.library.client import Client

    if address := remote():
        return Client(url=address.url, token=address.token)
    return Client(config=DjangoConfig.current(), state_dir=state_dir())
