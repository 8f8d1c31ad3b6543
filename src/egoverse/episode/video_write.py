"""H.264 MP4 files that any browser plays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from egoverse.atomic import atomic


@contextmanager
def write_video(
    path: Path, fps: float, *, keyframe_every: int | None = None, durable: bool = True
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends one H x W x 3 RGB frame. The file appears when the block ends.

    Frame i shows at i / fps. An odd width or height gains a repeated edge, as H.264 needs.
    Keyframes come once a second by default. `durable` is as for `atomic`.
    """
    options = {"movflags": "+faststart"}
    with (
        atomic(path, durable=durable) as draft,
        av.open(str(draft.absolute()), "w", "mp4", options=options) as container,
    ):
        stream = container.add_stream(
            "libx264",
            rate=Fraction(fps).limit_denominator(1001),
            options={
                "crf": "23",
                "preset": "superfast",
                "g": str(keyframe_every or max(round(fps), 1)),
            },
        )
        stream.codec_context.pix_fmt = "yuv420p"
        stream.codec_context.colorspace = 6  # BT.601, which the conversion below uses
        count = 0

        def append(rgb: np.ndarray) -> None:
            nonlocal count
            if rgb.shape[0] % 2 or rgb.shape[1] % 2:
                rgb = np.pad(rgb, ((0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)), "edge")
            if not count:
                stream.codec_context.height, stream.codec_context.width = rgb.shape[:2]
            yuv = np.asarray(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), np.uint8)
            frame = av.VideoFrame.from_ndarray(yuv, format="yuv420p")
            frame.pts = count
            container.mux(stream.encode(frame))
            count += 1

        yield append
        container.mux(stream.encode())
