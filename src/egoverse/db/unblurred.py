"""Blurring an episode's faces later, which takes back the revisions that show them."""

from contextlib import suppress

import sqlalchemy as sa

from egoverse.db.egodb import EgoDB
from egoverse.db.manifest import revision_folder
from egoverse.db.tables import revisions
from egoverse.episode import Episode
from egoverse.errors import DataError


def showing_faces(db: EgoDB, episode_id: str) -> tuple[str, ...]:
    """The paths of its revisions that are not known to be blurred."""
    r = revisions.c
    its = (r.episode_hash == episode_id) & (r.checksum != "") & (r.zarr_processed_path != "")
    found = db.catalog.rows(sa.select(r.zarr_processed_path, r.checksum).where(its).distinct())
    return tuple(path for path, checksum in found if not _is_blurred(db, path, checksum))


def erase(db: EgoDB, paths: tuple[str, ...]) -> None:
    for path in paths:
        db.stores.own.delete_below(revision_folder(path))


def _is_blurred(db: EgoDB, path: str, checksum: str) -> bool:
    with suppress(DataError, FileNotFoundError):
        tracking = Episode(db.stores.files(path, checksum), path).metadata.extra.get("tracking")
        return isinstance(tracking, dict) and tracking.get("faces_blurred") is True
    return False
