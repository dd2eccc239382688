"""The examples, and the real web servers that serve them on loopback."""

import shutil
import socket
import sys
from contextlib import contextmanager

import httpx

from live import PATIENCE_S
from pages import ROOT


def copy_example(live, name):
    leftovers = shutil.ignore_patterns(".schedsup", "__pycache__", "*.sqlite3", "*.txt")
    shutil.copytree(ROOT / "examples" / name, live.folder, ignore=leftovers, dirs_exist_ok=True)


@contextmanager
def serving(live, program, *arguments, env=None):
    """Yields the server and a client. Each request connects anew, so any process may get it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, port = listener.fileno(), listener.getsockname()[1]
        bind = {"uvicorn": f"--fd={descriptor}", "gunicorn": f"--bind=fd://{descriptor}"}[program]
        env = {"HOME": str(live.folder), "XDG_RUNTIME_DIR": str(live.folder), **(env or {})}
        argv = (sys.executable, "-m", program, bind, *arguments)
        server = live.spawn(*argv, env=env, pass_fds=[descriptor])
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"Connection": "close"},
        timeout=PATIENCE_S,
        trust_env=False,
    ) as client:
        yield server, client
