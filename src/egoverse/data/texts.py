"""The words that go with each frame: its episode's task, and the annotation that covers it."""

import numpy as np

from egoverse.data.scratch import Scratch
from egoverse.episode import Episode, EpisodeError

KEYS = ("task_description", "annotation")
PLACE = np.dtype([("offset", "<u4"), ("length", "<u4")])
"""Where one text lies among its episode's."""

_EPISODE_BYTES, _FRAME_BYTES = 65_536, 2048


class Texts:
    """Each episode has a stretch of a sparse scratch file, so that any process can write it."""

    def __init__(self, bounds: np.ndarray) -> None:
        self._starts = _FRAME_BYTES * bounds + _EPISODE_BYTES * np.arange(len(bounds))
        self._scratch = Scratch()

    def lay(self, number: int, episode: Episode, task: str, places: np.ndarray) -> None:
        """Store an episode's texts, and fill `places` (frames, 2). The shortest span wins."""
        start, end = self._starts[number : number + 2].tolist()
        spans = [span for span in episode.annotations if span.text.strip()]
        spans.sort(key=lambda span: (span.start - span.end, span.start))
        stored, found = bytearray(), {}
        for text in dict.fromkeys([task, *(span.text for span in spans)]):
            encoded = text.strip().encode(errors="replace")
            found[text] = len(stored), len(encoded)
            stored += encoded
        if len(stored) > end - start:
            raise EpisodeError(
                f"episode {episode.id} has {len(stored):,} bytes of annotations; for its "
                f"{len(episode):,} frames the limit is {end - start:,}"
            )
        places[:, 0] = found[task]
        for span in spans:
            places[max(span.start, 0) : max(span.end, 0), 1] = found[span.text]
        self._scratch.write(start, bytes(stored))

    def read(self, episodes: list[int], places: np.ndarray) -> list[str]:
        starts = (self._starts[episodes] + places["offset"]).tolist()
        texts = map(self._scratch.read, starts, places["length"].tolist())
        return [text.decode() for text in texts]
