"""Lists, counts and selections."""

from functools import partial
from typing import Annotated, Any

import anyio.to_thread
import pydantic
import yaml
from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from egoverse.config import Config
from egoverse.db import composition, editing, excerpts, facets, pins, queue, select
from egoverse.db.filters import Filters
from egoverse.db.rows import clean
from egoverse.db.views import View
from egoverse.web.site import (
    Site,
    TheCensus,
    TheFilters,
    TheSite,
    TheView,
    changeable,
    filters_beside,
)

router = APIRouter(tags=["Catalog"])
MAX_PAGE = 2000


class Question(Config):
    filters: dict[str, Any] = pydantic.Field(default_factory=dict)
    """As in a filter file."""


class Search(Question):
    limit: int = pydantic.Field(100, ge=1, le=MAX_PAGE)
    after: str = ""


class Publication(Config):
    published: bool


class Ids(Config):
    ids: list[str] = pydantic.Field(max_length=excerpts.MAX_IDS)


class Name(Config):
    name: str


@router.get("/episodes")
async def list_episodes(
    site: TheSite,
    view: TheView,
    filters: Annotated[dict[str, Any], filters_beside("limit", "after")],
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100,
    after: str = "",
) -> Response:
    """A page of `episodes` in order of id. Pass its `next` as `after` for the following one."""
    page = partial(_page, site, view, filters, limit, after)
    return await anyio.to_thread.run_sync(page, limiter=site.listing)


def _page(site: Site, view: View, filters: Filters, limit: int, after: str) -> Response:
    rows, following = site.census.seen_by(view).page(filters, limit, clean(after))
    return Response(to_json({"episodes": rows, "next": following}), media_type="application/json")


@router.post("/search")
def search(site: TheSite, view: TheView, body: Search) -> Response:
    """The same list, for filters that are too long for an address."""
    return _page(site, view, body.filters, body.limit, body.after)


@router.post("/count")
def count(view: TheView, body: Question) -> dict[str, Any]:
    """How many episodes match and, if none does, why."""
    found = view.count(body.filters)
    return {"count": found, "why_none": "" if found else view.explain_empty(body.filters)}


@router.get("/facets/{name}")
def facet(
    seen: TheCensus,
    filters: Annotated[dict[str, Any], filters_beside("containing")],
    name: str,
    containing: str = "",
) -> Any:
    """A column's commonest values with their counts, or those of the `quality` conditions."""
    return facets.facet(seen, filters, name, containing)


@router.get("/selection")
def selection(site: TheSite, seen: TheCensus, filters: TheFilters) -> dict[str, Any]:
    """The episodes, hours and bytes that these filters select, and how to get them."""
    source = f"{site.folder!r}, " if site.folder else ""
    python = "from egoverse import EgoVerseDataset\n\n"
    python += f"ds = EgoVerseDataset({source}filters={filters!r})\n"
    config = yaml.safe_dump({"filters": filters}, default_flow_style=None, allow_unicode=True)
    amounts = facets.measure(seen, filters)
    why = "" if amounts["listed"] else seen.view.explain_empty(filters)
    return {**amounts, "why_none": why, "config": config, "python": python}


@router.get("/pin")
def download_pin(site: TheSite, view: TheView, filters: TheFilters) -> Response:
    """Freeze what these filters select, as `egoverse pin` does."""
    return _pin(site, view, filters)


@router.post("/pin")
def pin(site: TheSite, view: TheView, body: Question) -> Response:
    """The same pin, for filters that are too long for an address."""
    return _pin(site, view, body.filters)


@router.get("/dashboard")
def dashboard(seen: TheCensus, filters: TheFilters) -> Any:
    """What a selection is made of: labs, growth, task categories, verbs, who recorded where."""
    return composition.composition(seen, filters)


@router.get("/queue")
def processing_queue(seen: TheCensus) -> Any:
    """How many episodes and unfinished jobs are in each state, and why some are not done."""
    return {"episodes": facets.states(seen), **queue.backlog(seen.view)}


@router.post("/publish", dependencies=[Depends(changeable)])
def publish(view: TheView, filters: TheFilters, body: Publication) -> Any:
    """Show the matching episodes to every user, or only to their lab. For a lab's admins."""
    return {"changed": editing.publish(view, filters, body.published)}


@router.post("/excerpt")
def excerpt(view: TheView, body: Ids) -> Any:
    """The rows, revisions and withdrawals of these episodes, which resolve a pin."""
    return excerpts.excerpt(view, list(map(clean, body.ids)))


@router.post("/alias")
def alias(view: TheView, body: Name) -> dict[str, str]:
    """The hash that stands for a demonstrator's name. A mere viewer gets the name back."""
    return {"alias": view.operator_alias(body.name)}


def _pin(site: Site, view: View, filters: Filters) -> Response:
    lines = pins.text(select(site.folder or view, filters, db=view), {})
    saved = {"Content-Disposition": 'attachment; filename="selection.json"'}
    return StreamingResponse(lines, media_type="application/json", headers=saved)
