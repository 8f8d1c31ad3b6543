"""What a policy takes from and gives to one embodiment."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from egoverse.data import EgoVerseDataset, Quantiles, Stats
from egoverse.db import Selection
from egoverse.embodiments import ActionLayout


@dataclass(frozen=True)
class Spec:
    name: str
    """The embodiment: a family such as `human` or `eva`, or one variant."""
    layout: ActionLayout
    cameras: tuple[str, ...]
    image_size: int
    window_s: float
    steps: int
    frame: Literal["camera", "base"]
    stats: Stats
    """Where the model is `relative`, the actions' are of offsets from the state."""
    text_width: int = 0
    """Of the text encoder's vectors; 0 for a model that takes no language."""
    hand_views: bool = False
    """Whether a person's wrist cameras are cut from the front picture."""

    @classmethod
    def of(cls, dataset: EgoVerseDataset, text_width: int) -> "Spec":
        """Without statistics, which take long to measure."""
        assert dataset.image_size is not None
        return cls(
            dataset.embodiment.name,
            dataset.layout,
            dataset.cameras,
            dataset.image_size,
            dataset.window_s,
            dataset.steps,
            dataset.frame,
            unit_stats(dataset.layout),
            text_width,
            dataset.hand_views,
        )

    def dataset(
        self, selection: Selection, cache: bool = False, contacts: bool = False
    ) -> EgoVerseDataset:
        """Every sample of this embodiment in `selection`, in the form that the policy knows."""
        return EgoVerseDataset(
            selection,
            embodiment=self.name,
            mode="total",
            window_s=self.window_s,
            steps=self.steps,
            rotation=self.layout.rotation,
            grasp=self.layout.hand == "gripper",
            fingertips=self.layout.hand == "fingertips",
            image_size=self.image_size,
            cameras=self.cameras,
            frame=self.frame,
            cache=cache,
            mask_cameras=True,
            language=bool(self.text_width),
            contacts=contacts,
            hand_views=self.hand_views,
        )

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"layout": asdict(self.layout), "stats": self.stats.to_dict()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Spec":
        parts: dict[str, Any] = {
            "layout": ActionLayout(**values["layout"]),
            "cameras": tuple(values["cameras"]),
            "stats": Stats.from_dict(values["stats"]),
        }
        if {q.q01.shape for q in vars(parts["stats"]).values()} != {(parts["layout"].width,)}:
            raise ValueError(f"the statistics of {values['name']} do not fit its columns")
        return cls(**values | parts)


def unit_stats(layout: ActionLayout) -> Stats:
    """Statistics that leave values as they are."""
    unit = Quantiles(*np.outer([-1, -1, 1, 1], np.ones(layout.width)))
    return Stats(unit, unit)
