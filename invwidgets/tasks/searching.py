"""What the tasks that search a gallery share: the nearest item, and the few that attract misses."""

from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from invwidgets.tasks.base import ExamplePicture
from invwidgets.tasks.gallery import GalleryScorer, GalleryTask
from invwidgets.tasks.values import NEAREST
from invwidgets.validation import Array, whole
from invwidgets.wording import counted, listed, percent

_HUBS_NAMED, _HUBS_SHOWN = 3, 6
# Hubs are named if each takes that many of the misses, and all of them that share.
_FEWEST_MISSES, _LEAST_SHARE = 3, 0.25


@dataclass(frozen=True)
class SearchTask(GalleryTask):
    """An image scores 1 if what it seeks is among its `top_k` nearest by cosine."""

    has_hubs = True

    top_k: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["top_k"] = whole("top_k", self.top_k, 1)

    @property
    def score_name(self) -> str:
        return "recall"


class SearchScorer(GalleryScorer):
    """It notes where each query lands, in the channel `NEAREST`."""

    task: SearchTask
    example_rows = ("untransformed", "transformed", "its nearest")

    def where_mistakes_go(self, values: dict[str, Array]) -> str:
        places, counts = self._commonest(values[NEAREST], _HUBS_NAMED)
        places, counts = (each[counts >= _FEWEST_MISSES] for each in (places, counts))
        share = counts.sum() / max(1, len(values[NEAREST]))
        if share < max(_LEAST_SHARE, 4 * len(places) / len(self.gallery)):
            return super().where_mistakes_go(values)
        names = listed(
            ["/".join(PurePath(self.gallery.items.name(at)).parts[-2:]) for at in places]
        )
        return (
            f"{percent(share)} of the {len(values[NEAREST]):,} new misses land on {len(places)} of "
            f"the gallery's {len(self.gallery):,} images: {names}."
        )

    def hubs(self, nearest: Array) -> dict[str, ExamplePicture]:
        """The gallery's images that most of some misses have as their `nearest`, by name."""
        return {
            self.gallery.items.name(place): self.gallery.picture(
                place, f"{counted(count, 'miss', 'misses')}, {percent(count / len(nearest))}"
            )
            for place, count in zip(*self._commonest(nearest, _HUBS_SHOWN), strict=True)
        }

    def _commonest(self, places: Array, count: int) -> tuple[Array, Array]:
        """The `count` commonest of some `places` in the gallery, and how often each comes."""
        found, counts = np.unique(places.astype(np.int64), return_counts=True)
        order = np.lexsort((self.gallery.items.indices[found], -counts))[:count]
        return found[order], counts[order]

    def _describe(self, what: str) -> None:
        """Refuse a gallery in which nothing could be missed, and describe the task."""
        top_k, size = self.task.top_k, len(self.gallery)
        if top_k >= size:
            raise ValueError(
                f"top_k is {top_k}, and the gallery has {size} images, so none could be missed. "
                "Lower top_k, or give more images."
            )
        self.description = f"{what} of {size:,} images"
        self.description += f"; the nearest {top_k} count" if top_k > 1 else ""
