"""Training samples, normalisation, mixtures and loading."""

from egoverse.extras import needs_extra

with needs_extra("train"):
    from egoverse.data.dataset import EgoVerseDataset, families
    from egoverse.data.mixture import Group, Mixture
    from egoverse.data.reader import Batch
    from egoverse.data.splits import EmptySplitError, recordings
    from egoverse.data.stats import Quantiles, Stats

__all__ = [
    "Batch",
    "EgoVerseDataset",
    "EmptySplitError",
    "Group",
    "Mixture",
    "Quantiles",
    "Stats",
    "families",
    "recordings",
]
