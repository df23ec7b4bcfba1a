"""The task of an embedding that recognizes: an image still matches another of its identity."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invwidgets.data.dataset import Dataset
from invwidgets.tasks.base import ExamplePicture, Scorer, refuse_masks
from invwidgets.tasks.chance import AT_CHANCE, clearly_above
from invwidgets.tasks.gallery import GalleryScorer, GalleryTask, unit
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.validation import Array, real
from invwidgets.wording import percent

_LEAST_FALSE_ACCEPT = 1e-6
# A threshold rests on this many false accepts and images if it can, but on few of any one identity.
_FALSE_ACCEPTS, _THRESHOLD_IMAGES, _IMAGES_OF_AN_IDENTITY = 10, 200, 10


@dataclass(frozen=True)
class Verification(GalleryTask):
    """An image scores 1 if it matches its partner, an untransformed image of the same identity.

    The labels are the identities. Some are set aside to fix the threshold, and are not scored.

    Args:
        false_accept: The share of false pairs that the threshold lets through.
        output: The index, key or function that picks the embedding from what the model returns.
    """

    false_accept: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        share = vars(self)["false_accept"] = real("false_accept", self.false_accept)
        if not _LEAST_FALSE_ACCEPT <= share <= 0.5:
            raise ValueError(
                f"false_accept is a share from {_LEAST_FALSE_ACCEPT:g} to 0.5, but it is "
                f"{share:g}. One percent is 0.01."
            )

    @property
    def score_name(self) -> str:
        return "match rate"

    def check_data(self, data: Dataset, count: int) -> None:
        super().check_data(data, count)
        refuse_masks(data)
        if data.labels is None:
            raise ValueError(
                "Verification needs each image's identity as its label. Give those, or use "
                'task="embedding".'
            )
        if data.groups is not None:
            raise ValueError("In verification the identities are the groups. Leave out groups=.")

    def scorer(self, items: ScoredItems) -> Scorer:
        return _VerificationScorer(self, items)


class _VerificationScorer(GalleryScorer):
    task: Verification
    example_rows = ("untransformed", "transformed", "its partner")

    def __init__(self, task: Verification, items: ScoredItems) -> None:
        super().__init__(task, items)
        assert items.data.labels is not None
        identity_of, wanted = items.data.labels.codes, items.count
        random = np.random.default_rng([items.reader.options.seed, 2])
        shuffled = random.permutation(len(identity_of))
        by_identity = shuffled[np.argsort(identity_of[shuffled], kind="stable")]
        members = np.split(by_identity, np.cumsum(np.bincount(identity_of))[:-1])
        # An identity with one image has no partner, so those serve the threshold first.
        members = sorted(
            (members[at] for at in random.permutation(len(members))), key=lambda m: len(m) > 1
        )
        set_aside = _identities_for_threshold(members, task.false_accept)
        self._threshold, pairs = self._fix_threshold(members[:set_aside])

        scored = np.concatenate([each for each in members[set_aside:] if len(each) > 1])[:wanted]
        items.take(random.permutation(scored), len(scored))
        self._read_gallery()
        identities = identity_of[items.indices]
        paired = np.bincount(identities)[identities] > 1
        if not paired.any():
            raise ValueError("No identity has two readable images. Raise samples=, or mend them.")
        items.take(items.indices[paired], int(paired.sum()))
        items.group_of, self._gallery = identity_of, self._gallery[torch.from_numpy(paired)]
        self._partners, count = _next_of_same(identities[paired]), len(set(identities[paired]))
        self.description = (
            f"verification of {count:,} identit{'y' if count == 1 else 'ies'}, above a cosine of "
            f"{self._threshold:.3f}, which accepts at most {100 * task.false_accept:g} % of "
            f"{pairs:,} false pairs among {set_aside:,} other identities"
        )

    def opening(self, score: float) -> str:
        rate = f"{100 * self.task.false_accept:g} %"
        return f"Matches {percent(score)} of the images to their identity, at {rate} false accepts."

    def obstacle(self, reference: Array) -> str | None:
        chance = self.task.false_accept
        variance = chance * (1 - chance) / len(reference)
        return None if clearly_above(float(reference.mean()), chance, variance) else AT_CHANCE

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        items, partner = self.items, int(self._partners[row])
        moved = unit(items.outputs(np.array([row]), at))[0]
        own, other = unit(self._gallery[[row, partner]])
        before, after = float(own @ other), float(moved @ other)
        return [
            ExamplePicture(items.picture(row, None), f"cosine {before:.2f}"),
            ExamplePicture(items.picture(row, at), f"cosine {after:.2f}", True),
            ExamplePicture(items.picture(partner, None), items.name(partner)),
        ]

    def _hits(self, queries: Tensor, rows: Array, at: SweepStep | None) -> Array:
        cosines = (queries * unit(self._gallery[self._partners[rows]])).sum(1)
        return (cosines > self._threshold + 1e-12).numpy()

    def _fix_threshold(self, members: list[Array]) -> tuple[float, int]:
        """The cosine that few enough false pairs of these identities pass, and their number."""
        items, labels = self.items, self.items.data.labels
        assert labels is not None
        taken = np.concatenate([each[:_IMAGES_OF_AN_IDENTITY] for each in members])
        items.take(taken, len(taken))
        embeddings = torch.cat([unit(items.outputs(rows, None)) for rows in items.spans()])
        identities = labels.codes[items.indices]
        false_pairs = np.triu(identities[:, None] != identities)
        cosines = (embeddings @ embeddings.T).numpy()[false_pairs]
        quantile = np.quantile(cosines, 1 - self.task.false_accept, method="inverted_cdf")
        return float(quantile), len(cosines)


def _identities_for_threshold(members: list[Array], false_accept: float) -> int:
    """How many of the identities, given as their images, are set aside for the threshold."""
    sizes = np.array([len(each) for each in members])
    singles, taken = int((sizes == 1).sum()), sizes.clip(max=_IMAGES_OF_AN_IDENTITY)
    if singles == len(sizes):
        raise ValueError("Verification needs identities with two images or more, and none has.")
    images = np.cumsum(taken)
    pairs = np.cumsum(taken * (images - taken))
    most = singles + (len(sizes) - singles) // 2
    if most == 0 or pairs[most - 1] < 1 / false_accept:
        found = int(pairs[most - 1]) if most else 0
        raise ValueError(
            f"A threshold for false_accept={false_accept:g} needs {1 / false_accept:,.0f} pairs of "
            f"different identities, and half of these give {found:,}. Give more identities, or "
            "raise false_accept."
        )
    many_images = images >= min(_THRESHOLD_IMAGES, images[-1] / 4)
    enough = many_images & (pairs >= _FALSE_ACCEPTS / false_accept)
    return min(most, int(enough.argmax()) + 1 if enough.any() else most)


def _next_of_same(identities: Array) -> Array:
    """For each row, the next one with the same identity; the last goes back to the first."""
    order = np.argsort(identities, kind="stable")
    partners = np.empty_like(order)
    for rows in np.split(order, np.flatnonzero(np.diff(identities[order])) + 1):
        partners[rows] = np.roll(rows, -1)
    return partners
