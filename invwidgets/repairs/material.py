"""The features that repairs work on, split into images to fit, to choose and to report on."""

from collections.abc import Iterator

import numpy as np
import torch

from invwidgets.analysis.extraction import Recall
from invwidgets.analysis.feed import Feed
from invwidgets.analysis.head import OWN_HEAD
from invwidgets.analysis.model_source import ModelSource
from invwidgets.analysis.schedule import Pause
from invwidgets.checks import Array
from invwidgets.data.labels import Labels
from invwidgets.data.limits import check_fits
from invwidgets.data.sampling import arrange
from invwidgets.measures.behavior import Behavior, behavior
from invwidgets.repairs.brief import SAME, Brief

_REPORTED_SHARE, _FEWEST_SCORED = 2 / 3, 30
_MOST_DIFFERING = 0.05  # of the predictions; another device or precision may change a few


class Material:
    """Iterate over `read` before anything else.

    Layers are fitted on the images that the result fitted on. Its held-out ones, and up to half
    as many new ones as it took in all, are shared between choosing and reporting.
    """

    def __init__(self, brief: Brief) -> None:
        self.brief, findings, order = brief, brief.findings, brief.order
        self.subject, self.classes = findings.subject, len(findings.subject.class_names)
        labels = brief.images.labels
        assert labels is not None
        if labels.names != self.subject.class_names or findings.indices.max() >= len(order):
            raise ValueError(f"These are not the result's images. {SAME}")
        taken = np.argsort(order.indices)[findings.indices]
        if not np.array_equal(order.held_out[taken], findings.held_out):
            raise ValueError(f"These images or their groups are not the result's. {SAME}")
        later = np.arange(taken.max() + 1, len(order))
        unseen = later[~np.isin(order.groups[later], order.groups[taken[~findings.held_out]])]
        chosen = order.part(np.concatenate([taken, unseen[: len(taken) // 2]]))
        self.feed = Feed(brief.images, brief.model, brief.tap, brief.sweep, brief.device)
        about = (brief.model, brief.tap, self.feed, chosen, len(chosen), brief.fitting, Recall())
        self.source = ModelSource(self.subject.model, *about)
        if self.source.subject.width != self.subject.width:
            raise ValueError(
                f"This model has {self.source.subject.width:,} features, and the result's had "
                f"{self.subject.width:,}. {SAME}"
            )
        size = 4 * self.subject.slots * len(chosen) * self.subject.width
        check_fits("The features of a repair", 2 * size, "Analyze fewer images or steps.")
        self._labels = labels

    def read(self, pause: Pause) -> Iterator[int]:
        """Extract the features, yielding how many values are done."""
        source, subject = self.source, self.subject
        source.load(pause)
        first = source.begin(pause)
        self.sample = sample = source.sample
        self._split()
        self.features = torch.empty(subject.slots, len(sample), subject.width)
        head = source.head if source.head and source.head.comparable else None
        # For each output of the model's own head its class, and what it predicts; if it has one.
        self.codes = head.codes if head else None
        self.own = np.zeros(self.features.shape[:2], np.int64) if head else None
        self._check(head.codes[first.chosen] if head else None)
        for slot in range(subject.slots):
            reading = first if slot == subject.reference else source.read(slot, pause)
            self.features[slot] = reading.features
            if head and self.own is not None:
                self.own[slot] = head.codes[reading.chosen]
            yield min(slot + 1, len(subject.values))

    def behavior(self, source: str, predicted: Array, rows: Array) -> Behavior:
        """Sums up what is `predicted` (slots, rows) for the images at `rows`."""
        swept, reference = predicted[: len(self.subject.values)], predicted[self.subject.reference]
        return behavior(source, swept, reference, self.sample.codes[rows], self.sample.groups[rows])

    def _split(self) -> None:
        findings, sample = self.brief.findings, self.sample
        fitted = np.isin(sample.indices, findings.indices[~findings.held_out])
        self.fitting, rest = np.flatnonzero(fitted), np.flatnonzero(~fitted)
        if len(rest) < _FEWEST_SCORED:
            raise ValueError(
                f"Only {len(rest)} images are left to judge a repair on, and {_FEWEST_SCORED} are "
                "needed. Give more, or analyze with a larger holdout."
            )
        labels = Labels(sample.codes[rest], self._labels.classes, self._labels.names)
        sides = arrange(labels, len(rest), sample.groups[rest], _REPORTED_SHARE, 0)
        self.choosing, self.reporting = (
            np.sort(rest[sides.indices[side]]) for side in (~sides.held_out, sides.held_out)
        )
        if not len(self.reporting):
            raise ValueError("The held-out images form too few groups. Give more groups.")

    def _check(self, predicted: Array | None) -> None:
        said = self.brief.findings.predictions
        place = dict(zip(self.sample.indices.tolist(), range(len(self.sample)), strict=True))
        if not set(said.images.tolist()) <= set(place):
            raise ValueError(f"Some of the result's images cannot be read. {self.feed.skipped}")
        rows = [place[image] for image in said.images.tolist()]
        if not np.array_equal(self.sample.codes[rows], said.truth):
            raise ValueError(f"These images have other labels than the result's. {SAME}")
        headed = said.source == OWN_HEAD and said.comparable
        if headed and (
            predicted is None or np.mean(predicted[rows] != said.reference) > _MOST_DIFFERING
        ):
            raise ValueError(f"This model does not predict what the result's did. {SAME}")
