"""What the page draws, against the green dots that the published pictures carry."""

from base64 import b64decode

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from egoverse import EgoVerseDataset
from egoverse.episode import open_episode
from egoverse.web.folder_site import folder_site
from tests.factories import make_episode
from tests.published import ARIA, HUMAN, MECKA, published_path

# Notes the centre of each dot as it is drawn, in the picture's own pixels. A chunk's end is drawn
# first, and a joint last.
SPY = """
const pens = CanvasRenderingContext2D.prototype, { arc, scale } = pens;
pens.scale = function (...args) { this.canvas.dots = []; scale.apply(this, args); };
pens.arc = function (x, y, radius, ...rest) {
  const { dots, clientWidth, clientHeight } = this.canvas;
  if (x === x) dots.push([x / clientWidth, y / clientHeight, radius]);
  arc.call(this, x, y, radius, ...rest);
};
window.look = () => {
  const overlay = document.querySelector(".overlay"), picture = document.querySelector(".picture");
  const sized = (radius) => overlay.dots.filter((dot) => dot[2] === radius)
    .map(([x, y]) => [x * picture.width - 0.5, y * picture.height - 0.5]);
  const [ends, dots] = [overlay.dots[0], overlay.dots.at(-1)].map((dot) => sized(dot?.[2]));
  return { frame: Number(overlay.dataset.frame), dots, ends, png: picture.toDataURL() };
};
"""


def decoded(url):
    return cv2.imdecode(np.frombuffer(b64decode(url.split(",")[1]), np.uint8), cv2.IMREAD_COLOR_RGB)


def green(rgb):
    red, lit, blue = np.moveaxis(rgb.astype(int), -1, 0)
    return (lit > 150) & (lit - np.maximum(red, blue) > 90)


@pytest.mark.parametrize(
    ("name", "screen"), [(ARIA, "desktop"), (MECKA, "desktop"), (HUMAN, "phone")]
)
def test_the_skeleton_lies_on_the_dots_after_seeking(samples, serve, visit, home, name, screen):
    page = visit(serve(folder_site(samples / "published", home)), None, screen)
    page.add_init_script(SPY)
    page.goto(f"/episodes/{name}")
    episode, errors = open_episode(published_path(samples, name)), []
    for frame in (len(episode) - 1, 3, 45, len(episode) // 2):
        page.evaluate(f"location.hash = 'frame={frame}'")
        expect(page.locator(f".overlay[data-frame='{frame}']")).to_be_attached()
        seen = page.evaluate("look()")
        picture, dots = decoded(seen["png"]), np.array(seen["dots"])
        assert np.abs(picture.astype(int) - episode.image(frame)).mean() < 0.5
        hands = 1 if (name, frame) == (MECKA, 45) else 2
        assert len(dots) == hands * (20 if name == ARIA else 21)  # Aria lacks the thumb's base
        _, labels, blobs, centres = cv2.connectedComponentsWithStats(green(picture).view(np.uint8))
        under = labels[tuple(dots.round().astype(int).T[::-1])]
        assert under.all()
        areas = blobs[under, cv2.CC_STAT_AREA]
        alone = areas < 1.15 * np.quantile(
            areas, 0.2
        )  # dots that touch have no centre of their own
        errors += np.linalg.norm(centres[under] - dots, axis=1)[alone].tolist()
    assert len(errors) > 30 and max(errors) < 2

    page.evaluate("location.hash = 'frame=3'")
    expect(page.locator(".overlay[data-frame='3']")).to_be_attached()
    data = EgoVerseDataset(published_path(samples, name), mode="total", cameras=[])
    ends = np.asarray(data.sample(name, 3)["actions"])[-1].reshape(2, -1)[:, :3]
    pixels = ends @ episode.intrinsics("front_1")[:3, :3].T
    assert np.abs(page.evaluate("look().ends") - pixels[:, :2] / pixels[:, 2:]).max() < 2


def test_the_preview_plays_under_its_own_frames_overlay(serve, visit, home, tmp_path):
    make_episode(tmp_path / "e1.zarr", frames=60, preview=True)
    page = visit(serve(folder_site(tmp_path, home)))
    page.add_init_script(SPY)
    page.goto("/episodes/e1#frame=10")
    expect(page.locator(".overlay[data-frame='10']")).to_be_attached()
    page.wait_for_function("() => document.querySelector('video').duration > 0")
    page.get_by_label("Speed").select_option("0.25×")  # noqa: RUF001
    page.evaluate(
        "window.looks = []; new MutationObserver(() => looks.push(look()))"
        ".observe(document.querySelector('.overlay'), {attributeFilter: ['data-frame']})"
    )
    page.keyboard.press("Space")
    page.wait_for_function("() => looks.length > 12 || looks.at(-1)?.frame === 59")
    looks = page.evaluate("looks")
    assert page.evaluate("document.querySelector('video').currentTime") > 11 / 30
    for seen in looks:  # the red of a picture is four times its frame
        assert decoded(seen["png"])[..., 0].mean() / 4 == pytest.approx(seen["frame"], abs=0.75)
