"""A fork server: a Python that has imported schedsup, and forks a process for each command.

Imports are most of what a short command costs. A fork is a process like any other, with its own
session, folder, environment, output, signals and exit status. Only its start and its exit are not
the interpreter's own, so a test of those passes `fork=False` to `Live.spawn`.
"""

import atexit
import ctypes
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib import import_module

MARK = "LIVE_TEST_MARK"
MARK_LENGTH = 16
_MAX_REQUEST_BYTES = 1 << 17
# The interpreter and the loader read these once, so a fork cannot have other values of them.
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "MALLOC_")
_PRELOADED = (
    "schedsup.cli",
    "schedsup.cli.check_report",
    "schedsup.cli.tables",
    "schedsup.cli.tick_log",
    "schedsup.cli.transcripts",
    "schedsup.config.editing",
    "schedsup.config.toml_file",
    "schedsup.runtime.connect",
    "schedsup.runtime.daemon",
    "schedsup.runtime.tick",
    "schedsup.api.app",
    "schedsup.dashboard.app",
    "schedsup.web.client",
    "schedsup.web.server",
    "schedsup.monitoring.exposition",
    "schedsup.cluster.backend",
    "schedsup_actors.pools.app_pool",
    "schedsup_actors.pools.async_pool",
    "schedsup_actors.pools.python_pool",
    "schedsup_actors.pools.shared_pool",
    "psutil",
    "psycopg",
    "psycopg_pool",
    "pendulum",
    "rich.table",
    "structlog",
    "tzlocal",
)


def _read_at_start(environment):
    return frozenset(item for item in environment.items() if item[0].startswith(_READ_AT_START))


class Fork:
    """The part of `Popen` that tests use. The server is its parent, and reports its exit."""

    def __init__(self, reports):
        self._reports = reports
        self._lock = threading.Lock()
        self.returncode = None
        self.pid = int(reports.recv(32))

    def poll(self):
        with self._lock:
            if self.returncode is None:
                with suppress(BlockingIOError):
                    self.returncode = int(self._reports.recv(32, socket.MSG_DONTWAIT))
                    self._reports.close()
        return self.returncode

    def wait(self, timeout):
        deadline_s = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline_s:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
            time.sleep(0.005)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkServers:
    """One for each of these environments' settings of Python and the locale. Linux only."""

    def __init__(self, *environments):
        self._served = set(map(_read_at_start, environments))
        self._servers = {}
        self._lock = threading.Lock()

    def can_fork(self, environment):
        return MARK in environment and _read_at_start(environment) in self._served

    def fork(self, arguments, cwd, env, stdout, stderr):
        """Start Python with these arguments, which begin with `-m MODULE` or `-c CODE`."""
        request = json.dumps([arguments, str(cwd), {k: str(v) for k, v in env.items()}]).encode()
        assert len(request) <= _MAX_REQUEST_BYTES
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, self._lock:
            descriptors = [theirs.fileno(), stdout.fileno(), stderr.fileno()]
            socket.send_fds(self._requests(_read_at_start(env)), [request], descriptors)
        return Fork(ours)

    def _requests(self, variables):
        if variables not in self._servers:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                self._servers[variables] = (
                    ours,
                    subprocess.Popen(
                        [sys.executable, __file__, str(theirs.fileno())],
                        env={**dict(variables), MARK: "-" * MARK_LENGTH},
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        pass_fds=[theirs.fileno()],
                        start_new_session=True,  # it must outlive Ctrl-C, to report the last exits
                    ),
                )
        return self._servers[variables][0]

    def close(self):
        for requests, server in self._servers.values():
            requests.close()
            server.wait()


def _serve(requests):
    """Returns in each fork, with what it was asked. The server exits when its client is gone."""
    reports = {}
    exits, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if exits in select.select([requests, exits], [], [])[0]:
            exits.recv(4096)
            while reports and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with reports.pop(ended[0]) as report, suppress(BrokenPipeError):
                    report.send(b"%d" % os.waitstatus_to_exitcode(ended[1]))
            continue
        request, descriptors, _, _ = socket.recv_fds(requests, _MAX_REQUEST_BYTES, 3)
        if not request:
            os._exit(0)
        report, outputs = socket.socket(fileno=descriptors[0]), descriptors[1:]
        if not (pid := os.fork()):
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for each in (requests, exits, wakeup, *reports.values()):
                each.close()
            return report, outputs, *json.loads(request)
        reports[pid] = report
        for descriptor in outputs:
            os.close(descriptor)


def _enter(report, outputs, cwd, environment):
    """Give this fork what `Popen` and the interpreter's start would have."""
    os.setsid()
    for number, descriptor in enumerate(outputs, 1):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(cwd)
    # /proc shows the environment that the server began with, so the mark is written over there.
    getenv = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
    ctypes.memmove(getenv(MARK.encode()), environment[MARK].encode(), MARK_LENGTH)
    os.environ.update(environment)
    time.tzset()
    tempfile.tempdir = None
    sys.path[0] = os.getcwd()  # noqa: PTH109
    with report:
        report.send(b"%d" % os.getpid())


def _run(option, program, *arguments):
    """Exits as the interpreter does, but frees no module: that would copy the server's pages."""
    sys.argv[:] = option, *arguments
    try:
        if option == "-m":
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            exec(program, {"__name__": "__main__"})
        code = 0
    except SystemExit as stop:
        code = stop.code or 0
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    gc.disable()
    for name in _PRELOADED:
        with suppress(ModuleNotFoundError):  # of an extra
            import_module(name)
    gc.freeze()
    gc.enable()
    report, outputs, arguments, cwd, environment = _serve(socket.socket(fileno=int(sys.argv[1])))
    _enter(report, outputs, cwd, environment)
    _run(*arguments)
