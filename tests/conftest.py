from contextlib import closing

import pytest

pytest.register_assert_rewrite("live")

from live import Live  # noqa: E402


@pytest.fixture
def live(tmp_path):
    with closing(Live(tmp_path)) as project:
        yield project
