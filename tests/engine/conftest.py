import pytest

from rig import open_rig


@pytest.fixture
def capacity():
    """Of every channel. At 1, any cycle of waits among the actors shows as a deadlock."""
    return 1


@pytest.fixture
async def rig(capacity):
    async with open_rig(capacity) as rig:
        yield rig
