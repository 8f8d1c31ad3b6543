"""The video that shows an episode in a folder."""

from pathlib import Path

from egoverse.episode import open_episode, preview_path
from egoverse.paths import is_file


def beside(path: Path) -> list[Path]:
    """The files that may be the preview of the episode at `path`, the likelier first.

    The video from which clip.zarr was tracked may be called clip.mp4. It is no preview: its faces
    are not blurred, and the hands do not lie on its pictures.
    """
    own = preview_path(path)
    found = [file for file in (own, own.with_stem(f"{own.stem}_video")) if is_file(file)]
    tracking = found and open_episode(path).metadata.extra.get("tracking")
    return [] if isinstance(tracking, dict) and tracking.get("preview") is False else found
