"""Each page in real Chromium, at desktop and phone width."""

import re

import pytest
from playwright.sync_api import expect

from egoverse.db import add, editing, select, uploads
from egoverse.db.access import OWNER
from egoverse.db.views import View
from egoverse.episode import Span
from egoverse.web.site import Site
from tests.db.helpers import make_bad_demo
from tests.web.conftest import SCREENS
from tests.web.helpers import add_episode, token_for

MARKUP = '<img src=x onerror="alert(1)"><b>bold</b>'
on_each_screen = pytest.mark.parametrize("screen", SCREENS)


@pytest.fixture
def server(embedded, serve, tmp_path):
    add_episode(
        embedded, tmp_path, "e1", 1, frames=60, operator="Ada", scene="kitchen", license="CC0"
    )
    add_episode(
        embedded,
        tmp_path,
        "e2",
        2,
        task=MARKUP,
        scene=MARKUP,
        operator="Bo",
        spans=[Span(MARKUP, 0, 9)],
    )
    add_episode(
        embedded, tmp_path, "e3", 3, embodiment="eva_bimanual", task="cup_on_saucer", spans=()
    )
    return serve(Site(embedded))


def assert_tidy(page):
    """No markup has come alive, nothing has failed, and nothing sticks out sideways."""
    assert not page.locator("img[src=x], b:text-is('bold'), .toast.bad").count()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def expect_revision(page, number):
    """In the history, which stays. A busy machine could miss the passing note."""
    expect(page.get_by_text(f"Revision {number}", exact=True)).to_be_visible()


def drag(page, lane, start, end):
    """From one of the episode's 60 frames to another, in the first or the last row of spans."""
    page.locator(".spans .lane").scroll_into_view_if_needed()
    box = page.locator(".spans .lane").bounding_box()
    y = box["y"] + (12 if lane == "first" else box["height"] - 8)
    page.mouse.move(box["x"] + box["width"] * start / 60, y)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end / 60, y, steps=3)
    page.mouse.up()


@on_each_screen
def test_login_browse_and_pin(server, visit, screen, tmp_path):
    page = visit(server, "", screen)
    page.goto("/?embodiment=human_bimanual")
    page.get_by_label("Token").fill(server.site.owner_token)
    page.keyboard.press("Enter")
    expect(page.locator(".card")).to_have_count(2)
    expect(page.locator(".card h3").last).to_have_text(MARKUP)
    if screen == "phone":
        page.get_by_role("button", name="Filters").click()
    else:
        page.locator(".card").first.hover()
        page.wait_for_function("() => document.querySelector('.card video')?.currentTime > 0")
    expect(page.locator("[data-facet=embodiment] .count")).to_have_text(["2", "1"])
    assert_tidy(page)
    page.locator("[data-facet=scene]").get_by_text("kitchen").click()
    expect(page.locator(".summary")).to_contain_text("1 episode · 2 s")
    page.go_back()
    page.get_by_label("Search", exact=True).fill("the SHIRT")
    page.keyboard.press("Enter")
    page.reload()
    expect(page.locator(".card .id")).to_have_text(["e1"])
    with page.expect_download() as pin:
        page.get_by_role("button", name="Pin").click()
    assert select(pin.value.path()).column("episode_hash").tolist() == ["e1"]
    page.get_by_role("button", name="Python").click()
    names = {}
    exec(
        page.locator("dialog pre").inner_text().replace("filters=", "mode='total', filters="), names
    )
    assert names["ds"].episode_ids == ["e1"]
    page.goto("/?task=fold_cloths")
    expect(page.locator(".empty")).to_contain_text("'fold_clothes'")


@on_each_screen
def test_stepping_and_curating_an_episode(server, visit, screen, embedded):
    page = visit(server, token_for(embedded, "ada", rl2="contributor"), screen)
    page.goto("/episodes/e3#frame=20")
    expect(page.locator(".picture[data-frame='20']")).to_have_count(3)
    for key, frame in (("ArrowRight", 21), ("ArrowRight", 22), ("ArrowLeft", 21)):
        page.keyboard.press(key)
        expect(page.locator(f".picture[data-frame='{frame}']")).to_have_count(3)
    reds = page.evaluate(
        "[...document.querySelectorAll('.picture')]"
        ".map(c => c.getContext('2d').getImageData(9, 9, 1, 1).data[0])"
    )
    assert reds == pytest.approx([21 * 4] * 3, abs=1)
    page.keyboard.press("Space")
    expect(page.locator(".picture[data-frame='29']")).to_have_count(3)
    expect(page).to_have_url(re.compile("#frame=29$"))
    page.get_by_role("link", name="Previous episode").click()
    expect(page.locator(".caption")).to_have_text(MARKUP)
    expect(page.locator(".legend").first).to_contain_text("x ")
    assert_tidy(page)

    expect(page.get_by_title("Back to the list")).to_have_text("2 of 3")
    page.keyboard.press("p")
    expect(page.locator(".transcript button")).to_have_count(2)
    expect(page.locator(".mask .range")).to_have_count(3)
    drag(page, "first", 17, 23)
    drag(page, "first", 9.7, 13.7)
    drag(page, "last", 40, 50)
    page.keyboard.type("put it down")
    page.keyboard.press("Enter")
    expect_revision(page, 2)
    page.locator(".transcript").get_by_text("put it down").click()
    expect(page.locator(".picture")).to_have_attribute("data-frame", "40")
    spans = [(s.text, s.start, s.end) for s in select(embedded).open(0).annotations]
    assert spans == [("pick up the shirt", 0, 14), ("fold it", 16, 30), ("put it down", 40, 50)]
    page.get_by_role("button", name="Edit").click()
    page.get_by_label("Scene").fill("attic")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="attic")).to_be_visible()
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)


def test_a_browser_shows_a_kept_picture_only_while_it_may(server, visit, embedded):
    page, owner = visit(server, token_for(embedded, "eve", eth="viewer")), View(embedded, OWNER)
    page.goto("/access")
    parts = ["thumbnail", "video", "frames/front_1/3", "signals/obs_head_pose"]
    fetch = """parts => Promise.all(parts.map(async part => {
        const answer = await fetch(`/api/episodes/e1/${part}`);
        return await answer.blob(), answer.status;
    }))"""
    for published in (True, True, False):
        editing.publish(owner, {}, published)
        assert set(page.evaluate(fetch, parts)) == {200 if published else 404}


def test_two_people_who_reword_one_span_both_keep_their_words(server, visit, embedded):
    pages = [visit(server, token_for(embedded, name, rl2="contributor")) for name in ("ada", "bo")]
    for page, text in zip(pages, ("crease it", "halve it"), strict=True):
        page.goto("/episodes/e1")
        page.locator(".span", has_text="fold it").click()
        page.get_by_label("Text").fill(text)
    pages[0].get_by_role("button", name="Save 1 change").click()
    expect_revision(pages[0], 2)
    pages[1].get_by_role("button", name="Save 1 change").click()
    expect(pages[1].locator(".toast.bad")).to_contain_text("somebody else")
    pages[1].get_by_role("button", name="Save 1 change").click()
    expect_revision(pages[1], 3)
    assert {s.text for s in select(embedded).open(0).annotations} == {
        "pick up the shirt",
        "crease it",
        "halve it",
    }


@on_each_screen
def test_review_dashboard_access_and_api(server, visit, screen, embedded, tmp_path):
    add(make_bad_demo(tmp_path / "bad.hdf5"), embedded)
    page = visit(server, None, screen)
    page.goto("/review")
    for id, key in (("e1", "a"), ("e2", "s"), ("e3", "r")):
        expect(page.locator(".heading .id")).to_have_text(id)
        assert_tidy(page)
        page.keyboard.press(key)
    expect(page.get_by_text("Nothing left to review")).to_be_visible()
    assert [embedded.row(id)["review"] for id in ("e1", "e2", "e3")] == ["accepted", "", "rejected"]

    page.goto("/dashboard")
    expect(page.locator(".tile b")).to_have_text(["3 s", "2", "2", "2", "2"])
    expect(page.locator(".matrix a")).to_have_count(2)
    expect(page.get_by_text("1 failed")).to_have_count(2)
    assert_tidy(page)

    page.goto("/access")
    page.get_by_label("User").fill(MARKUP)
    page.get_by_label("Lab", exact=True).fill("eth")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="New token").click()
    other = visit(server, "", screen)
    other.goto(page.locator("dialog pre").first.inner_text())
    expect(other.locator(".empty")).to_contain_text("no episodes")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Revoke").click()
    expect(page.locator(".badge")).to_have_text("revoked")
    assert_tidy(page)
    other.reload()
    expect(other.get_by_label("Token")).to_be_visible()

    page.goto("/docs")
    page.get_by_text("/api/me", exact=True).click()
    page.get_by_role("button", name="Try it").click()
    expect(page.locator("details[open] pre")).to_contain_text('"owner"')
    assert_tidy(page)


@on_each_screen
def test_contributing_resumes(embedded, serve, visit, screen, samples, monkeypatch):
    video = min(
        (p for p in (samples / "phone").iterdir() if p.suffix.lower() in (".mov", ".mp4")),
        key=lambda p: p.stat().st_size,
    )
    monkeypatch.setattr(uploads, "PIECE_BYTES", video.stat().st_size // 4 + 1)
    page = visit(serve(Site(embedded)), token_for(embedded, "ada", rl2="contributor"), screen)
    arrived, cut = [], re.compile(r"/api/uploads/\w+/[23]$")
    page.on(
        "response", lambda answer: answer.request.method == "PUT" and arrived.append(answer.url[-1])
    )
    online = []
    page.route(cut, lambda route: route.continue_() if online else route.abort())
    page.goto("/contribute")
    page.get_by_role("button", name="fold clothes").click()
    expect(page.locator(".instruction")).to_contain_text("T-shirt")
    page.get_by_label("Demonstrator").fill("Ada")
    page.get_by_label("Scene").fill("kitchen")
    page.get_by_label("Choose a file").set_input_files(video)
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    page.reload()
    online.append(True)
    page.get_by_label("Record").set_input_files(video)
    page.get_by_role("button", name="Upload").click()
    expect(page.get_by_text("Being processed")).to_be_visible()
    assert_tidy(page)
    said = {"operator": "ada", "task": "fold_clothes", "lab": "rl2", "source": "phone_video"}
    assert embedded.count(said) == 1
    assert sorted(arrived) == list("0123")
