"""Idempotency keys: an edit's answer is committed with it, and given again to a repeat."""

import hashlib
from typing import NamedTuple

from msgspec import Raw, Struct, json, msgpack

from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.records import Item
from schedsup_actors.store import Reader

KEY_LIFE_MS = 24 * 3_600_000

_KIND = "answer"


class _Answer(Struct, array_like=True):
    request: bytes  # a digest
    answer: Raw


class Claim(NamedTuple):
    """One request's use of a key."""

    key: str
    digest: bytes

    @classmethod
    def of(cls, action: str, subject: str, key: str | None, body: object) -> "Claim | None":
        """Only the body must be the same: a client that retries may have read a newer revision."""
        if key is None:
            return None
        digest = hashlib.sha256(json.encode(body, order="sorted")).digest()
        return cls(json.encode((action, subject, key)).decode(), digest)

    def read(self, reader: Reader, now_ms: int) -> Item | None:
        return next(iter(reader.items(_KIND, now_ms, self.key)), None)

    def answer_in(self, item: Item) -> Raw:
        """Raises if the key was used for another request."""
        first = msgpack.decode(item.body or b"", type=_Answer)
        if first.request != self.digest:
            raise key_conflict()
        return first.answer

    def item(self, answer: object, now_ms: int) -> Item:
        body = msgpack.encode(_Answer(self.digest, Raw(msgpack.encode(answer))))
        return Item(_KIND, self.key, body, now_ms + KEY_LIFE_MS)


def key_conflict() -> RequestError:
    message = "this idempotency key has been used for a different request"
    return RequestError(message, code="idempotency_conflict")
