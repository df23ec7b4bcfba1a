"""The two tasks of an embedding: finding an image in a gallery, and matching an identity."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.checks.images import CheckedImages, SweepStep
from invwidgets.checks.task import Shown, Task, TaskOptions
from invwidgets.metrics.behavior import clearly_above
from invwidgets.metrics.tolerance import AT_CHANCE, percent
from invwidgets.models.extractor import Wanted
from invwidgets.runtime.limits import check_fits
from invwidgets.similarity.tiles import spans
from invwidgets.validation import Array

MAX_GALLERY = 100_000
LEAST_FALSE_ACCEPT = 1e-6

_BLOCK_VALUES = 2**21  # of the gallery, that are searched at a time
# A threshold rests on this many false accepts and images if it can, but on few of any one identity.
_FALSE_ACCEPTS, _THRESHOLD_IMAGES, _IMAGES_OF_AN_IDENTITY = 10, 200, 10


class _EmbeddingTask(Task):
    """Holds the embeddings of all untransformed images, which it computes before the first look."""

    wanted = Wanted(kind="features")

    def _read_gallery(self) -> None:
        images, width = self.images, self.images.reader.extractor.width
        what = f"A gallery of {len(images):,} embeddings of {width:,} numbers"
        check_fits(what, 4.0 * len(images) * width, 'Lower samples=, or use pool="mean".')
        gallery = torch.empty(len(images), width)
        for span in images.spans():
            gallery[span] = _unit(images.read(span, None).features)
        self._gallery = gallery[: len(images)]
        self.cosines = self._by_step(np.float32(np.nan))

    def score(self, span: slice, at: SweepStep | None) -> Array:
        queries = own = _unit(self._gallery[span])
        if at is not None:
            # Rounded as the gallery is, so that an unchanged embedding is exactly its own.
            queries = _unit(_unit(self.images.read(span, at).features).float())
        assert self.cosines is not None
        self.cosines[at][span] = (queries * own).sum(1).numpy()
        return self._hits(queries, span, at)

    @abstractmethod
    def _hits(self, queries: Tensor, span: slice, at: SweepStep | None) -> Array:
        """The scores of a span's unit embeddings (n, d) at one step."""


class Embedding(_EmbeddingTask):
    """Among all untransformed images, an image's own is within the `top_k` nearest, by cosine."""

    name, has_targets = "embedding", False
    example_rows = ("untransformed", "transformed", "its nearest")

    def __init__(self, images: CheckedImages, options: TaskOptions) -> None:
        super().__init__(images, options)
        if options.top_k >= len(images):
            raise ValueError(
                f"top_k is {options.top_k}, and the gallery has {len(images)} images, so none "
                "could be missed. Lower top_k, or give more images."
            )
        self._read_gallery()
        digests = images.reader.inputs.digests(images.indices)
        self._copies = torch.from_numpy(np.unique(digests, return_inverse=True)[1])
        self._nearest = self._by_step(np.int32(-1))
        self.description = f"embedding, in a gallery of {len(images):,} images"
        if options.top_k > 1:
            self.description += f"; the nearest {options.top_k} count"
        self.notes = ("More images in the gallery make more misses, so compare at equal samples=.",)

    def opening(self, score: float) -> str:
        gallery = f"in a gallery of {len(self.images):,}"
        return f"Finds {percent(score)} of the untransformed images, {gallery}."

    def obstacle(self, reference: Array) -> str | None:
        if len(self._copies.unique()) <= self.options.top_k:
            return "The gallery has too few different images for any to be missed."
        if reference.mean() <= 0.5:
            return "Different images get the same embedding, so it has collapsed."
        return None

    def example(self, row: int, at: SweepStep | None, scores: tuple[float, float]) -> list[Shown]:
        assert self.cosines is not None
        images, nearest = self.images, int(self._nearest[at][row])
        return [
            Shown(images.picture(row, None), images.name(row)),
            Shown(images.picture(row, at), f"cosine {self.cosines[at][row]:.2f}"),
            Shown(images.picture(nearest, None), images.name(nearest), True),
        ]

    def _hits(self, queries: Tensor, span: slice, at: SweepStep | None) -> Array:
        own = (queries * _unit(self._gallery[span])).sum(1, keepdim=True)
        # A tie is a miss, and embeddings that differ only by float32's rounding are tied.
        bar = own - 1e-6 * (2 - 2 * own).clamp(min=0).sqrt() - 1e-12
        ahead = torch.zeros(len(queries), dtype=torch.int64)
        best, nearest = torch.full_like(own[:, 0], -torch.inf), torch.zeros_like(ahead)
        for block in spans(len(self._gallery), _BLOCK_VALUES // max(self._gallery.shape[1], 256)):
            cosines = queries @ _unit(self._gallery[block]).T
            cosines[self._copies[span, None] == self._copies[block]] = -torch.inf
            ahead += (cosines >= bar).sum(1)
            highest, place = cosines.max(1)
            nearest = torch.where(highest > best, block.start + place, nearest)
            best = torch.maximum(best, highest)
        self._nearest[at][span] = nearest.numpy()
        return (ahead < self.options.top_k).numpy()


class Verification(_EmbeddingTask):
    """An image still matches its partner, an untransformed image of the same identity.

    The labels are the identities. Some are set aside to fix the threshold, and are not scored.
    """

    name = "verification"
    example_rows = ("untransformed", "transformed", "its partner")

    def __init__(self, images: CheckedImages, options: TaskOptions) -> None:
        super().__init__(images, options)
        assert images.data.labels is not None
        identity_of, wanted = images.data.labels.codes, len(images)
        random = np.random.default_rng([options.seed, 2])
        shuffled = random.permutation(len(identity_of))
        by_identity = shuffled[np.argsort(identity_of[shuffled], kind="stable")]
        members = np.split(by_identity, np.cumsum(np.bincount(identity_of))[:-1])
        # An identity with one image has no partner, so those serve the threshold first.
        members = sorted(
            (members[at] for at in random.permutation(len(members))), key=lambda m: len(m) > 1
        )
        set_aside = _identities_for_threshold(members, options.false_accept)
        self._threshold, pairs = self._fix_threshold(members[:set_aside])

        scored = np.concatenate([each for each in members[set_aside:] if len(each) > 1])[:wanted]
        images.take(random.permutation(scored), len(scored))
        self._read_gallery()
        identities = identity_of[images.indices]
        paired = np.bincount(identities)[identities] > 1
        if not paired.any():
            raise ValueError("No identity has two readable images. Raise samples=, or mend them.")
        images.take(images.indices[paired], int(paired.sum()))
        images.group_of, self._gallery = identity_of, self._gallery[torch.from_numpy(paired)]
        self._partners, count = _next_of_same(identities[paired]), len(set(identities[paired]))
        self.description = (
            f"verification of {count:,} identit{'y' if count == 1 else 'ies'}, above a cosine of "
            f"{self._threshold:.3f}, which accepts at most {100 * options.false_accept:g} % of "
            f"{pairs:,} false pairs among {set_aside:,} other identities"
        )

    def opening(self, score: float) -> str:
        rate = f"{100 * self.options.false_accept:g} %"
        return f"Matches {percent(score)} of the images to their identity, at {rate} false accepts."

    def obstacle(self, reference: Array) -> str | None:
        chance = self.options.false_accept
        variance = chance * (1 - chance) / len(reference)
        return None if clearly_above(float(reference.mean()), chance, variance) else AT_CHANCE

    def example(self, row: int, at: SweepStep | None, scores: tuple[float, float]) -> list[Shown]:
        images, partner = self.images, int(self._partners[row])
        moved = _unit(images.read(slice(row, row + 1), at).features)[0]
        own, other = _unit(self._gallery[[row, partner]])
        before, after = float(own @ other), float(moved @ other)
        return [
            Shown(images.picture(row, None), f"cosine {before:.2f}"),
            Shown(images.picture(row, at), f"cosine {after:.2f}", True),
            Shown(images.picture(partner, None), images.name(partner)),
        ]

    def _hits(self, queries: Tensor, span: slice, at: SweepStep | None) -> Array:
        cosines = (queries * _unit(self._gallery[self._partners[span]])).sum(1)
        return (cosines > self._threshold + 1e-12).numpy()

    def _fix_threshold(self, members: list[Array]) -> tuple[float, int]:
        """The cosine that few enough false pairs of these identities pass, and their number."""
        images, labels = self.images, self.images.data.labels
        assert labels is not None
        taken = np.concatenate([each[:_IMAGES_OF_AN_IDENTITY] for each in members])
        images.take(taken, len(taken))
        embeddings = torch.cat([_unit(images.read(span, None).features) for span in images.spans()])
        identities = labels.codes[images.indices]
        false_pairs = np.triu(identities[:, None] != identities)
        cosines = (embeddings @ embeddings.T).numpy()[false_pairs]
        quantile = np.quantile(cosines, 1 - self.options.false_accept, method="inverted_cdf")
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


def _unit(embeddings: Tensor) -> Tensor:
    """Rows of length 1 on the CPU, in float64. A row of zeros stays so."""
    return functional.normalize(embeddings.cpu().double(), eps=1e-300)
