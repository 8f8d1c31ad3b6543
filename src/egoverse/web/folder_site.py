"""Showing a plain folder: its episodes go into a throwaway catalog, and stay where they are."""

from pathlib import Path

import sqlalchemy as sa

from egoverse.db import manifest, previews
from egoverse.db.egodb import EgoDB
from egoverse.db.folders import FolderCatalog
from egoverse.db.rows import Row
from egoverse.db.tables import episodes, texts
from egoverse.web.site import Site


def folder_site(folder: Path, home: Path) -> Site:
    with FolderCatalog(folder, annotations=True).read() as connection:
        found = [_with_files(dict(row)) for row in connection.execute(episodes.select()).mappings()]
        said = [dict(row) for row in connection.execute(texts.select()).mappings()]

    def fill(connection: sa.Connection) -> None:
        for table, rows in ((episodes, found), (texts, said)):
            if rows:
                connection.execute(table.insert(), rows)

    db = EgoDB(home)
    db.catalog.write(fill)
    return Site(db, folder=str(folder))


def _with_files(row: Row) -> Row:
    path = Path(row["zarr_processed_path"])
    size = row["size_bytes"] or sum((path / n).stat().st_size for n in manifest.file_names(path))
    preview = next(map(str, previews.beside(path)), "")
    return row | {"zarr_mp4_path": preview, "size_bytes": size, "checksum": ""}
