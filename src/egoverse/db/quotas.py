"""How much each user has offered to upload. The server takes no piece that was not offered."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from egoverse.db.access import User
from egoverse.db.egodb import EgoDB
from egoverse.db.tables import offers
from egoverse.errors import UsageError

DAILY_BYTES = 500 << 30
_DAY = timedelta(days=1)
_o = offers.c


class TooLargeError(UsageError):
    pass


def reserve(db: EgoDB, user: User, folder: str, size: int, daily_bytes: int) -> None:
    """An upload counts when it is first offered, and not when it is resumed."""

    def enter(connection: sa.Connection) -> None:
        connection.execute(offers.delete().where(_its(user, folder)))
        lately = (_o.user_name == user.name) & (_o.created_at > datetime.now(UTC) - _DAY)
        used = int(connection.scalar(sa.select(sa.func.sum(_o.size_bytes)).where(lately)) or 0)
        if used + size > daily_bytes:
            raise TooLargeError(
                f"{user.name} may upload {daily_bytes / 2**30:g} GiB in 24 hours, and has "
                f"{max(daily_bytes - used, 0) / 2**30:,.2f} left; this has {size / 2**30:,.2f}"
            )
        offer = {"user_name": user.name, "folder": folder, "size_bytes": size}
        connection.execute(offers.insert(), offer)

    if offered(db, user, folder) < size:
        db.catalog.write(enter)


def offered(db: EgoDB, user: User, folder: str) -> int:
    """The bytes of an unfinished upload."""
    found = db.catalog.rows(sa.select(_o.size_bytes).where(_its(user, folder)))
    return int(found[0][0]) if found else 0


def close(db: EgoDB, user: User, folder: str) -> None:
    """It still counts, and takes no more pieces."""
    closing = offers.update().where(_its(user, folder)).values(folder="")
    db.catalog.write(lambda connection: connection.execute(closing))


def forget(db: EgoDB, before: datetime) -> None:
    db.catalog.write(lambda c: c.execute(offers.delete().where(_o.created_at < before)))


def _its(user: User, folder: str) -> sa.ColumnElement[bool]:
    return (_o.user_name == user.name) & (_o.folder == folder)
