"""Where the dashboard is, by which names a browser may ask for it, and what opens it."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path

from msgspec import Struct

from schedsup.web.tokens import find_token, is_same
from schedsup_actors.model.errors import SchedsupError

ROOT = "/dash/"
VARIABLE = "SCHEDSUP_DASHBOARD_TOKEN"

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::([0-9]{1,5}))?")


class Credential(Struct, frozen=True):
    secret: str
    source: str  # its file or its variable

    def __repr__(self) -> str:
        return f"Credential({self.source!r})"


def find_credential(state_dir: Path, file: Path | None, bearer: str) -> Credential:
    credential = Credential(*find_token(VARIABLE, file, state_dir / "dashboard-token"))
    if is_same(credential.secret, bearer):
        message = f"the token in {credential.source} is the API's bearer: give it one of its own"
        raise SchedsupError(message, code="invalid_token")
    return credential


class Origin(Struct, frozen=True):
    scheme: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Origin | None":
        scheme, _, authority = text.lower().partition("://")
        if scheme not in ("http", "https") or not (found := _HOST.fullmatch(authority)):
            return None
        return cls(
            scheme, found[1] or found[2], int(found[3] or (443 if scheme == "https" else 80))
        )


class Site(Struct, frozen=True):
    name: str  # the host to listen on, as it was given
    ip: str  # these two, as they were bound
    port: int
    public_origin: str | None = None
    shows_output: bool = False

    @property
    def url(self) -> str:
        host = "localhost" if ip_address(self.ip).is_unspecified else self.ip
        host = f"[{host}]" if ":" in host else host
        return (self.public_origin or f"http://{host}:{self.port}") + ROOT

    def log_fields(self, credential: Credential) -> dict[str, str]:
        return {"dashboard": self.url, "dashboard_token_in": credential.source}

    def origin_for(self, host_header: str) -> Origin | None:
        """The page's origin, or None for a Host that another site's DNS may have led here."""
        if self.public_origin:
            public = Origin.parse(self.public_origin)
            asked = public and Origin.parse(f"{public.scheme}://{host_header}")
            return asked if asked == public else None
        asked = Origin.parse(f"http://{host_header}")
        return asked if asked and self._is_own(asked) else None

    def _is_own(self, asked: Origin) -> bool:
        bound, ip = ip_address(self.ip), _as_ip(asked.host)
        if bound.is_unspecified:
            # A container does not know the address and port that it is published at. DNS has no
            # say in where a number or `localhost` leads, so neither can be rebound.
            return ip is not None or asked.host == "localhost"
        names = (self.name.lower(), "localhost") if bound.is_loopback else (self.name.lower(),)
        return asked.port == self.port and (ip == bound or asked.host in names)


def _as_ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None
