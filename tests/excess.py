"""Inputs that are past a limit. Tests check their refusal, and `python bench refusals` times it."""

import json
import resource
import select
import socket
from http.client import HTTPResponse
from itertools import repeat

from live import PATIENCE_S
from schedsup.contract.limits import ContractLimits
from schedsup.entries.text_files import MAX_CONFIG_BYTES
from schedsup.web.wire import MAX_BODY_BYTES
from schedsup_actors.model.definitions import Limits

MEMORY_BYTES = 1024**3


def cap_memory():
    """For `preexec_fn`."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


def _text(make):
    return lambda path: path.write_text(make())


def _large(path):
    path.write_bytes(b"#\n" * (MAX_CONFIG_BYTES // 2 + 1))


def _alias_bomb():
    levels = (f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30))
    return "\n".join(["l0: &l0 [x]", *levels])


def _many(head, item):
    return _text(lambda: head + "".join(map(item.format, range(Limits().max_entries + 1))))


def _many_resources():
    body = {"sessionRef": "many", "cron": "0 0 1 1 *", "prompt": "Look around."}
    count = ContractLimits().max_schedules + 1
    return json.dumps([body | {"scheduleId": f"r-{n}"} for n in range(count)], indent=1)


# By a file's name: what writes it, and words of its refusal.
_EITHER = {
    "large.yaml": (_large, "larger than"),
    "endless.yaml": (lambda path: path.symlink_to("/dev/zero"), "larger than"),
    "deep.yaml": (_text(lambda: "a: " + "[" * 100_000), "too deeply"),
    "bomb.yaml": (_text(_alias_bomb), "alias"),
}
CONFIGS = _EITHER | {
    "large.toml": (_large, "larger than"),
    "large.crontab": (_large, "larger than"),
    "deep.toml": (_text(lambda: "a = " + "[" * 100_000), "too deeply"),
    "many.toml": (
        _many("", '[[entries]]\nname = "j{}"\nwhen = "@daily"\ncommand = "true"\n'),
        "max_entries",
    ),
    "many.yaml": (
        _many("entries:\n", '- name: j{}\n  when: "@daily"\n  command: "true"\n'),
        "max_entries",
    ),
    "many.crontab": (_many("", "@daily echo {}\n"), "max_entries"),
    "variables.crontab": (
        _text(lambda: "".join(f"V{n}=1\n@daily echo {n}\n" for n in range(3162))),
        "too many variables",
    ),
}
IMPORTS = _EITHER | {
    "large.json": (_large, "larger than"),
    "deep.json": (_text(lambda: "[" * 100_000), "too deeply"),
    "many.json": (_text(_many_resources), "max_schedules"),
    "many.yaml": (_text(_many_resources), "max_schedules"),
}


def importing(name):
    """A TOML config that imports this file."""
    session = '[sessions.many]\ncommand = ["true"]\nper_schedule = true\n'
    return f'{session}[schedules]\nimports = ["{name}"]\n'


_CHUNK = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
_DEEP = b"[" * (MAX_BODY_BYTES // 2) + b"]" * (MAX_BODY_BYTES // 2)
_ENDLESS = 2 * MEMORY_BYTES // len(_CHUNK)  # pieces: more than a capped process could hold
_TOO_LARGE = (413, "body_too_large")

# The header that frames a body, a piece of it, how often that is sent, and its refusal.
BODIES = {
    "a huge Content-Length": (f"Content-Length: {10**18}", _CHUNK, _ENDLESS, _TOO_LARGE),
    "an endless chunked body": ("Transfer-Encoding: chunked", _CHUNK, _ENDLESS, _TOO_LARGE),
    "deeply nested JSON": (f"Content-Length: {len(_DEEP)}", _DEEP, 1, (400, "invalid_json")),
}
DOORS = {"the API": "POST /v1/schedule/excess", "the dashboard's login": "POST /dash/v1/login"}


def send(address, token, request, body):
    """Sends a body until it is answered. Returns the status, and the code of any error."""
    framing, piece, times, _ = BODIES[body]
    host, _, port = address.rpartition(":")
    with socket.create_connection((host, int(port)), PATIENCE_S) as client:
        client.sendall(
            f"{request} HTTP/1.1\r\nHost: {address}\r\nOrigin: http://{address}\r\n"
            f"Authorization: Bearer {token}\r\nIdempotency-Key: k\r\n{framing}\r\n\r\n".encode()
        )
        for data in repeat(piece, times):
            if select.select([client], [], [], 0)[0]:
                break
            client.sendall(data)
        with HTTPResponse(client) as answer:
            answer.begin()
            return answer.status, json.load(answer).get("error", {}).get("code")
