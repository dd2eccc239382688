"""Signatures of a `url` run's POST, by the symmetric scheme of Standard Webhooks 1.0."""

import hashlib
import hmac
from base64 import b64decode, b64encode

from schedsup_actors.model.jobs import Secret
from schedsup_actors.model.wire import Launch


def signature_headers(launch: Launch, body: bytes, key: Secret, now_s: int) -> dict[str, str]:
    message_id = _message_id(launch)
    signed = f"{message_id}.{now_s}.".encode() + body
    signature = b64encode(hmac.digest(b64decode(key.text), signed, "sha256")).decode()
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(now_s),
        "webhook-signature": f"v1,{signature}",
    }


def _message_id(launch: Launch) -> str:
    """A digest, as an ID may hold no dot. The record's ID tells apart manual runs of an instant."""
    occurrence = f"{launch.schedule}@{launch.scheduled_for} {launch.id}"
    return f"msg_{hashlib.sha256(occurrence.encode()).hexdigest()[:32]}"
