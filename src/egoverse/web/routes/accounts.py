"""Users, tokens and the log."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query

from egoverse.config import Config
from egoverse.db import access
from egoverse.web.site import TheSite, TheView, changeable

router = APIRouter(tags=["Access"])
_CHANGES = [Depends(changeable)]


class Role(Config):
    user_name: str
    lab: str
    role: str | None


class NewToken(Config):
    user_name: str
    label: str = ""


@router.get("/me")
async def me(site: TheSite, view: TheView) -> dict[str, Any]:
    """Who is logged in, with which roles, and what this server does."""
    facts = {"folder": site.folder, "converts": site.converts}
    limit = {"max_upload_bytes": site.limits.upload_bytes}
    return {"name": view.user.name, "roles": view.user.roles, **facts, **limit}


@router.get("/roles")
def roles(site: TheSite, view: TheView) -> Any:
    """One's own roles, and those in the labs that one administers."""
    return access.list_roles(site.db, view.user)


@router.put("/roles", status_code=204, dependencies=_CHANGES)
def set_role(site: TheSite, view: TheView, body: Role) -> None:
    """Give a user a role in a lab, or with null take it away. The lab `*` is every lab."""
    access.set_role(site.db, view.user, body.user_name, body.lab, body.role)


@router.get("/tokens")
def tokens(site: TheSite, view: TheView) -> Any:
    """The tokens that one may revoke."""
    return access.list_tokens(site.db, view.user)


@router.post("/tokens", dependencies=_CHANGES)
def issue_token(site: TheSite, view: TheView, body: NewToken) -> dict[str, str]:
    """A new token, for oneself or for a member of one's lab. It is shown only now."""
    return access.issue_token(site.db, view.user, body.user_name, body.label)


@router.delete("/tokens/{id}", status_code=204, dependencies=_CHANGES)
def revoke_token(site: TheSite, view: TheView, id: str) -> None:
    """It stops working at once."""
    access.revoke_token(site.db, view.user, id)


@router.get("/log")
def log(
    site: TheSite,
    view: TheView,
    limit: Annotated[int, Query(ge=1, le=2000)] = 100,
    before: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
) -> Any:
    """Changes in the labs that one administers, newest first, from `before` an entry's id."""
    return access.read_log(site.db, view.user, limit, before)
