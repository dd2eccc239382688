"""Proxies and certificates, for `url` runs, alerts and `--url` commands alike."""

import select
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from live import SCHEDSUP, once
from schedsup_actors.system.http_client import MAX_RETRY_AFTER_MS, is_excluded, retry_after_ms

NOON = "Sat, 02 Jan 2027 12:00:00 GMT"


@pytest.mark.parametrize(
    ("no_proxy", "excluded", "proxied"),
    [
        ("127.0.0.0/8", ["127.1.2.3"], ["128.0.0.1", "::1", "127.example"]),
        ("[::1], fd00::/8", ["::1", "fd12::5"], ["::2", "fe80::1", "127.0.0.1"]),
        ("::1 10.1.2.3/16", ["0:0::1", "10.1.9.9"], ["10.2.0.1"]),
        ("Shop.test,.blog.test", ["shop.test.", "a.shop.test", "blog.test"], ["myshop.test"]),
        ("*.shop.test,http://blog.test", ["a.shop.test", "blog.test"], ["test"]),
        ("a.test:80,b.test:81,[::1]:80,[::2]:81", ["a.test", "::1"], ["b.test", "::2"]),
        ("0.1,.,[,1.2.3.4/99,,", [], ["10.0.0.1", "a.test", "1.2.3.4"]),
        ("*", ["a.test", "::1"], []),
    ],
)
def test_no_proxy(no_proxy, excluded, proxied):
    assert [host for host in excluded + proxied if is_excluded(host, 80, no_proxy)] == excluded


@pytest.mark.parametrize(
    ("value", "wait_ms"),
    [
        ("30", 30_000),
        ("0.5", 500),
        ("Sat, 02 Jan 2027 12:00:45 GMT", 45_000),
        ("Saturday, 02-Jan-27 12:00:45 GMT", 45_000),
        ("Sat Jan  2 12:00:45 2027", 45_000),
        ("Sat, 02 Jan 2027 11:00:00 GMT", 0),
        ("9" * 5000, MAX_RETRY_AFTER_MS),
        ("Sat, 02 Jan 99999999999 12:00:00 GMT", None),
        *((value, None) for value in ("", "-1", "nan", "soon")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_retry_after(value, wait_ms):
    assert retry_after_ms({"Retry-After": value, "Date": NOON}) == wait_ms


@contextmanager
def serving(server):
    with server:
        server.daemon_threads, server.heard = True, []
        server.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


class Socks(StreamRequestHandler):
    """SOCKS 5, to 127.0.0.1 only."""

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        port = int.from_bytes(self.rfile.read(10)[-2:])
        self.server.heard.append(port)
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


class Accept(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.heard.append(self.path)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def secure(live, tmp_path):
    """An https server, and its own authority in `authority`."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1", *files], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Accept)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        live.environment.pop(name, None)
    with serving(server):
        server.authority, server.url = certificate, f"https://127.0.0.1:{server.port}"
        urls = [f"{server.url}/notify", f"jsons://127.0.0.1:{server.port}/apprise"]
        topics = ["success", "failure"]
        live.configure(once("job", url=f"{server.url}/run", notify=urls, notify_on=topics))
        yield server


def use_each_client(live, secure, *prefix, **env):
    tick = live.spawn(*prefix, *SCHEDSUP, "tick", env=env)
    env |= {"SCHEDSUP_TOKEN": "t" * 40}
    command = live.spawn(*prefix, *SCHEDSUP, "status", "--url", secure.url, env=env)
    assert tick.wait() == 0, tick.stderr
    command.wait()
    return command


@pytest.mark.parametrize(("no_proxy", "proxied"), [("[::1],fd00::/8", 4), ("[::1],127.0.0.0/8", 0)])
def test_a_socks_proxy_is_used_unless_no_proxy_has_the_address(live, secure, no_proxy, proxied):
    with serving(ThreadingTCPServer(("127.0.0.1", 0), Socks)) as socks:
        proxy = {"ALL_PROXY": f"socks5://127.0.0.1:{socks.port}", "NO_PROXY": no_proxy}
        use_each_client(live, secure, SSL_CERT_FILE=str(secure.authority), **proxy)
    assert len(secure.heard) == 4
    assert socks.heard == [secure.port] * proxied


def test_an_unknown_authority_is_refused_and_named_as_the_cause(live, secure):
    command = use_each_client(live, secure)
    assert secure.heard == []
    [record] = live.json("history")
    causes = [live.cli("logs", "job").stdout, *(each["error"] for each in record["deliveries"])]
    causes.append(command.stderr)
    assert ["the certificate is not trusted" in cause for cause in causes] == [True] * 4


def test_an_authority_in_the_systems_store_is_trusted(live, secure):
    """The store is replaced in a mount namespace of the test's own."""
    store = ssl.get_default_verify_paths().openssl_cafile
    script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    prefix += [secure.authority, store]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this machine allows no mount namespace, or has no store")
    use_each_client(live, secure, *prefix)
    assert len(secure.heard) == 4
