"""EgoDB: the catalog, the object store, selections and processing jobs."""

from typing import TYPE_CHECKING

from egoverse.lazy import lazy_names

if TYPE_CHECKING:
    from egoverse.db.adding import Added, add, add_pieces
    from egoverse.db.egodb import EgoDB
    from egoverse.db.query import Query
    from egoverse.db.selecting import find_episode, select
    from egoverse.db.selection import Selection
    from egoverse.db.syncing import sync

__all__ = [
    "Added",
    "EgoDB",
    "Query",
    "Selection",
    "add",
    "add_pieces",
    "find_episode",
    "select",
    "sync",
]

# Names load on first use, so that listing the catalog imports no converter.
_HOMES = {
    "Added": "adding",
    "EgoDB": "egodb",
    "Query": "query",
    "Selection": "selection",
    "add": "adding",
    "add_pieces": "adding",
    "find_episode": "selecting",
    "select": "selecting",
    "sync": "syncing",
}
__getattr__ = lazy_names(__name__, _HOMES)
