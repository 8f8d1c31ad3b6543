"""Reading videos as cameras write them: turned, of variable rate, or cut short."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from egoverse.episode.pictures import MAX_PIXELS, check_size
from egoverse.errors import DataError
from egoverse.paths import is_file

SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi")
STORED_WIDTH = 640
"""The width of the published corpus's pictures."""

# Playlist formats would let an uploaded file name other files and addresses.
_OPEN_OPTIONS = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "file"}
_TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
_HDR_TRANSFERS = (16, 18)  # PQ and HLG, by their H.273 codes
_BT709 = 1
_TONE_MAPPING = threading.Lock()


def stored_size(size_wh: tuple[int, int]) -> tuple[int, int]:
    """The size at which a picture is stored: at most 640 wide, with its aspect kept."""
    width, height = size_wh
    if width <= STORED_WIDTH:
        return size_wh
    return STORED_WIDTH, max(round(height * STORED_WIDTH / width), 1)


@dataclass(frozen=True)
class Video:
    """The picture stream of a file. Of its tags, only the time of recording is ever read."""

    path: Path
    size_wh: tuple[int, int]
    """Of the upright picture."""
    quarter_turns: int
    """Anticlockwise, to make the stored picture upright."""
    is_jpeg: bool
    recorded_at: datetime | None

    def times_s(self) -> np.ndarray:
        """When each frame is shown, since the file's start. Reads the file but decodes nothing."""
        with _opened(self.path) as container:
            shown = (p for p in _packets(container, self.path) if not p.is_discard)
            stamps = np.fromiter((_stamp(packet) for packet in shown), np.int64)
            return np.sort(stamps) * float(container.streams.video[0].time_base or 0)

    def frames(
        self, size_wh: tuple[int, int] | None = None, start_s: float = 0.0
    ) -> Iterator[tuple[float, np.ndarray]]:
        """The time and the upright RGB picture of each frame from `start_s` on."""
        width, height = size_wh or self.size_wh
        if self.quarter_turns % 2:
            width, height = height, width
        scaler = VideoReformatter()
        with _opened(self.path) as container:
            stream = container.streams.video[0]
            if start_s > 0 and stream.time_base:
                container.seek(int(start_s / stream.time_base), stream=stream)
            for frame in _decode(container, self.path, whole=start_s <= 0):
                time_s = frame.time or 0.0
                if start_s <= 0 or time_s >= start_s:
                    rgb = _to_rgb(scaler, frame, width, height)
                    turn = _TURNS.get(self.quarter_turns)
                    yield time_s, rgb if turn is None else cv2.rotate(rgb, turn)

    def pictures(self, size_wh: tuple[int, int]) -> Iterator[np.ndarray | bytes]:
        """Each frame as a writer takes it. Motion JPEG that needs no change is not decoded."""
        if self.is_jpeg and size_wh == self.size_wh and not self.quarter_turns:
            with _opened(self.path) as container:
                yield from map(bytes, _packets(container, self.path))
        else:
            yield from (rgb for _, rgb in self.frames(size_wh))


def open_video(path: Path) -> Video:
    """Describe a video from its first frame."""
    with _opened(path) as container:
        codec = container.streams.video[0].codec_context
        if codec.width * codec.height > MAX_PIXELS:
            raise DataError(f"the video {path.name} has over {MAX_PIXELS:,} pixels a frame")
        first = next(_decode(container, path, whole=True), None)
        if first is None:
            raise DataError(f"the video {path.name} has no frames")
        turns = round(first.rotation / 90) % 4
        size = (first.height, first.width) if turns % 2 else (first.width, first.height)
        return Video(path, check_size(*size), turns, codec.name == "mjpeg", _recorded_at(container))


def copy_pictures(source: Path, target: Path) -> None:
    """Write an MP4 of a video's H.264 stream alone, without its sound or tags. None is decoded."""
    with _opened(source) as container:
        if container.streams.video[0].codec_context.name != "h264":
            raise DataError(f"the video {source.name} is not H.264")
        with av.open(
            str(target.absolute()), "w", "mp4", options={"movflags": "+faststart"}
        ) as copy:
            stream = copy.add_stream_from_template(container.streams.video[0])
            for packet in _packets(container, source):
                packet.stream = stream
                copy.mux(packet)


def usual_rate(times_s: np.ndarray) -> float:
    """Frames a second, leaving out dropped frames and pauses."""
    steps = np.diff(times_s)
    if not len(steps) or (median := np.quantile(steps, 0.5, method="lower")) <= 0:
        return 30.0
    rate = 1 / steps[(steps > 0.5 * median) & (steps < 1.5 * median)].mean()
    return float(round(rate) if abs(rate - round(rate)) < 5e-4 * rate else round(rate, 3))


@contextmanager
def _opened(path: Path) -> Iterator[InputContainer]:
    if not is_file(path):
        raise DataError(f"the video {path.name} is missing")
    try:
        container = av.open(str(path.absolute()), container_options=_OPEN_OPTIONS)
    except av.FFmpegError:
        raise DataError(
            f"the video {path.name} is truncated, or is not an MP4, MOV, MKV or AVI file"
        ) from None
    with container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise DataError(f"{path.name} has no picture stream that can be decoded")
        try:
            yield container
        except av.FFmpegError as error:
            raise DataError(f"the video {path.name} is damaged: {error.strerror}") from None


def _packets(container: InputContainer, path: Path, whole: bool = True) -> Iterator[av.Packet]:
    """The stream's packets. An error follows the last if the file promised more."""
    stream, count, last = container.streams.video[0], 0, 0
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise DataError(f"the video {path.name} is truncated or damaged at frame {count}")
        if packet.size:
            count, last = count + 1, max(last, _stamp(packet) + (packet.duration or 0))
            yield packet
    if stream.frames:
        # An edit list can leave the last packets out on purpose; the duration then agrees.
        ends_early = last < (stream.start_time or 0) + (stream.duration or 0)
        if whole and count < stream.frames and (ends_early or container.format.name == "avi"):
            raise DataError(
                f"the video {path.name} is truncated: it holds {count} of {stream.frames} frames"
            )
    elif container.duration and stream.time_base:
        held_s, promised_s = float(last * stream.time_base), container.duration / av.time_base
        if held_s < promised_s - (0.1 if len(container.streams) == 1 else 1.0):
            raise DataError(
                f"the video {path.name} is truncated: it holds {held_s:.1f} of {promised_s:.1f} s"
            )


def _stamp(packet: av.Packet) -> int:
    return packet.pts if packet.pts is not None else packet.dts or 0


def _decode(container: InputContainer, path: Path, whole: bool) -> Iterator[av.VideoFrame]:
    stream = container.streams.video[0]
    stream.codec_context.thread_count = 1  # jobs run side by side, and threads hide errors
    stream.codec_context.options = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
    for packet in _packets(container, path, whole):
        yield from stream.decode(packet)
    yield from stream.decode(None)


def _to_rgb(scaler: VideoReformatter, frame: av.VideoFrame, width: int, height: int) -> np.ndarray:
    hdr = frame.color_trc in _HDR_TRANSFERS
    kind = "yuv444p10le" if hdr else "rgb24"
    small = scaler.reformat(frame, width, height, kind, interpolation="AREA", threads=1)
    if hdr:  # after shrinking, since the colours of each pixel cost more than the rest
        with _TONE_MAPPING:
            sdr: Any = {"dst_color_trc": _BT709, "dst_color_primaries": _BT709}
            small = _tone_mapper(width, height).reformat(small, format="rgb24", threads=1, **sdr)
    return small.to_ndarray()


@lru_cache(maxsize=4)
def _tone_mapper(width: int, height: int) -> VideoReformatter:
    """Kept, because FFmpeg takes seconds to make its table of colours for each size."""
    return VideoReformatter()


def _recorded_at(container: InputContainer) -> datetime | None:
    try:
        moment = datetime.fromisoformat(container.metadata.get("creation_time", ""))
    except ValueError:
        return None
    return moment if moment.tzinfo and moment.year > 2000 else None  # unset clocks say 1904 or 1970
