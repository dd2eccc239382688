"""The page's files, from the package."""

import hashlib
import re
from importlib.resources import files

from starlette.responses import Response

from schedsup.web.front import no_route
from schedsup_actors.system.threads import in_thread

# Not from `mimetypes`, which asks the host, and on Windows may call a script plain text.
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_NAME = re.compile(rf"(?:[\w-]+/)*[\w-]+\.({'|'.join(_TYPES)})", re.ASCII)


async def asset(name: str, if_none_match: str) -> Response:
    if not (found := _NAME.fullmatch(name)):
        raise no_route()
    try:
        content = await in_thread((files(__package__) / "static" / name).read_bytes)
    except OSError:
        raise no_route() from None
    etag = f'"{hashlib.sha256(content).hexdigest()[:32]}"'
    headers = {"etag": etag, "cache-control": "no-cache"}
    if etag in if_none_match:  # in a list, or weakened by a proxy
        return Response(None, 304, headers)
    return Response(content, 200, headers, _TYPES[found[1]])
