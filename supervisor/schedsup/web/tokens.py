"""Where tokens come from, and how they are compared."""

import hashlib
import hmac
import os
import secrets
from pathlib import Path

from schedsup.state.project import Project
from schedsup_actors.model.errors import SchedsupError
from schedsup_actors.system.files import write_atomically

MAX_TOKEN_LENGTH = 4096


def new_token() -> str:
    return secrets.token_urlsafe(32)


def is_same(given: str, known: str) -> bool:
    """In constant time, and by digests, so that it does not give away the length either."""
    return hmac.compare_digest(*(hashlib.sha256(text.encode()).digest() for text in (given, known)))


def bearer(project: Project, token_file: Path | None) -> str:
    return find_token("SCHEDSUP_TOKEN", token_file, project.state_dir / "token")[0]


def find_token(variable: str, file: Path | None, generated: Path) -> tuple[str, str]:
    """The token and its source: the first of these three that there is."""
    if (text := os.environ.get(variable)) is not None:
        return clean_token(text, variable), variable
    if file is None and not generated.exists():
        write_atomically(generated, f"{new_token()}\n".encode())
    return read_token(file or generated), str(file or generated)


def read_token(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return clean_token(file.read(2 * MAX_TOKEN_LENGTH), str(path))
    except OSError as error:
        raise _refusal(str(path), f"cannot be read: {error.strerror}") from None


def clean_token(text: str, source: str) -> str:
    if not (token := text.strip()):
        raise _refusal(source, "is empty")
    if not (token.isascii() and token.isprintable() and len(token) <= MAX_TOKEN_LENGTH):
        raise _refusal(source, f"must be one line of at most {MAX_TOKEN_LENGTH} ASCII characters")
    return token


def _refusal(source: str, fault: str) -> SchedsupError:
    return SchedsupError(f"the token in {source} {fault}", code="invalid_token")
