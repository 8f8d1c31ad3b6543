"""Removing a JPEG's tags, which can say where it was taken, without touching its pixels."""

import re
import struct
from collections.abc import Iterator

from egoverse.errors import DataError

# Within the picture's data, 0xFF is followed by 0 or by a restart marker. It also pads.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_END = 0xD9
_MAX_SEGMENTS = 10_000
_EXIF_GPS = 0x8825
# APP1 to APP15 hold EXIF, XMP and makers' notes, and 0xFE a comment. APP14 says how to decode.
_TAGS = frozenset({*range(0xE1, 0xF0), 0xFE}) - {0xEE}


def strip_tags(jpeg: bytes) -> bytes:
    """The same bytes, less any tag segments and any padding or trailer after the picture."""
    kept, at = list[bytes](), 0
    for marker, start, end in _segments(jpeg):
        if marker == _END:
            return b"".join([*kept, jpeg[at:end]])
        if marker in _TAGS:
            kept.append(jpeg[at:start])
            at = end
    return b"".join([*kept, jpeg[at:]])


def has_location(jpeg: bytes) -> bool:
    """Whether its EXIF or XMP tags give a place."""
    tags = (jpeg[start + 4 : end] for marker, start, end in _segments(jpeg) if marker in _TAGS)
    return any(b"GPSLatitude" in tag or _points_to_gps(tag) for tag in tags)


def _points_to_gps(tag: bytes) -> bool:
    if not tag.startswith(b"Exif\0\0"):
        return False
    tiff, order = tag[6:], "<" if tag[6:8] == b"II" else ">"
    try:
        (at,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, at)
        return _EXIF_GPS in struct.unpack_from(order + "H10x" * count, tiff, at + 2)
    except struct.error:
        return False


def _segments(jpeg: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment. Tags may also lie between two scans, or after."""
    at = 2
    for _ in range(_MAX_SEGMENTS):
        if not (found := _MARKER.search(jpeg, at)):
            return
        marker, at = found[0][1], found.end()
        at += 0 if marker == _END else int.from_bytes(jpeg[at : at + 2], "big")
        yield marker, found.start(), at
    raise DataError(f"not a JPEG, or one of over {_MAX_SEGMENTS:,} segments")
