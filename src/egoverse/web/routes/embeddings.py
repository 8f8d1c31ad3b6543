"""The maps that `study embed --share` has made."""

from typing import Any

from fastapi import APIRouter

from egoverse.db import maps
from egoverse.db.access import NotFoundError
from egoverse.web.site import TheView

router = APIRouter(tags=["Embeddings"])


@router.get("/embeddings")
def embeddings(view: TheView, name: str = "") -> dict[str, Any]:
    """The `names` of the maps all of whose episodes you may see, and this `map`, or the first."""
    names = maps.visible(view)
    name = name or next(iter(names), "")
    found = maps.read(view, name)
    if name and found is None:
        raise NotFoundError(f"there is no map {name!r:.80}")
    return {"names": names, "name": name, "map": found and found.model_dump(exclude={"trained_on"})}
