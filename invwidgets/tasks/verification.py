"""The task of an embedding that recognizes: an image still matches another of its identity."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from invwidgets.data.dataset import Dataset
from invwidgets.tasks.base import ExamplePicture, Scorer, refuse_masks
from invwidgets.tasks.chance import AT_CHANCE, clearly_above
from invwidgets.tasks.gallery import Embed, Gallery, GalleryScorer, GalleryTask, unit
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.values import SCORE, STRANGERS, drift_channel
from invwidgets.validation import Array, real
from invwidgets.wording import counted, percent

_LEAST_FALSE_ACCEPT = 1e-6
# A threshold rests on this many false accepts and images if it can, but on few of any one identity.
_FALSE_ACCEPTS, _THRESHOLD_IMAGES, _IMAGES_OF_AN_IDENTITY = 10, 200, 10
# In a large sample it takes a share of the images, so that its own error falls as the others do.
_THRESHOLD_SHARE, _MOST_THRESHOLD_IMAGES = 1 / 4, 3000
_DRAWS = 100  # of the threshold, from resampled identities
_REACH = 2  # standard errors to either side of the threshold, over which a score's drift is taken
_PANEL = 1000  # the most strangers that one image is held against


@dataclass(frozen=True)
class Verification(GalleryTask):
    """An image scores 1 if it matches its partner, an untransformed image of the same identity.

    Its second score is the share of strangers that it does not match, and both must hold. The
    labels are the identities. Some are set aside to fix the threshold, and are not scored.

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
    scores_strangers = True
    _threshold: float
    _error: float  # the threshold's standard error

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
        if items.is_imposed:
            scored = items.indices
            set_aside = int(
                np.isin([identity_of[each[0]] for each in members], identity_of[scored]).argmax()
            )
        else:
            set_aside = _identities_for_threshold(members, task.false_accept, wanted)
            scored = random.permutation(_few_of_each(members[set_aside:], wanted))
        if set_aside < 2:
            raise ValueError(
                "The baseline audit has drawn its identities with another seed=. Pass that."
            )
        taken = np.concatenate([each[:_IMAGES_OF_AN_IDENTITY] for each in members[:set_aside]])
        items.take(taken, len(taken))
        self._set_aside = Gallery.read(items)
        pairs = self._fix_threshold()
        items.take(scored, len(scored))
        gallery = Gallery.read(items)
        identities = identity_of[items.indices]
        paired = np.bincount(identities)[identities] > 1
        if not paired.any():
            raise ValueError("No identity has two readable images. Raise samples=, or mend them.")
        items.take(items.indices[paired], int(paired.sum()))
        items.group_of, self.gallery = identity_of, gallery.part(np.flatnonzero(paired))
        _, firsts, self._identities = np.unique(
            identities[paired], return_index=True, return_inverse=True
        )
        if (count := len(firsts)) < 2:
            raise ValueError(
                "Only one identity is left to score, so it has no strangers. Give "
                "more identities, or raise samples=."
            )
        self._partners, self.class_names = _next_of_same(self._identities), ()
        self._strangers = firsts
        sizes = np.bincount(identity_of[items.indices], minlength=identity_of.max() + 1)
        items.weight_of = 1 / sizes.clip(1)[identity_of]
        if absent := [
            f"{each.by} {each.names[code]}"
            for each in items.data.slicings
            for code in np.setdiff1d(each.codes, each.codes[items.indices])
        ]:
            self.notes = (
                f"{counted(len(absent), 'slice')} of by=, such as {absent[0]}, had no identity "
                "to score: theirs set the threshold, have one image, or lie beyond the sample.",
            )
        self.description = (
            f"verification of {count:,} identities, above a cosine of "
            f"{self._threshold:.3f}, which accepts at most {100 * task.false_accept:g} % of "
            f"{pairs:,} false pairs among {set_aside:,} other identities"
        )

    def opening(self, score: float, images: str) -> str:
        accepted = 1 - np.nanmean(self.values.get(STRANGERS, None, np.arange(len(self.items))))
        return (
            f"Matches {percent(score)} of {images} to their identity untransformed, and accepts "
            f"{percent(accepted)} of the strangers."
        )

    def embedded_by(self, embed: Embed) -> Self:
        other = super().embedded_by(embed)
        other._set_aside = self._set_aside.embedded_by(embed)
        other._fix_threshold()
        return other

    def spare(self, indices: Array) -> Array:
        return indices[:0]  # They have no partners.

    def obstacle(self, reference: Array) -> str | None:
        chance = self.task.false_accept
        variance = chance * (1 - chance) / len(reference)
        return None if clearly_above(float(reference.mean()), chance, variance) else AT_CHANCE

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        items, partner = self.items, int(self._partners[row])
        moved = unit(items.outputs(np.array([row]), at))[0]
        own, other = self.gallery.embeddings[[row, partner]]
        before, after = float(own @ other), float(moved @ other)
        return [
            ExamplePicture(items.picture(row, None), f"cosine {before:.2f}"),
            ExamplePicture(items.picture(row, at), f"cosine {after:.2f}", True),
            self.gallery.picture(partner),
        ]

    def _hits(self, queries: Tensor, rows: Array, at: SweepStep | None) -> Array:
        reach = _REACH * self._error
        thresholds = self._threshold + 1e-12 + np.array([-reach, 0, reach])[:, None]
        gallery = self.gallery.embeddings
        cosines = (queries * gallery[self._partners[rows]]).sum(1).numpy()
        matched, rejected = 1.0 * (cosines > thresholds), np.empty((3, len(rows)))
        identities, panels = self._identities[rows], -(-len(self._strangers) // _PANEL)
        for panel in np.unique(identities % panels).tolist():
            own = np.flatnonzero(identities % panels == panel)
            cosines = (queries[own] @ gallery[self._strangers[panel::panels]].T).numpy()
            cosines[np.arange(len(own)), identities[own] // panels] = -np.inf
            rejected[:, own] = 1 - (cosines > thresholds[..., None]).sum(2) / (cosines.shape[1] - 1)
        self.values.put(STRANGERS, at, rows, rejected[1])
        for channel, (below, _, above) in ((SCORE, matched), (STRANGERS, rejected)):
            self.values.put(drift_channel(channel), at, rows, (above - below) / (2 * _REACH))
        return matched[1]

    def _fix_threshold(self) -> int:
        """Find the cosine that few enough false pairs of those set aside pass, and count the pairs.

        Its error comes from resampling the identities, alike for every model.
        """
        items, embeddings = self._set_aside.items, self._set_aside.embeddings
        labels, share = items.data.labels, self.task.false_accept
        assert labels is not None
        identities = np.unique(labels.codes[items.indices], return_inverse=True)[1]
        first, second = np.nonzero(np.triu(identities[:, None] != identities))
        cosines = (embeddings @ embeddings.T).numpy()[first, second]
        self._threshold = float(np.quantile(cosines, 1 - share, method="inverted_cdf"))

        highest = np.flatnonzero(
            cosines >= np.quantile(cosines, max(0, 1 - 8 * share), method="lower")
        )
        highest = highest[np.argsort(-cosines[highest])]
        first, second, draws = identities[first[highest]], identities[second[highest]], []
        for weights in np.random.default_rng(0).exponential(size=(_DRAWS, identities.max() + 1)):
            sizes = weights * np.bincount(identities)
            allowed = share * (sizes.sum() ** 2 - sizes @ sizes) / 2
            place = np.searchsorted(np.cumsum(weights[first] * weights[second]), allowed)
            draws.append(cosines[highest.take(place, mode="clip")])
        self._error = float(np.std(draws, ddof=1))
        self.draws = (np.array(draws) - np.mean(draws)) / (self._error or 1)
        return len(cosines)


def _few_of_each(members: list[Array], count: int) -> Array:
    """`count` images of the identities that have several, and as few of any one as can be."""
    members, most = [each for each in members if len(each) > 1], 2
    sizes = np.array(list(map(len, members)))
    while most < sizes.max() and sizes.clip(max=most).sum() < count:
        most += 1
    return np.concatenate([each[:most] for each in members])[:count]


def _identities_for_threshold(members: list[Array], false_accept: float, scored: int) -> int:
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
    wanted = np.clip(_THRESHOLD_SHARE * scored, _THRESHOLD_IMAGES, _MOST_THRESHOLD_IMAGES)
    many_images = images >= min(wanted, images[-1] / 4)
    enough = many_images & (pairs >= _FALSE_ACCEPTS / false_accept)
    return min(most, int(enough.argmax()) + 1 if enough.any() else most)


def _next_of_same(identities: Array) -> Array:
    """For each row, the next one with the same identity; the last goes back to the first."""
    order = np.argsort(identities, kind="stable")
    partners = np.empty_like(order)
    for rows in np.split(order, np.flatnonzero(np.diff(identities[order])) + 1):
        partners[rows] = np.roll(rows, -1)
    return partners
