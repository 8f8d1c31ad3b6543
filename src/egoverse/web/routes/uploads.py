"""Resumable uploads, and what became of them."""

from datetime import timedelta
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Path, Request
from fastapi.concurrency import run_in_threadpool

from egoverse.db import adding, uploads
from egoverse.db.access import ForbiddenError
from egoverse.db.rows import clean
from egoverse.db.tables import episodes
from egoverse.episode.protocol import BUILT_IN, Protocol
from egoverse.formats import phone_video, stereo_rig
from egoverse.web.routes.catalog import Ids
from egoverse.web.site import TheSite, TheView, changeable

router = APIRouter(tags=["Contribute"])
_SIGNED_FOR = timedelta(hours=6)


async def _contributes(view: TheView) -> None:
    if not view.user.labs("contributor"):
        raise ForbiddenError(f"uploading needs the role contributor, which {view.user.name} lacks")


_UPLOADER = [Depends(changeable), Depends(_contributes)]


@router.get("/tasks")
def tasks() -> Protocol:
    """The flagship tasks with their instructions, and the collection protocol."""
    return Protocol.load(BUILT_IN)


@router.post("/uploads", dependencies=_UPLOADER)
def offer(site: TheSite, view: TheView, body: uploads.Offer) -> dict[str, Any]:
    """Offer an upload. PUT each `missing` piece to its `url`, and repeat until it is `added`."""
    answer, store = uploads.receive(site.db, view.user, body, site.limits), site.db.stores.own
    for piece in answer["missing"]:
        if store.access and not body.video:  # a browser would need the bucket to allow its origin
            key = uploads.piece_key(view.user, body.key, piece["index"])
            piece["url"] = store.sign("PUT", key, _SIGNED_FOR)
        else:
            piece["url"] = f"/api/uploads/{body.key}/{piece['index']}"
    if answer["added"]:
        site.arrived.set()
    return answer


@router.put("/uploads/{key}/{index}", status_code=204, dependencies=_UPLOADER)
async def put_piece(
    site: TheSite,
    view: TheView,
    request: Request,
    key: Annotated[str, Path(pattern=uploads.KEY)],
    index: Annotated[int, Path(ge=0)],
) -> None:
    """One piece of an offered upload, of up to 8 MiB."""
    await run_in_threadpool(uploads.put_piece, site.db, view.user, key, index, await request.body())


@router.post("/outcomes")
def outcomes(view: TheView, body: Ids) -> dict[str, dict[str, Any]]:
    """By id, the `status` of each episode's processing and a `message`.

    One that was tracked from a video also says whether any `hands` were found.
    """
    found: dict[str, dict[str, Any]] = {
        id: {"status": status, "message": message}
        for id, (status, message) in adding.outcomes(view, list(map(clean, body.ids))).items()
    }
    e, ready = episodes.c, [id for id, outcome in found.items() if outcome["status"] == "ready"]
    shares = sa.select(e.episode_hash, e.left_tracked, e.right_tracked)
    tracked = e.episode_hash.in_(ready) & e.source.in_((phone_video.NAME, stereo_rig.NAME))
    for id, left, right in view.catalog.rows(shares.where(tracked)):
        found[id] |= {"hands": bool(left or right), "message": _verdict(left or 0, right or 0)}
    return found


def _verdict(left: float, right: float) -> str:
    if left or right:
        return f"the left hand was tracked in {left:.0%} of it, and the right in {right:.0%}"
    return "no hands were found, so a robot cannot learn from it; keep them in view, in good light"
