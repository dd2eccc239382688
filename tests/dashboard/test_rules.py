"""The backend's rules of time, size and address, on a virtual clock."""

import re
from importlib.resources import files

import pytest

from schedsup.dashboard.logins import (
    LIFE_S,
    MAX_CLIENTS,
    MAX_FAILURES,
    Logins,
    MemoryStore,
    Throttle,
)
from schedsup.dashboard.redaction import redact_output
from schedsup.dashboard.site import Site
from schedsup.service.views import OutputChunk


async def test_a_login_ends_with_its_time_its_room_or_its_credential():
    store, now_ms = MemoryStore(capacity=2), 0
    logins = Logins(store, "secret", lambda: now_ms)
    cookies = [await logins.begin() for _ in range(3)]
    now_ms = LIFE_S * 1000 - 1
    assert [await logins.is_live(cookie) for cookie in cookies] == [False, True, True]
    assert not await Logins(store, "changed", lambda: now_ms).is_live(cookies[2])
    now_ms += 1
    assert not await logins.is_live(cookies[2])


def test_a_guesser_waits_out_the_minute_and_others_do_not():
    throttle = Throttle()
    for n in range(MAX_FAILURES):
        throttle.note_failure(f"2001:db8::{n}", 100)
    assert throttle.wait_s("2001:db8::ffff", 115) == 45
    assert throttle.wait_s("2001:db8:1::1", 115) == throttle.wait_s("2001:db8::1", 160) == 0


def test_clients_past_the_limit_share_one_count():
    throttle = Throttle()
    for n in range(MAX_CLIENTS + MAX_FAILURES):
        throttle.note_failure(f"10.0.{n // 256}.{n % 256}", 0)
    assert (throttle.wait_s("10.0.0.0", 0), throttle.wait_s("192.0.2.1", 0)) == (0, 60)


@pytest.mark.parametrize(
    ("site", "own", "foreign"),
    [
        (
            Site("0.0.0.0", "0.0.0.0", 8080),
            ["localhost:9000", "192.0.2.7:9000", "[::1]:9000", "127.0.0.1"],
            ["box:8080", "127.0.0.1.example:8080", "localhost.example", ""],
        ),
        (Site("Box", "192.0.2.7", 80), ["box", "192.0.2.7:80"], ["localhost", "box:81"]),
        (Site("::1", "::1", 8080), ["[::1]:8080", "localhost:8080"], ["[::2]:8080"]),
        (Site("::", "::", 80, "https://a.example"), ["a.example:443"], ["a.example:80", "[::1]"]),
    ],
)
def test_which_hosts_are_its_own(site, own, foreign):
    assert [host for host in own + foreign if site.origin_for(host)] == own


def test_a_character_that_is_half_written_is_left_for_the_next_read():
    output = redact_output(OutputChunk("aé".encode()[:2], 2, False, False), shows_private=False)
    assert (output.text, output.offset) == ("a", 1)


def test_the_page_preloads_just_what_its_first_view_imports():
    static = files("schedsup.dashboard") / "static"
    needed = ["main.js", "overview.js"]
    for name in needed:
        imported = re.findall(r'from "\./(\S+)"', (static / name).read_text())
        needed += [each for each in imported if each not in needed]
    preloaded = re.findall(r'"modulepreload" href=".*/(\S+)"', (static / "index.html").read_text())
    assert sorted(preloaded) == sorted(needed[1:])
