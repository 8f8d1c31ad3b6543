"""Maps of frames: who sees them, and their page."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from egoverse.db import maps
from egoverse.db.withdrawing import withdraw
from egoverse.web.site import Site
from tests.web.conftest import SCREENS
from tests.web.helpers import add_episode, token_for

MARKUP = '<img src=x onerror="alert(1)">'


def map_of(*episodes, trained_on=()):
    """Frames 0 and 15 of each episode, along a diagonal."""
    names = [MARKUP, *episodes[1:]]
    groups = [maps.Group(name=n, episodes=1, frames=2, coverage=0.5, overlap=None) for n in names]
    numbers = range(len(episodes))
    return maps.Map(
        title="features",
        episodes=episodes,
        trained_on=trained_on,
        owner=[number for number in numbers for _ in range(2)],
        frame=[0, 15] * len(episodes),
        xy=[(i, i) for i in range(2 * len(episodes))],
        groupings={"source": maps.Grouping(groups=groups, of_episode=numbers)},
    )


def test_a_user_sees_only_maps_that_owe_nothing_to_a_hidden_episode(db, connect, tmp_path):
    add_episode(db, tmp_path, "ours", 1, lab="eth")
    add_episode(db, tmp_path, "theirs", 2, lab="zulu")
    maps.share(db, "both", map_of("ours", "theirs"))
    maps.share(db, "learnt", map_of("ours", trained_on=["theirs"]))
    maps.share(db, "own", map_of("ours"))
    eve = connect(db, token_for(db, "eve", eth="viewer"))
    zed = connect(db, token_for(db, "zed", zulu="admin"))

    def seen(client):
        names = client.get("/api/embeddings").json()["names"]
        for name in ("both", "learnt", "own", "unknown", "../private/operator"):
            answer = client.get("/api/embeddings", params={"name": name})
            assert answer.is_success == (name in names)
            assert name in names or answer.json() == {"detail": f"there is no map {name!r}"}
        return names

    assert (seen(eve), seen(zed)) == (["own"], [])
    assert eve.get("/api/embeddings").json()["map"]["episodes"] == ["ours"]
    for published, names in ((True, ["both", "learnt", "own"]), (False, ["own"])):
        zed.post("/api/publish?lab=zulu", json={"published": published}).raise_for_status()
        assert seen(eve) == names
    maps.share(db, "own", map_of("ours", "theirs"))
    assert seen(eve) == []
    maps.share(db, "own", map_of("ours"))
    withdraw(db, ["theirs"])
    assert [meta["path"] for meta in db.stores.own.list(maps.MAPS)] == ["maps/own.json"]


def test_the_server_imports_no_pytorch():
    code = "import sys, egoverse.web.app; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("screen", SCREENS)
def test_a_point_opens_its_frame(embedded, serve, visit, screen, tmp_path):
    add_episode(embedded, tmp_path, "e1", 1)
    add_episode(embedded, tmp_path, "e2", 2)
    page = visit(serve(Site(embedded)), screen=screen)
    page.goto("/embeddings")
    expect(page.get_by_text("No maps")).to_be_visible()
    maps.share(embedded, "Two takes", map_of("e1", "e2"))
    page.reload()
    expect(page.locator("tbody tr").first).to_have_text(f"{MARKUP}250%\N{EN DASH}")

    canvas, shown = page.locator("canvas"), page.locator(".preview-frame")
    box = canvas.bounding_box()
    reach = min(box["width"], box["height"]) / 2 - 16
    last = {"x": box["width"] / 2 + reach, "y": box["height"] / 2 - reach}
    canvas.hover(position=last)
    expect(shown).to_contain_text("Frame 15 of e2")
    page.wait_for_function("() => document.querySelector('.preview-frame img').naturalWidth === 64")
    page.get_by_role("button", name=MARKUP).click()  # only this group can be reached now
    canvas.press("ArrowRight")
    expect(shown).to_contain_text("Frame 0 of e1")
    assert not page.locator("img[src=x], .toast.bad").count()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.get_by_role("button", name="By source").click()
    canvas.click(position=last)
    page.wait_for_url("**/episodes/e2#frame=15")
    expect(page.locator(".picture[data-frame='15']")).to_be_visible()
