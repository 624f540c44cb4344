"""Who may ask, and how much they may send."""

import hmac
import ipaddress
import re

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .schemas import MOST_BODY_BYTES


def is_loopback(host: str) -> bool:
    """Return whether a host's name or address can only mean this machine."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class Guard:
    """Lets only requests with the token through, or without one only those for this machine."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if scope["path"] != "/health" and (refusal := self._refusal(dict(scope["headers"]))):
            return await refusal(scope, receive, send)
        if scope["method"] != "POST":
            return await self._app(scope, receive, send)
        body, more = bytearray(), True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body", False)
            if len(body) > MOST_BODY_BYTES:
                detail = f"the body is over {MOST_BODY_BYTES:,} bytes"
                return await JSONResponse({"detail": detail}, 413)(scope, receive, send)

        async def replay() -> Message:
            return {"type": "http.request", "body": bytes(body)}

        return await self._app(scope, replay, send)

    def _refusal(self, headers: dict[bytes, bytes]) -> JSONResponse | None:
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token):
                return None
            detail = "send the server's token, as Authorization: Bearer TOKEN"
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # A web page can point its own name at this machine, and would then read the lists.
        if is_loopback(re.sub(r":\d+$", "", headers.get(b"host", b"localhost").decode("latin-1"))):
            return None
        return JSONResponse({"detail": "without a token, the Host must be localhost"}, 403)
