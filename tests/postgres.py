"""A real PostgreSQL on loopback. The `postgres` and `database_url` fixtures give one to a test."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from importlib import import_module, util
from pathlib import Path
from unittest import SkipTest  # not pytest's, since the benchmarks use this too

from live import PATIENCE_S, until

_PGBOUNCER = """[databases]
* = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
default_pool_size = {pool_size}"""


def _programs():
    """The folder of the server's programs, which Debian keeps off the PATH."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if shutil.which("pg_config"):
        folders.append(Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip()))
    for folder in folders:
        if (folder / "initdb").exists():
            return folder
    raise SkipTest("PostgreSQL is not installed")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self, *, durable=False):
        """No test cuts the machine's power, so by default nothing has to reach the disk."""
        if not util.find_spec("psycopg"):
            raise SkipTest("psycopg is not installed")
        self._psycopg = import_module("psycopg")
        self._fsync = "on" if durable else "off"
        self._programs = _programs()
        # Another user cannot enter `tmp_path`, and /tmp may be in memory.
        self._folder = Path(tempfile.mkdtemp(dir="/var/tmp" if durable else "/tmp"))
        self._options = {"cwd": self._folder, "env": {}, "stdin": subprocess.DEVNULL}
        if os.geteuid() == 0:  # it refuses to run as root
            import pwd

            user = pwd.getpwnam("nobody")
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        self.port = _free_port()
        self._password = secrets.token_hex(8)
        self._numbers = itertools.count(1)
        self._server = None
        (self._folder / "password").write_text(self._password)
        (self._folder / "password").chmod(0o644)
        flags = "-D data -U schedsup -A password --pwfile password -E UTF8 --no-sync"
        argv = [self._programs / "initdb", *flags.split()]
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, **self._options)

    def url(self, name):
        return f"postgresql://schedsup:{self._password}@127.0.0.1:{self.port}/{name}"

    def create_database(self, options=""):
        """Return the URL of a new, empty database."""
        name = f"test{next(self._numbers)}"
        with self._psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        """Start it, unless it runs, and wait until it answers."""
        if self._server:
            return
        flags = f"-D data -h 127.0.0.1 -p {self.port} --fsync={self._fsync}".split()
        flags.append("--unix_socket_directories=")
        self._server = self._spawn([self._programs / "postgres", *flags])
        until(lambda: self._answers(self._server, self.url("postgres")))

    def _spawn(self, argv):
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(argv, stdout=log, stderr=log, **self._options)

    def _answers(self, process, url):
        assert process.poll() is None, (self._folder / "log").read_text()
        try:
            self._psycopg.connect(url).close()
        except self._psycopg.OperationalError:
            return False
        return True

    @contextmanager
    def pgbouncer(self, url, pool_size):
        """Yields that database's URL through a PgBouncer in transaction mode."""
        if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
            raise SkipTest("PgBouncer is not installed")
        port = _free_port()
        settings = _PGBOUNCER.format(server=self.port, port=port, pool_size=pool_size)
        for name, text in (("pool.ini", settings), ("users", f'"schedsup" "{self._password}"')):
            (self._folder / name).write_text(text + "\n")
            (self._folder / name).chmod(0o644)
        url = url.replace(f":{self.port}/", f":{port}/")
        with self._spawn([program, "pool.ini"]) as pooler:
            try:
                until(lambda: self._answers(pooler, url))
                yield url
            finally:
                pooler.kill()

    def stop(self):
        """A fast shutdown: it drops its clients, and rolls back what they had open."""
        if self._server:
            self._server.send_signal(signal.SIGINT)
            self._server.wait(PATIENCE_S)
            self._server = None

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)
