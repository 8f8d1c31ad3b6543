"""The application: the API, the pages, and the answer to each kind of error."""

import logging
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from egoverse.db.access import ForbiddenError, NotFoundError
from egoverse.db.quotas import TooLargeError
from egoverse.db.span_changes import ConflictError
from egoverse.errors import DataError, EgoVerseError, UsageError
from egoverse.web.guard import Guard
from egoverse.web.routes import (
    accounts,
    catalog,
    embeddings,
    episode,
    files,
    login,
    results,
    uploads,
)
from egoverse.web.site import Site, TheSite, logged_in, token_of

log = logging.getLogger(__name__)

STATIC = Path(__file__).with_name("static")
PAGES = (
    "/",
    "/episodes/{id}",
    "/review",
    "/dashboard",
    "/contribute",
    "/access",
    "/docs",
    "/embeddings",
)
_STATUSES = {
    ForbiddenError: 403,
    NotFoundError: 404,
    ConflictError: 409,
    TooLargeError: 413,
    DataError: 422,
    UsageError: 400,
}


def create_app(site: Site) -> FastAPI:
    # Traces would carry the tokens of login links to whatever collector the environment names.
    silent: Any = dict.fromkeys(("auto_configure", "tracing", "metrics", "logs"), False)
    app = FastAPI(title="EgoDB", version=version("egoverse"), openapi_url=None, telemetry=silent)
    app.state.site = site
    app.add_middleware(Guard)
    app.include_router(login.router)
    behind_login = [Depends(logged_in)]
    for part in (catalog, episode, files, uploads, results, embeddings, accounts):
        app.include_router(part.router, prefix="/api", dependencies=behind_login)
    app.add_api_route(
        "/api/openapi.json",
        lambda: JSONResponse(app.openapi()),
        dependencies=behind_login,
        include_in_schema=False,
    )
    for path in PAGES:
        app.add_api_route(path, _page, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (EgoVerseError, OSError, RequestValidationError, RecursionError):
        app.add_exception_handler(kind, _explain)
    return app


def _page(request: Request, site: TheSite) -> HTMLResponse:
    """Every page is this one file, which holds no data. It shows a stranger the login form."""
    shell = (STATIC / "index.html").read_text(encoding="utf-8")
    try:
        site.identify(token_of(request))
    except HTTPException as refusal:
        return HTMLResponse(shell, refusal.status_code, refusal.headers)
    return HTMLResponse(shell)


async def _explain(request: Request, error: Exception) -> JSONResponse:
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503)
    message = str(error)
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        status, message = 400, "; ".join(faults)
    elif isinstance(error, RecursionError):
        status, message = 400, "the request is nested too deeply"
    elif isinstance(error, FileNotFoundError | NotADirectoryError):
        status, message = 404, "the store has no such file"
    elif status == 503:  # its text names the database or the bucket
        log.warning("%s %r: %s", request.method, request.url.path, error)
        message = "the catalog or the store does not answer; the server's log has the cause"
    return JSONResponse({"detail": message.encode(errors="replace").decode()[:2000]}, status)
