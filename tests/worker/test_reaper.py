"""Ending a run's processes, in a process that is itself short of something."""

import sys

from live import is_alive

SHORT_OF_DESCRIPTORS = """
    import os, resource, sys, threading
    from contextlib import suppress
    from schedsup_actors.system.processes import Reaper, ProcessSet

    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    taken, gone = [], threading.Event()
    with suppress(OSError):
        while True:
            taken.append(os.dup(0))
    Reaper(grace_s=5).end(ProcessSet(group=int(sys.argv[1])), gone.set)
    assert not gone.wait(0.2)
    for descriptor in taken:
        os.close(descriptor)
    assert gone.wait(30)
"""


def test_with_no_descriptor_left_it_neither_gives_up_nor_says_that_they_are_gone(live):
    victim = live.spawn("sleep", "600")
    reaper = live.spawn(sys.executable, live.write("reap.py", SHORT_OF_DESCRIPTORS), victim.pid)
    assert (reaper.wait(), reaper.stderr) == (0, "")
    assert not is_alive(victim.pid)
