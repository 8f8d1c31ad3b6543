import hashlib
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
from matplotlib import cbook

from egoverse.tracking import models
from egoverse.tracking.faces import FaceBlurrer


@pytest.fixture
def published(home, tmp_path, monkeypatch, model_folder):
    """A stand-in for the makers' site, and the palm model as it is published there."""
    task = tmp_path / models.PALM.published
    task.parent.mkdir(parents=True)
    with zipfile.ZipFile(task, "w") as archive:
        archive.write(model_folder / models.PALM.names[1], models.PALM.names[0])
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(models, "PUBLISHED_AT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv(models.FOLDER_VARIABLE, raising=False)
        yield task, replace(models.PALM, sha256=hashlib.sha256(task.read_bytes()).hexdigest())
        server.shutdown()


def test_a_model_is_downloaded_once(published):
    task, palm = published
    assert models.Network(palm).size == 192
    task.unlink()
    assert models.Network(palm).size == 192


def test_a_wrong_or_missing_download_leaves_nothing_and_may_be_retried(published, home):
    with pytest.raises(OSError, match=r"did not give the expected model.*EGOVERSE_MODELS"):
        models.model_bytes(models.PALM)
    with pytest.raises(OSError, match=r"cannot download .*404"):
        models.model_bytes(models.FACE)
    assert not list((home / "cache/models").iterdir())


def test_a_named_folder_is_the_only_place_looked_in(published, monkeypatch):
    task, palm = published
    monkeypatch.setenv(models.FOLDER_VARIABLE, str(task.parent))
    assert models.Network(palm).size == 192
    with pytest.raises(models.ModelError, match="holds no hand_landmarks_detector"):
        models.Network(models.LANDMARKS)
    with pytest.raises(models.ModelError, match="lacks blaze_face"):
        models.Network(models.FACE)
    (task.parent / palm.names[1]).write_bytes(b"<html>not a model</html>")
    with pytest.raises(models.ModelError, match="is damaged"):
        models.Network(palm)


@pytest.mark.parametrize(("height", "left"), [(200, 220), (90, 20), (90, 540)])
def test_a_face_is_blurred_even_while_the_detector_blinks(networks, height, left):
    portrait = cv2.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))[..., ::-1]
    width = height * 512 // 600
    empty = np.random.default_rng(0).integers(90, 130, (360, 640, 3), np.uint8)
    shown = empty.copy()
    shown[60 : 60 + height, left : left + width] = cv2.resize(
        portrait, (width, height), None, 0, 0, 3
    )
    face = np.s_[60 + height // 4 : 60 + height // 2, left + width * 2 // 5 : left + width * 2 // 3]
    blurrer = FaceBlurrer()
    before, during, after = blurrer.blurred([empty, shown, empty])
    assert not blurrer.find(empty)
    for blurred, plain in ((before, empty), (during, shown), (after, empty)):
        assert (
            cv2.Laplacian(blurred[face], cv2.CV_32F).std()
            < 0.15 * cv2.Laplacian(plain[face], cv2.CV_32F).std()
        )
        assert (blurred[300:] == plain[300:]).all()
