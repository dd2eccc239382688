"""Request bodies, bounded in size, time and depth."""

import re
from codecs import BOM_UTF8
from typing import Any

import msgspec
import trio
from starlette.requests import ClientDisconnect, Request

from schedsup.web.wire import MAX_BODY_BYTES
from schedsup_actors.model.errors import RequestError

MAX_DEPTH = 16
BODY_S = 10.0


async def read_body(request: Request, max_bytes: int = MAX_BODY_BYTES) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)), max_bytes)
    body = bytearray()
    try:
        with trio.fail_after(BODY_S):
            async for chunk in request.stream():
                body += chunk
                _check_size(len(body), max_bytes)
    except (trio.TooSlowError, ClientDisconnect):
        message = f"the body did not arrive within {BODY_S:g} s"
        raise RequestError(message, code="request_timeout") from None
    return bytes(body)


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise RequestError(f"the body is over {max_bytes} bytes", code="body_too_large")


def decode_json(body: bytes, max_depth: int = MAX_DEPTH) -> Any:
    too_deep = f"is nested more than {max_depth} deep"
    try:
        value = msgspec.json.decode(body.removeprefix(BOM_UTF8))
    except msgspec.DecodeError as error:  # whose message may quote keys
        raise _invalid("is not JSON" + "".join(re.findall(r" \(byte \d+\)$", str(error)))) from None
    except UnicodeDecodeError:
        raise _invalid("is not UTF-8") from None
    except RecursionError:
        raise _invalid(too_deep) from None
    if _is_too_deep(value, max_depth):
        raise _invalid(too_deep)
    return value


def _invalid(fault: str) -> RequestError:
    return RequestError(f"the body {fault}", code="invalid_json")


def _is_too_deep(value: Any, max_depth: int) -> bool:
    level = [value]
    for _ in range(max_depth):
        nests = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
        if not (level := [item for nest in nests for item in nest]):
            return False
    return True
