"""Who is the same person. A catalog has a keyed hash where a folder or a registry has the name."""

from collections.abc import Sequence

from egoverse.db import EgoDB
from egoverse.db.rows import is_operator_hash
from egoverse.errors import UsageError


def among(names: Sequence[str], others: Sequence[str], db: EgoDB) -> list[bool]:
    """For each of `names`, whether that demonstrator is one of `others`."""
    alias = {name: name for name in (*names, *others)}
    if others and any(map(is_operator_hash, alias)):
        for name in [name for name in alias if name and not is_operator_hash(name)]:
            alias[name] = db.operator_alias(name)
            if alias[name] == name:
                raise UsageError(
                    f"cannot tell whether {name!r} is one of the hashed demonstrators, whose key "
                    "is out of reach; take all the episodes from the EgoDB that hashed them"
                )
    known = {alias[name] for name in others}
    return [alias[name] in known for name in names]
