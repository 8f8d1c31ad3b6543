"""Small videos and tables, written without the code under test."""

from fractions import Fraction

import av
import numpy as np
from scipy.spatial.transform import Rotation


def numbered(frame, size=(64, 48)):
    """A picture whose red says its frame number."""
    return np.full((size[1], size[0], 3), (20 + 7 * (frame % 30), 60, 140), np.uint8)


def number_of(rgb):
    return round((float(np.median(rgb[..., 0])) - 20) / 7)


def write_clip(
    path, frames=30, *, times=None, size=(64, 48), codec="libx264", tags=None, **options
):
    """`frames` is a count, or the pictures."""
    pictures = [numbered(n, size) for n in range(frames)] if isinstance(frames, int) else frames
    times = np.arange(len(pictures)) / 30 if times is None else times
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        container.metadata.update(tags or {})
        quality = {} if codec == "mjpeg" else {"crf": "5"}
        stream = container.add_stream(codec, rate=30, options={"threads": "1", **quality})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.time_base = Fraction(1, 30 if path.suffix == ".avi" else 3000)
        for rgb, time_s in zip(pictures, times, strict=True):
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.time_base = stream.codec_context.time_base
            frame.pts = round(time_s / frame.time_base)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_csv(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [",".join(map(str, row)) for row in rows]
    path.write_text(
        "\n".join([header if isinstance(header, str) else ",".join(header), *lines, ""])
    )
    return path


def matrices(pose):
    """(N, 4, 4) from (N, 7), by SciPy."""
    T = np.tile(np.eye(4), (len(pose), 1, 1))
    T[:, :3, :3] = Rotation.from_quat(pose[:, 3:], scalar_first=True).as_matrix()
    T[:, :3, 3] = pose[:, :3]
    return T
