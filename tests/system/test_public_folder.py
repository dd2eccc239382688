import sys

from live import until
from schedsup_actors.system import public_folder

HOLD = """
import pathlib, sys, time
from schedsup_actors.system import public_folder

public_folder._PARENT = pathlib.Path(sys.argv[1])
with public_folder.public_folder() as folder:
    (folder / "settings.json").touch()
    print(folder.name, flush=True)
    time.sleep(999)
"""


def test_making_a_folder_removes_only_those_of_dead_processes(live, monkeypatch):
    parent = live.folder
    monkeypatch.setattr(public_folder, "_PARENT", parent)
    alive, dead = (live.spawn(sys.executable, "-c", HOLD, parent) for _ in range(2))
    until(lambda: alive.stdout.endswith("\n") and dead.stdout.endswith("\n"))
    dead.kill()
    (parent / "schedsup-database").mkdir(0o711)
    (parent / "schedsup-12345678.held").symlink_to("schedsup-database")
    others = {alive.stdout.strip(), "schedsup-database", "schedsup-12345678.held"}
    with public_folder.public_folder() as folder:
        assert {path.name for path in parent.iterdir()} == others | {folder.name}
    assert {path.name for path in parent.iterdir()} == others
