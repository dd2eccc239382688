"""Fixtures that load a config from text. A folder's conftest imports them."""

import textwrap

import pytest

from schedsup.config import ConfigError, load_config


@pytest.fixture
def load(tmp_path):
    def load(text, suffix="toml", **environ):
        path = tmp_path / f"schedules.{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return load_config(path, {"TZ": "Europe/Paris", **environ})

    return load


@pytest.fixture
def entry(load):
    """The schedule that these keys make, under whatever else the file holds."""

    def entry(keys, above="", when="@daily", **environ):
        text = f'{above}\n[[entries]]\nname = "job"\nwhen = "{when}"\n{keys}\n'
        return load(text, **environ).schedules["job"]

    return entry


@pytest.fixture
def refusal():
    def refusal(attempt, *args, **kwargs):
        with pytest.raises(ConfigError) as caught:
            attempt(*args, **kwargs)
        return caught.value

    return refusal
