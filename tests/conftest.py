import gc
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

pytest.register_assert_rewrite("audit", "live", "served")

from fork_server import ForkServers  # noqa: E402
from live import Live  # noqa: E402
from postgres import Postgres  # noqa: E402

# Word such a skip as "NAME is not installed". The other form is that of `importorskip`.
_MISSING_TOOL = re.compile("not installed|could not import")


def pytest_addoption(parser):
    parser.addoption("--no-fork", action="store_true", help="start each command in a new Python")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is loaded here stays, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _fork_servers(request):
    if sys.platform == "linux" and not request.config.getoption("no_fork"):
        Live.fork_servers = (servers := ForkServers(os.environ, {}),)  # agents have a bare one
        request.addfinalizer(servers.close)


@pytest.fixture
def live(tmp_path):
    with closing(Live(tmp_path)) as project:
        yield project


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture
def database_url(postgres):
    postgres.start()  # also if an earlier test left it stopped
    return postgres.create_database()


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        self.server.heard.append((self.path, body))
        self.server.answering.wait()
        if (status := self.server.status) == 200:
            self.server.taken.append(body)
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    """A webhook on loopback. `heard` has each path and body; `taken`, the accepted bodies."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as server:
        server.heard, server.taken = [], []
        server.status, server.answering = 200, threading.Event()
        server.answering.set()
        server.url = f"http://127.0.0.1:{server.server_port}/s3cret"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


@pytest.fixture
def nobody():
    """An account to switch to."""
    if sys.platform == "win32" or os.geteuid() != 0:
        pytest.skip("only root can switch users")
    import pwd

    return pwd.getpwnam("nobody")


@pytest.fixture
def open_tmp_path(nobody):
    """Other users can enter this one, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name).resolve()


@pytest.fixture
def can_run(nobody):
    def check(*argv):
        ids = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        argv = ["/usr/bin/env", *argv]
        return not subprocess.run(argv, capture_output=True, cwd="/", env={}, **ids).returncode

    return check


@pytest.fixture
def open_python(open_tmp_path, can_run):
    """A Python that `nobody` can run: this one, or the system's with this one's packages."""
    if can_run(sys.executable, "-c", "import schedsup"):
        return sys.executable
    name, venv = "python{}.{}".format(*sys.version_info), open_tmp_path / "venv"
    if (system := Path("/usr/bin", name)).exists():
        subprocess.run([system, "-m", "venv", "--without-pip", venv], check=True)
        packages = Path("lib", name, "site-packages")
        line = f"import site; site.addsitedir({str(sys.prefix / packages)!r})"
        (venv / packages / "ours.pth").write_text(line)
    if not can_run(venv / "bin/python", "-c", "import schedsup"):
        pytest.skip("only root can read this Python or this checkout")
    return venv / "bin/python"


def _forbid_skip(report):
    """In CI every tool is installed, so a skip for want of one is a fault."""
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if _MISSING_TOOL.search(reason):
            report.outcome, report.longrepr = "failed", f"CI must have every tool. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
