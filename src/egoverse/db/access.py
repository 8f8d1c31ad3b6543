"""Who may do what: roles by lab, tokens, and the log of changes."""

import hashlib
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from egoverse.db import ledger, narrowing, rows
from egoverse.db.egodb import EgoDB, iso_time
from egoverse.db.tables import changes, roles, tokens
from egoverse.errors import UsageError, check_choice, nearest

ROLES = ("viewer", "contributor", "admin")
"""Each includes those before it."""
EVERY_LAB = "*"
_PREFIX = "ego_"
_HOLDER = (
    sa.select(tokens.c.user_name, tokens.c.within, roles.c.lab, roles.c.role)
    .join(roles, roles.c.user_name == tokens.c.user_name)
    .where(tokens.c.digest == sa.bindparam("digest"), tokens.c.revoked_at.is_(None))
)


class ForbiddenError(UsageError):
    """The user lacks the role for this."""


class NotFoundError(UsageError):
    """It does not exist, or the user may not know that it does."""


@dataclass(frozen=True)
class User:
    name: str
    roles: Mapping[str, str]
    """By lab."""
    within: tuple[str, ...] | None = None
    """The only labs in which its token counts."""

    def role(self, lab: str) -> str:
        held = [self.roles[name] for name in (lab, EVERY_LAB) if name in self.roles]
        return max(held, key=ROLES.index, default="")

    def labs(self, role: str = "viewer") -> list[str]:
        return sorted(lab for lab in self.roles if self.may(role, lab))

    def may(self, role: str, lab: str) -> bool:
        return self.role(lab) in ROLES[ROLES.index(role) :]

    def require(self, role: str, lab: str) -> None:
        if not self.may(role, lab):
            where = "every lab" if lab in ("", EVERY_LAB) else f"the lab {lab!r}"
            held = f"; it has it in {nearest(lab, labs)}" if (labs := self.labs(role)) else ""
            raise ForbiddenError(
                f"this needs the role {role} in {where}, which {self.name}'s token lacks{held}"
            )


OWNER = User("owner", {EVERY_LAB: "admin"})
"""Whoever holds the catalog's own keys."""


def new_secret() -> str:
    return f"{_PREFIX}{secrets.token_urlsafe(32)}"


def digest(secret: str) -> str:
    """A token is 256 random bits, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def identify(db: EgoDB, secret: str) -> User | None:
    """The holder of a token that is not revoked, with the roles that it has now."""
    found = db.catalog.rows(_HOLDER, digest=digest(secret))
    if not found:
        return None
    user, within = User(found[0].user_name, {row.lab: row.role for row in found}), found[0].within
    if within is not None:
        user = User(user.name, {lab: r for lab in within if (r := user.role(lab))}, tuple(within))
    return user if user.roles else None


def record(connection: sa.Connection, by: User, action: str, lab: str, subject: str) -> None:
    entry = {"author": by.name, "action": action, "lab": lab, "subject": subject}
    connection.execute(changes.insert(), entry)


def set_role(db: EgoDB, by: User, name: str, lab: str, role: str | None) -> None:
    """Give a user a role in a lab, or with None take it away. The last one takes its tokens too."""
    name, lab = _name("user", name), _name("lab", lab)
    if role is not None:
        check_choice("role", role, ROLES)
    if name == OWNER.name:
        raise UsageError(f"the name {name!r} stands for whoever runs the server")
    by.require("admin", lab)

    def change(connection: sa.Connection) -> ledger.Entries:
        theirs = roles.c.user_name == name
        had = connection.scalar(sa.select(roles.c.role).where(theirs, roles.c.lab == lab))
        connection.execute(roles.delete().where(theirs, roles.c.lab == lab))
        lowered = had and role not in ROLES[ROLES.index(had) :]
        lost = narrowing.record(connection, "role", name, lab) if lowered else {}
        if role:
            connection.execute(roles.insert(), {"user_name": name, "lab": lab, "role": role})
        elif not had:
            raise NotFoundError(f"{name!r} has no role in {lab!r}")
        elif not connection.scalar(sa.select(sa.exists().where(theirs))):
            lost |= _revoke(connection, tokens.c.user_name == name)
        record(connection, by, f"made {role}" if role else "removed", lab, name)
        return lost

    ledger.spread(db, db.catalog.write(change))


def list_roles(db: EgoDB, by: User) -> list[dict[str, Any]]:
    """One's own, and those in the labs that one administers."""
    found = db.catalog.rows(roles.select().order_by(roles.c.user_name, roles.c.lab))
    return [r._asdict() for r in found if r.user_name == by.name or by.may("admin", r.lab)]


def issue_token(db: EgoDB, by: User, name: str, label: str = "") -> dict[str, str]:
    """Its `id`, and the `token` itself, which is not stored.

    One that a lab's admin makes for somebody else counts only in that admin's labs.
    """
    name, label = _name("user", name), rows.clean(label)[: rows.MAX_NAME]
    within = by.within
    if name != by.name and not by.may("admin", EVERY_LAB):
        within = tuple(by.labs("admin"))
    if not (held := [row for row in list_roles(db, by) if row["user_name"] == name]):
        raise NotFoundError(f"there is no user {name!r}; give that name a role first")
    id, secret = secrets.token_hex(4), new_secret()

    def change(connection: sa.Connection) -> None:
        row = {"id": id, "user_name": name, "digest": digest(secret), "label": label}
        connection.execute(tokens.insert(), {**row, "within": within})
        for role in held:
            record(connection, by, f"issued token {id}", role["lab"], name)

    db.catalog.write(change)
    return {"id": id, "token": secret}


def list_tokens(db: EgoDB, by: User) -> list[dict[str, Any]]:
    """Those that one may revoke."""
    labs: dict[str, list[str]] = {}
    for name, lab, _ in db.catalog.rows(roles.select()):
        labs.setdefault(name, []).append(lab)
    listed = []
    for row in db.catalog.rows(tokens.select().order_by(tokens.c.created_at, tokens.c.id)):
        reach = row.within or labs.get(row.user_name, [EVERY_LAB])
        own = row.user_name == by.name and by.within is None
        if own or all(by.may("admin", lab) for lab in reach) or _alike(by, row):
            facts = {"id": row.id, "user_name": row.user_name, "label": row.label, "labs": reach}
            revoked = row.revoked_at and iso_time(row.revoked_at)
            listed.append({**facts, "created_at": iso_time(row.created_at), "revoked_at": revoked})
    return listed


def token_id(db: EgoDB, id_or_secret: str) -> str:
    """Of a token that leaked, one knows only the text."""
    if not id_or_secret.startswith(_PREFIX):
        return id_or_secret
    found = db.catalog.rows(sa.select(tokens.c.id).where(tokens.c.digest == digest(id_or_secret)))
    if not found:
        raise NotFoundError(f"{db} never issued this token")
    return str(found[0].id)


def revoke_token(db: EgoDB, by: User, id: str) -> str:
    """Returns the name of its user."""
    token = next((token for token in list_tokens(db, by) if token["id"] == id), None)
    if token is None:
        raise NotFoundError(f"there is no token with the id {id!r:.40}")

    def change(connection: sa.Connection) -> None:
        if _revoke(connection, tokens.c.id == id):
            for lab in token["labs"]:
                record(connection, by, f"revoked token {id}", lab, token["user_name"])

    db.catalog.write(change)
    ledger.spread(db, ledger.revoked([id]))
    return str(token["user_name"])


def read_log(db: EgoDB, by: User, limit: int, before: int | None = None) -> list[dict[str, Any]]:
    """The latest changes in the labs that one administers, newest first."""
    statement = changes.select().order_by(changes.c.id.desc()).limit(limit)
    if not by.may("admin", EVERY_LAB):
        statement = statement.where(changes.c.lab.in_(by.labs("admin")))
    if before is not None:
        statement = statement.where(changes.c.id < before)
    found = db.catalog.rows(statement)
    return [{**row._asdict(), "created_at": iso_time(row.created_at)} for row in found]


def _alike(by: User, token: sa.Row) -> bool:
    return bool(token.user_name == by.name and tuple(token.within or ()) == by.within)


def _revoke(connection: sa.Connection, which: sa.ColumnElement[bool]) -> ledger.Entries:
    live = which & tokens.c.revoked_at.is_(None)
    ids = connection.scalars(sa.select(tokens.c.id).where(live)).all()
    connection.execute(tokens.update().where(live), {"revoked_at": datetime.now(UTC)})
    return ledger.revoked(ids)


def _name(what: str, text: str) -> str:
    name = rows.clean(text)
    # Persian and Indic names need the two joiners, and Japanese ones have a space of their own.
    shown = re.sub("[\u200c\u200d\u3000]", "", name)
    if not (shown and shown.isprintable() and len(name) <= rows.MAX_NAME):
        raise UsageError(f"a {what}'s name has 1 to {rows.MAX_NAME} printable characters")
    return name
