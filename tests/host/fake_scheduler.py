"""Stands in for `crontab`, `launchctl` and `schtasks`. It keeps its entries in ~/registered."""

import plistlib
import sys
from pathlib import Path

home = Path.home()
registered = home / "registered"


def fail(message, status=1):
    print(message, file=sys.stderr)
    sys.exit(status)


if (home / "refuses").exists() and (home / "refuses").read_text() == sys.argv[2]:
    fail("Permission denied")

match sys.argv[1:]:
    case ["crontab", "-l"]:
        if not (registered / "table").exists():
            fail("no crontab for me")
        sys.stdout.buffer.write((registered / "table").read_bytes())
    case ["crontab", "-"]:
        table = sys.stdin.buffer.read()
        if table and not table.endswith(b"\n"):
            fail("new crontab file is missing newline before EOF")
        (registered / "table").write_bytes(table)
    case ["launchctl", "enable", _]:
        pass
    case ["launchctl", "print", service]:
        if not (registered / service.split("/")[2]).exists():
            fail("Could not find service", 113)
    case ["launchctl", "bootout", service]:
        (registered / service.split("/")[2]).unlink()
        (home / "unloading").touch()
    case ["launchctl", "bootstrap", _, path]:
        if (home / "unloading").exists():
            (home / "unloading").unlink()
            fail("Bootstrap failed: 5: Input/output error", 5)
        agent = Path(path).read_bytes()
        with (registered / plistlib.loads(agent)["Label"]).open("xb") as file:
            file.write(agent)
    case ["schtasks", "/Create", "/TN", name, "/XML", path, "/F"]:
        (registered / name).write_bytes(Path(path).read_bytes())
    case ["schtasks", "/Query", "/FO", "CSV", "/NH"]:
        for task in registered.iterdir():
            print(f'"\\{task.name}","N/A","Ready"')
    case ["schtasks", "/Delete", "/TN", name, "/F"]:
        (registered / name).unlink()
    case _:
        fail("bad usage", 64)
