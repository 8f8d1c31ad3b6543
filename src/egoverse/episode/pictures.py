"""JPEG pictures, and the one way in which they are brought to training size."""

from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
import simplejpeg

from egoverse.errors import DataError

JPEG_QUALITY = 85
MAX_PIXELS = 64_000_000
MAX_SIDE_PX = 16_384
"""H.264's limit, which every preview must meet."""


def check_size(width: int, height: int) -> tuple[int, int]:
    if min(width, height) < 1:
        raise DataError(f"a picture of {width} x {height} is empty")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE_PX:
        raise DataError(
            f"a picture of {width} x {height} is past the limit of {MAX_PIXELS:,} pixels, "
            f"or {MAX_SIDE_PX:,} a side"
        )
    return width, height


def encode(rgb: np.ndarray, quality: int = JPEG_QUALITY, subsampling: str = "444") -> bytes:
    """An H x W x 3 picture as a JPEG; by default as the published corpus stores them."""
    check_size(rgb.shape[1], rgb.shape[0])
    return simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), quality, "RGB", subsampling)


def jpeg_size(jpeg: bytes | memoryview) -> tuple[int, int]:
    """Width and height."""
    try:
        height, width, _, _ = simplejpeg.decode_jpeg_header(jpeg)
    except (ValueError, LookupError):
        raise DataError(f"not a JPEG, or a damaged one: it begins {bytes(jpeg[:8])!r}") from None
    return check_size(width, height)


def decode(
    jpeg: bytes | memoryview, size: int | None = None, out: np.ndarray | None = None
) -> np.ndarray:
    """H x W x 3 RGB; with `size`, the whole picture as a square, written to `out` if given."""
    width, height = jpeg_size(jpeg)
    # The decoder can skip the detail that resizing would discard. It is fast at powers of two.
    shrink = next((n for n in (8, 4, 2) if size and min(width, height) >= n * size), 1)
    direct = width == height == size
    try:
        rgb = simplejpeg.decode_jpeg(
            jpeg,
            min_width=-(-width // shrink),
            min_height=-(-height // shrink),
            buffer=out if direct else None,
        )
    except ValueError as error:
        raise DataError(f"the JPEG cannot be decoded ({error})") from None
    return rgb if size is None or direct else resize(rgb, size, out)


@contextmanager
def opencv_on_one_thread() -> Iterator[None]:
    """For many small calls, between which its other threads would only spin."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


def resize(rgb: np.ndarray, size: int, out: np.ndarray | None = None) -> np.ndarray:
    """The whole of an H x W x 3 picture as a `size` x `size` square, written to `out` if given.

    Training and serving both prepare their pictures here.
    """
    # Linear interpolation aliases when it shrinks by more than two, so average down first.
    while max(rgb.shape[:2]) > 2 * size:
        height, width = (n // 2 if n >= 2 * size else n for n in rgb.shape[:2])
        rgb = cv2.resize(rgb, (width, height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(rgb, (size, size), dst=out, interpolation=cv2.INTER_LINEAR)
