"""What a running server holds, and how a request finds its user."""

import hmac
import os
import threading
from dataclasses import dataclass, field
from typing import Annotated, Any

import anyio
from fastapi import Depends, HTTPException, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.security.utils import get_authorization_scheme_param

from egoverse.db import access, uploads
from egoverse.db.access import OWNER, ForbiddenError, User
from egoverse.db.census import Census, Seen
from egoverse.db.egodb import EgoDB
from egoverse.db.filters import parse_where
from egoverse.db.views import View
from egoverse.errors import UsageError

OWN_PAGE_HEADER = "X-Egoverse"
"""Another site's page cannot send it, so it cannot act with a visitor's cookie."""
_LISTS = (os.cpu_count() or 1) + 1


@dataclass
class Site:
    db: EgoDB
    folder: str = ""
    """The plain folder that is shown, if any. Nothing in it can be changed."""
    converts: bool = False
    """Whether this server runs a worker."""
    limits: uploads.Limits = field(default_factory=uploads.Limits)
    owner_token: str = field(default_factory=access.new_secret, repr=False)
    """It is never stored, and ends with the process."""
    listing: anyio.CapacityLimiter = field(default_factory=lambda: anyio.CapacityLimiter(_LISTS))
    """Lists take turns. Sharing the cores among all of them makes the slowest far slower."""
    arrived: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.census = Census(self.db)

    def identify(self, token: str) -> User:
        if hmac.compare_digest(access.digest(token), access.digest(self.owner_token)):
            return OWNER
        if token and (user := access.identify(self.db, token)):
            return user
        raise HTTPException(401, "log in with a valid token", {"WWW-Authenticate": "Bearer"})


def cookie_name(request: Request) -> str:
    """Browsers share a host's cookies among its ports."""
    return f"egoverse{request.url.port or ''}"


def token_of(request: Request) -> str:
    scheme, token = get_authorization_scheme_param(request.headers.get("authorization"))
    is_bearer = token and scheme.lower() == "bearer"
    return token if is_bearer else request.cookies.get(cookie_name(request), "")


async def _site(request: Request) -> Site:
    return request.app.state.site


TheSite = Annotated[Site, Depends(_site)]
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def logged_in(request: Request, site: TheSite, bearer: _Bearer) -> View:
    user = site.identify(token_of(request))
    if not (bearer or request.method in ("GET", "HEAD") or OWN_PAGE_HEADER in request.headers):
        raise ForbiddenError(f"a change needs a bearer token, or the header {OWN_PAGE_HEADER}")
    return View(site.db, user)


TheView = Annotated[View, Depends(logged_in)]


def _seen(site: TheSite, view: TheView) -> Seen:
    return site.census.seen_by(view)


TheCensus = Annotated[Seen, Depends(_seen)]


async def changeable(site: TheSite) -> None:
    if site.folder:
        raise ForbiddenError("a plain folder is only shown; 'egoverse add' it to change anything")


_Where = Annotated[
    list[str] | None,
    Query(
        description="A condition as for `ls --where`. Any other parameter, such as `lab=rl2`, "
        "is a column and one of its exact values; repeat it for more."
    ),
]


def filters_beside(*own: str) -> Any:
    """Each parameter but a route's `own` is a filter, so that none is silently ignored."""

    async def given(request: Request, where: _Where = None) -> dict[str, Any]:
        filters = parse_where(where or [])
        for name in request.query_params.keys() - {"where", *own}:
            values = request.query_params.getlist(name)
            if name not in filters:
                filters[name] = values
            elif isinstance(filters[name], dict) and "in" not in filters[name]:
                filters[name]["in"] = values
            else:
                raise UsageError(f"{name} has values both by itself and in 'where'")
        return dict(sorted(filters.items()))

    return Depends(given)


TheFilters = Annotated[dict[str, Any], filters_beside()]
