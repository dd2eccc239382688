"""Readers of the alert keys. A URL is a secret, so a message gives only its position."""

import logging
import re
from functools import lru_cache
from typing import get_args

from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup_actors.model.definitions import Topic
from schedsup_actors.model.jobs import Secret

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://.*", re.DOTALL)
# Apprise's own URLs hold commas and spaces, so only what starts like a URL starts the next one.
_BETWEEN_URLS = re.compile(r"(?<![\s,])[\s,]++(?=[A-Za-z][A-Za-z0-9+.-]*+://|\$\{)")

topics = values.choices(*get_args(Topic))


def urls(value: object) -> tuple[Secret, ...]:
    """A list, or text with one URL or several."""
    if isinstance(value, str):
        value = [] if value.strip().lower() == "none" else _BETWEEN_URLS.split(value.strip())
    if not isinstance(value, list | tuple):
        raise values.wrong_type(value, "a list of URLs", 'write it as ["https://host/path"]')
    return tuple(map(values.secret, value))


def check_notify_url(url: str) -> None:
    if not (match := _URL.fullmatch(url)):
        raise Invalid("is not a URL", 'write it as "https://host/path", or as one of Apprise\'s')
    if match[1].lower() in ("http", "https"):
        values.check_http_url(url)
        return
    try:
        known = _apprise_knows(url)
    except ImportError:
        fix = "install it with: pip install 'schedsup[apprise]'"
        raise Invalid("is not http or https, so it needs Apprise", fix) from None
    if not known:
        raise Invalid("is not one that Apprise knows", "compare it with Apprise's documentation")


@lru_cache(maxsize=1024)
def _apprise_knows(url: str) -> bool:
    import apprise

    def hide(_: logging.LogRecord) -> bool:
        return False  # its complaints quote the URL

    logger = logging.getLogger("apprise")
    logger.addFilter(hide)
    try:
        return apprise.Apprise.instantiate(url) is not None
    except Exception:  # each of its plugins parses in its own way, and may quote the URL
        return False
    finally:
        logger.removeFilter(hide)
