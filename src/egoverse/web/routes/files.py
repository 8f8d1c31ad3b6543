"""An episode's stored bytes: its preview for browsers, and its files for `sync` and datasets."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, Header, Response
from fastapi.responses import FileResponse, RedirectResponse, StreamingResponse

from egoverse.db import manifest
from egoverse.db.access import NotFoundError
from egoverse.db.rows import Row
from egoverse.db.store import Store
from egoverse.db.tables import revisions
from egoverse.db.views import View
from egoverse.paths import is_file
from egoverse.web.routes.episode import ASK_AGAIN, TheRow
from egoverse.web.site import TheView

router = APIRouter(prefix="/episodes/{id}", tags=["Files"])
_RANGE_BYTES = 2 << 20
_SIGNED_FOR = timedelta(minutes=10)


@router.get("/video")
def video(view: TheView, row: TheRow, range: Annotated[str, Header()] = "") -> Response:
    """The front camera's preview, by ranges. It passes through this server, as does the login."""
    if not (address := view.stores.address(row["zarr_mp4_path"])):
        raise NotFoundError("it has no preview")
    if address.startswith("/"):
        return _local(address, "video/mp4", ASK_AGAIN)
    return _relay(*view.stores.locate(row["zarr_mp4_path"]), range)


@router.get("/file")
def file(view: TheView, row: TheRow, key: str) -> Response:
    """One file of any revision, by ranges; from a bucket, a redirect to a presigned address."""
    _check_key(view, row, key)
    if (address := view.stores.address(key)).startswith("/"):
        return _local(address, "application/octet-stream", {"Content-Disposition": "attachment"})
    store, inner = view.stores.locate(key)
    return RedirectResponse(store.sign("GET", inner, _SIGNED_FOR))


@router.get("/files")
def files(view: TheView, row: TheRow, key: str) -> list[dict[str, Any]]:
    """The files below a revision's `zarr_processed_path`."""
    _check_key(view, row, f"{key}/zarr.json")
    if key.startswith("/"):
        raise NotFoundError("a plain folder's episodes cannot be synced")
    store, inner = view.stores.locate(key)
    return [
        {
            "path": key + meta["path"].removeprefix(inner),
            "size": meta["size"],
            "e_tag": meta["e_tag"],
        }
        for meta in store.list(inner)
    ]


def _check_key(view: View, row: Row, key: str) -> None:
    """A key must lie in one of this episode's own revisions."""
    its = revisions.c.episode_hash == row["episode_hash"]
    older = view.catalog.rows(sa.select(revisions.c.zarr_processed_path).where(its))
    for path in {row["zarr_processed_path"], *(path for (path,) in older)} - {""}:
        ours = path.startswith(f"{manifest.EPISODES}/")  # its manifest lies beside it
        folder = f"{path.rpartition('/')[0] if ours else path}/"
        if key.startswith(folder):
            return manifest.check_names([key.removeprefix(folder)])
    raise NotFoundError("the episode has no such file")


def _local(path: str, kind: str, headers: dict[str, str]) -> Response:
    if not is_file(Path(path)):
        raise NotFoundError("the episode has no such file")
    response = FileResponse(path, headers=headers, media_type=kind)
    response.chunk_size = 1 << 20
    return response


def _relay(store: Store, key: str, wanted: str) -> Response:
    if (meta := store.head(key)) is None:
        raise NotFoundError("its preview is not in the store")
    size, headers = meta["size"], {**ASK_AGAIN, "Accept-Ranges": "bytes"}
    if last := re.fullmatch(r"bytes=-(\d{1,18})", wanted):
        wanted = f"bytes={max(size - int(last[1]), 0)}-"
    if not (match := re.fullmatch(r"bytes=(\d{1,18})-(\d{0,18})", wanted)):
        blocks = map(bytes, store.stream(key))
        return StreamingResponse(blocks, 200, {**headers, "Content-Length": str(size)}, "video/mp4")
    start = int(match[1])
    end = min(
        int(match[2]) + 1 if match[2] else start + _RANGE_BYTES, start + 16 * _RANGE_BYTES, size
    )
    if start >= end:
        return Response(status_code=416, headers={"Content-Range": f"bytes */{size}"})
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
    return Response(store.get(key, (start, end)), 206, headers, "video/mp4")
