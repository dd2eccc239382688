from contextlib import closing

import pytest

pytest.register_assert_rewrite("fleet")


@pytest.fixture
def fleet(live, postgres, database_url):
    from fleet import Fleet  # which needs psycopg

    with closing(Fleet(live, postgres.port, database_url)) as fleet:
        yield fleet
