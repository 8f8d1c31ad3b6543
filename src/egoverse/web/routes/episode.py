"""One episode: its row, pictures, signals and edits."""

from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, Depends, HTTPException, Request, Response

from egoverse.db import editing, manifest
from egoverse.db.access import NotFoundError
from egoverse.db.processing import quick_findings
from egoverse.db.rows import Row
from egoverse.db.tables import revisions
from egoverse.errors import EgoVerseError
from egoverse.web import viewing
from egoverse.web.site import TheCensus, TheFilters, TheView, changeable

router = APIRouter(prefix="/episodes/{id}", tags=["Episode"])
ASK_AGAIN = {"Cache-Control": "private, no-cache"}
"""A browser may keep the bytes, but shows them only after the server has checked its rights."""


def _row(view: TheView, id: str) -> Row:
    return view.live_row(id)


TheRow = Annotated[Row, Depends(_row)]


async def _cacheable(request: Request, row: TheRow) -> dict[str, str]:
    files = [row[name] for name in ("zarr_processed_path", "checksum", "updated_at")]
    headers = {**ASK_AGAIN, "ETag": f'"{manifest.digest_of(files)[:16]}"'}
    if request.headers.get("if-none-match") == headers["ETag"]:
        raise HTTPException(304, headers=headers)
    return headers


Cacheable = Annotated[dict[str, str], Depends(_cacheable)]


@router.get("")
def show(view: TheView, row: TheRow) -> dict[str, Any]:
    """Its `row`, its `history`, and its `content`: cameras, signals and spans."""
    content, fault = None, ""
    try:
        content = row["zarr_processed_path"] and viewing.describe(
            row, viewing.open_row(view.stores, row)
        )
    except (EgoVerseError, OSError) as error:
        fault = str(error)
    history = editing.history(view, row)
    return {"row": row, "history": history, "content": content or None, "fault": fault}


@router.patch("", dependencies=[Depends(changeable)])
def edit(view: TheView, id: str, body: editing.Edit) -> dict[str, int]:
    """Make a revision. 409: somebody else has changed a field or span that it changes."""
    return {"revision": editing.edit(view, id, body)}


@router.get("/neighbours")
def neighbours(seen: TheCensus, filters: TheFilters, row: TheRow) -> dict[str, Any]:
    """The `previous` and `next` episodes that match, and its `place` among them, from 1."""
    return seen.neighbours(filters, row["episode_hash"])


@router.get("/findings")
def findings(view: TheView, row: TheRow) -> Any:
    """What the quality checks found, with the frames."""
    r = revisions.c
    if not row["checksum"]:
        return quick_findings(viewing.open_row(view.stores, row))
    its = (r.episode_hash == row["episode_hash"]) & (r.revision == row["revision"])
    return view.catalog.rows(sa.select(r.findings).where(its))[0][0]


@router.get("/thumbnail")
def thumbnail(view: TheView, row: TheRow, headers: Cacheable) -> Response:
    """Its middle frame, as a small JPEG."""
    jpeg = viewing.thumbnail(viewing.open_row(view.stores, row, keep=False))
    return Response(jpeg, headers=headers, media_type="image/jpeg")


@router.get("/frames/{camera}/{frame}")
def picture(view: TheView, row: TheRow, camera: str, frame: int, headers: Cacheable) -> Response:
    """One frame's JPEG, as it is stored."""
    episode = viewing.open_row(view.stores, row)
    if not 0 <= frame < episode.num_frames:
        raise NotFoundError(f"its frames are 0 to {episode.num_frames - 1}")
    return Response(episode.jpeg(frame, camera), headers=headers, media_type="image/jpeg")


@router.get("/signals/{key}")
def signal(view: TheView, row: TheRow, key: str, headers: Cacheable) -> Response:
    """A row of little-endian float32 for each frame, with NaN where it is masked.

    Beside the episode's own keys there are `times_s`, `left.camera_pose` and `right.camera_pose`.
    """
    values = viewing.signal(viewing.open_row(view.stores, row), key)
    return Response(values.tobytes(), headers=headers, media_type="application/octet-stream")
