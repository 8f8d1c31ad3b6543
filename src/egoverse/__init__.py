"""Egocentric human recordings in, one queryable dataset and co-trained robot policies out."""

from typing import TYPE_CHECKING

from egoverse.lazy import lazy_names

if TYPE_CHECKING:
    from egoverse.data import EgoVerseDataset, Mixture
    from egoverse.episode import Episode, EpisodeWriter, Metadata, open_episode
    from egoverse.errors import EgoVerseError

__all__ = [
    "EgoVerseDataset",
    "EgoVerseError",
    "Episode",
    "EpisodeWriter",
    "Metadata",
    "Mixture",
    "open_episode",
]

# Names load on first use, so that the command line starts fast and only training needs PyTorch.
_HOMES = {"EgoVerseDataset": "data", "Mixture": "data", "EgoVerseError": "errors"}
__getattr__ = lazy_names(__name__, dict.fromkeys(__all__, "episode") | _HOMES)
