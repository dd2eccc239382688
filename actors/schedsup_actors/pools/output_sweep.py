"""Keeps the output folder within its limits of age and size."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import trio

from schedsup_actors.model.definitions import Limits
from schedsup_actors.pools.worker_process import PoolContext
from schedsup_actors.store.output import sweep_output
from schedsup_actors.system.threads import in_thread

SWEEP_CHECK_S = 1.0
SWEEP_PERIOD_S = 600.0


async def keep_sweeping(
    folder: Path, limits: Limits, context: PoolContext, expired_ms: Callable[[], int]
) -> None:
    margin = limits.output_total_bytes // 10  # swept down to 90%, and again before it is full
    marker = folder.with_suffix(".swept")  # so that not every tick pays for a sweep
    is_due = not marker.exists() or abs(time.time() - marker.stat().st_mtime) > SWEEP_PERIOD_S
    while True:
        if is_due:
            context.output_bytes = 0
            room = limits.output_total_bytes - margin
            await in_thread(sweep_output, folder, expired_ms() / 1000, room)
            with suppress(OSError):
                marker.touch(0o600)
        with trio.move_on_after(SWEEP_PERIOD_S):
            while context.output_bytes <= margin:
                await trio.sleep(SWEEP_CHECK_S)
        is_due = True
