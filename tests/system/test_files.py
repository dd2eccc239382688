import errno
import os
import sys
from functools import partial

import pytest

from schedsup_actors.system.files import write_atomically

fcntl = pytest.importorskip("fcntl")

F_FULLFSYNC = 51  # from macOS's <sys/fcntl.h>


@pytest.mark.parametrize("is_supported", [True, False])
@pytest.mark.parametrize(
    "write",
    [partial(write_atomically, keep_access=True), write_atomically],
)
def test_on_macos_a_file_and_its_folder_get_a_full_fsync(
    tmp_path, monkeypatch, write, is_supported
):
    asked = []

    def control(descriptor, command):
        asked.append((os.fstat(descriptor).st_ino, command))
        if not is_supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")

    with monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
        macos.setattr(fcntl, "fcntl", control)
        write(path := tmp_path / "file", b"kept")

    assert asked == [(path.stat().st_ino, F_FULLFSYNC), (tmp_path.stat().st_ino, F_FULLFSYNC)]
    assert path.read_bytes() == b"kept"
