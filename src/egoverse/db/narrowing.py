"""Roles that were lowered and episodes that were hidden, which a restore must not give back.

Each is a fact in the catalog and an entry in the ledger. A catalog that lacks the fact is older.
"""

import json
import logging
import secrets
from datetime import UTC, datetime
from typing import Literal

import sqlalchemy as sa

from egoverse.db import ledger
from egoverse.db.manifest import digest_of
from egoverse.db.tables import episodes, facts, roles

log = logging.getLogger(__name__)


def record(
    connection: sa.Connection, what: Literal["role", "lab", "episode"], *names: str
) -> ledger.Entries:
    """A role is named by user and lab. After the commit, `ledger.spread` the entry."""
    target = names[0] if what == "episode" else digest_of(names)
    entries: ledger.Entries = {(ledger.NARROWED, secrets.token_hex(8)): (what, target)}
    _remember(connection, entries)
    return entries


def publishing(published: bool) -> sa.Update:
    changed = episodes.update().where(episodes.c.published != published)
    return changed.values(published=published, updated_at=datetime.now(UTC))


def repeat(entries: ledger.Entries, connection: sa.Connection) -> None:
    """The ledger has no detail, so a lowered role goes wholly, and a lab's episodes together."""
    known = ledger.narrowed(connection)
    new = {k: v for k, v in entries.items() if k[0] == ledger.NARROWED and k not in known}
    if not new:
        return
    _remember(connection, new)
    lost, e = set(new.values()), episodes.c
    for user, lab, _ in connection.execute(roles.select()).all():
        if ("role", digest_of([user, lab])) in lost:
            connection.execute(roles.delete().where(roles.c.user_name == user, roles.c.lab == lab))
            log.warning("%s has no role in %r now, as it was lowered since the backup", user, lab)
    hide = publishing(False)
    for lab in connection.scalars(sa.select(e.lab).where(e.published).distinct()).all():
        if ("lab", digest_of([lab])) in lost:
            connection.execute(hide.where(e.lab == lab))
            log.warning("all of %r is private now, as it hid episodes since the backup", lab)
    if ids := [{"id": id} for what, id in lost if what == "episode"]:
        connection.execute(hide.where(e.episode_hash == sa.bindparam("id")), ids)


def _remember(connection: sa.Connection, entries: ledger.Entries) -> None:
    rows = [{"name": " ".join(key), "value": json.dumps(value)} for key, value in entries.items()]
    connection.execute(facts.insert(), rows)
