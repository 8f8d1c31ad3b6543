"""What holds for every request: limits on its size, and the headers of its answer."""

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from egoverse.db.client import API_HEADER, API_VERSION
from egoverse.web.site import token_of

MAX_BODY_BYTES = 16 << 20
MAX_VALUES = 500_000
"""In a JSON body. Each takes far more memory once it is parsed, and more again if it is wrong."""
_STRANGERS_BYTES = 4 << 10
_TOO_LARGE = f"a request may carry up to {MAX_BODY_BYTES >> 20} MiB, and {MAX_VALUES:,} values"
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
        request, received, values = Request(scope), 0, 0
        usual_cache = "no-cache" if scope["path"].startswith("/static/") else "no-store"
        is_piece = scope["path"].startswith("/api/uploads/")

        async def counted() -> Message:
            nonlocal received, values
            message = await receive()
            body = message.get("body", b"")
            if received <= _STRANGERS_BYTES < received + len(body):  # routes parse before they ask
                await run_in_threadpool(request.app.state.site.identify, token_of(request))
            received += len(body)
            values += 0 if is_piece else sum(map(body.count, b",[{"))
            if received > MAX_BODY_BYTES or values > MAX_VALUES:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                answer = MutableHeaders(scope=message)
                answer.update(_HEADERS)
                answer.setdefault("Cache-Control", usual_cache)
            await send(message)

        stated = request.headers.get("content-length", "")
        if stated.isdecimal() and int(stated) > MAX_BODY_BYTES:
            return await JSONResponse({"detail": _TOO_LARGE}, 413)(scope, receive, marked)
        return await self._app(scope, counted, marked)
