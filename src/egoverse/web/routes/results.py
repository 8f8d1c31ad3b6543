"""The scores of rollouts on real robots."""

from fastapi import APIRouter, Depends

from egoverse.db import results
from egoverse.web.site import TheSite, TheView, changeable

router = APIRouter(tags=["Results"])


@router.get("/results")
def recorded(site: TheSite, view: TheView) -> list[results.Recorded]:
    """Every scored rollout of the labs in which one has a role."""
    return results.read(site.db, view.user)


@router.post("/results", dependencies=[Depends(changeable)])
def record(
    site: TheSite, view: TheView, body: results.Scores, replace: bool = False
) -> dict[str, int]:
    """Add a sheet's scores. With `replace` they take the place of all that it has recorded."""
    return results.record(site.db, body, replace=replace, by=view.user)
