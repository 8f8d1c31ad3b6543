"""What holds for every request: limits on its size, and the headers of its answer."""

from fastapi import HTTPException
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from egoverse.db.client import API_HEADER, API_VERSION

MAX_BODY_BYTES = 16 << 20
_MAX_LOGIN_BYTES = 4 << 10
_TOO_LARGE = f"a request may carry up to {MAX_BODY_BYTES >> 20} MiB"
_HEADERS = {
    API_HEADER: API_VERSION,
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; media-src 'self' blob:; connect-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, received = Headers(scope=scope), 0
        claims_login = "authorization" in headers or "cookie" in headers
        limit = MAX_BODY_BYTES if claims_login else _MAX_LOGIN_BYTES
        usual_cache = "no-cache" if scope["path"].startswith("/static/") else "no-store"

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                answer = MutableHeaders(scope=message)
                answer.update(_HEADERS)
                answer.setdefault("Cache-Control", usual_cache)
            await send(message)

        stated = headers.get("content-length", "")
        if stated.isdecimal() and int(stated) > limit:
            status, why = (413, _TOO_LARGE) if claims_login else (401, "log in with a valid token")
            return await JSONResponse({"detail": why}, status)(scope, receive, marked)
        return await self._app(scope, counted, marked)
