"""What is to be repaired: a result, with the model, images and sweep that it came from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.model_source import ModelSource
from invwidgets.data.dataset import ImageSet, Labels
from invwidgets.data.frame import check_size
from invwidgets.data.loading import load_images
from invwidgets.data.sampling import Sample, arrange, order_of
from invwidgets.features.inputs import InputPipeline
from invwidgets.features.reader import Recall
from invwidgets.metrics.behavior import Behavior, behavior
from invwidgets.models.names import is_estimator, model_name
from invwidgets.models.wrapper import Model, PreparedModel, prepare_model
from invwidgets.options import ExtractionOptions, FitOptions
from invwidgets.result import Result, findings_of
from invwidgets.runtime.devices import resolve_device
from invwidgets.runtime.limits import check_fits
from invwidgets.runtime.progress import CancelCheck
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import Array

SAME = "Pass the model, data and options that the result was made with."


@dataclass(frozen=True, eq=False)
class RepairInputs:
    """The model is a private copy, taken when the brief is made."""

    findings: Findings
    model: PreparedModel
    home: torch.device  # where the user keeps theirs
    images: ImageSet
    order: Sample
    tap: ExtractionOptions
    sweep: Sweep
    device: torch.device

    @property
    def fitting(self) -> FitOptions:
        """The result's settings."""
        return _fitting(self.findings)


def brief(
    result: Result,
    model: Model,
    data: Any,
    sweep: Sweep | None,
    /,
    *,
    preprocess: Callable[[torch.Tensor], torch.Tensor] | None = None,
    head_classes: Any = None,
    layout: str | None = None,
    groups: Any = None,
    cache: bool = True,
    cache_key: str | None = None,
    device: str | torch.device = "auto",
) -> RepairInputs:
    """The options are those of `analyze` that a result cannot hold. The rest come from it."""
    if not isinstance(result, Result):
        raise TypeError(f"result must be what analyze returned, not a {type(result).__name__}.")
    model_name(model)
    findings = findings_of(result)
    settings, fitting = findings.settings, _fitting(findings)
    if settings.get("preprocess") and preprocess is None:
        raise ValueError("The result was made with preprocess=. Pass the same here.")
    reading = (preprocess, check_size(settings.get("size")), head_classes, True, "float32")
    tap = ExtractionOptions(
        settings.get("layer"), settings.get("pool", "auto"), *reading, cache, cache_key
    )
    images = load_images(data, layout, private=True)
    order = order_of(images, groups, fitting.holdout, fitting.seed)
    return briefed(findings, model, images, order, tap, _sweep(findings, sweep), device)


def briefed(
    findings: Findings,
    model: Model,
    images: ImageSet,
    order: Sample,
    tap: ExtractionOptions,
    sweep: Sweep,
    device: object,
) -> RepairInputs:
    """Copy the model, if it is one that can be repaired."""
    if is_estimator(model):
        raise TypeError(
            "A scikit-learn estimator cannot become a torch module. Refit its last step, say as a "
            "SparseLinearClassifier, on transformed images."
        )
    if images.labels is None:
        raise ValueError("A repair needs labels, to tell better from worse. Give labelled images.")
    where = resolve_device(device)
    held = prepare_model(model, where)
    if held.borrowed:
        raise ValueError(
            "The model cannot be copied, and a repair never changes the original. Remove what "
            "copy.deepcopy refuses, such as a lock or an open file."
        )
    parameters = model.parameters() if isinstance(model, torch.nn.Module) else ()
    home = next((parameter.device for parameter in parameters), torch.device("cpu"))
    # Broken images are skipped, since a repair reads some that the analysis never did.
    tap = replace(tap, skip_broken=True, precision="float32")
    return RepairInputs(findings, held, home, images, order, tap, sweep, where)


def _fitting(findings: Findings) -> FitOptions:
    settings = findings.settings
    rest = (settings[name] for name in ("scale", "holdout", "seed"))
    return FitOptions.checked(settings["l1_ratio"], len(findings.lambdas), *rest)


def _sweep(findings: Findings, given: Sweep | None) -> Sweep:
    info, options = findings.info, findings.settings.get("transform_options")
    if given is not None:
        if not np.array_equal(check_sweep(given).values, info.values):
            raise ValueError("The sweep has other values than the result. Pass the result's sweep.")
        return given
    if not options:
        raise ValueError(
            f"The transform {info.transform!r} is your own, and a result holds no functions. "
            "Pass its sweep too."
        )
    operation = Operation.from_settings(options)
    return Sweep(operation, info.values, info.transform, info.unit, info.identity)


_REPORTED_SHARE, _FEWEST_SCORED = 2 / 3, 30
_MOST_DIFFERING = 0.05  # of the predictions; another device or precision may change a few


class RepairData:
    """Iterate over `read` before anything else.

    Layers are fitted on the images that the result fitted on. Its held-out ones, and up to half
    as many new ones as it took in all, are shared between choosing and reporting.
    """

    def __init__(self, brief: RepairInputs) -> None:
        self.brief, findings, order = brief, brief.findings, brief.order
        self.info, self.classes = findings.info, len(findings.info.class_names)
        labels = brief.images.labels
        assert labels is not None
        if labels.names != self.info.class_names or findings.indices.max() >= len(order):
            raise ValueError(f"These are not the result's images. {SAME}")
        taken = np.argsort(order.indices)[findings.indices]
        if not np.array_equal(order.held_out[taken], findings.held_out):
            raise ValueError(f"These images or their groups are not the result's. {SAME}")
        later = np.arange(taken.max() + 1, len(order))
        unseen = later[~np.isin(order.groups[later], order.groups[taken[~findings.held_out]])]
        chosen = order.part(np.concatenate([taken, unseen[: len(taken) // 2]]))
        self.feed = InputPipeline(brief.images, brief.model, brief.tap, brief.sweep, brief.device)
        about = (brief.model, brief.tap, self.feed, chosen, len(chosen), brief.fitting, Recall())
        self.source = ModelSource(self.info.model, *about)
        if self.source.info.width != self.info.width:
            raise ValueError(
                f"This model has {self.source.info.width:,} features, and the result's had "
                f"{self.info.width:,}. {SAME}"
            )
        size = 4 * self.info.slots * len(chosen) * self.info.width
        check_fits("The features of a repair", 2 * size, "Analyze fewer images or steps.")
        self._labels = labels

    def read(self, check_cancelled: CancelCheck) -> Iterator[int]:
        """Extract the features, yielding how many values are done."""
        source, info = self.source, self.info
        source.load(check_cancelled)
        first = source.begin(check_cancelled)
        self.sample = sample = source.sample
        self._split()
        self.features = torch.empty(info.slots, len(sample), info.width)
        head = source.head if source.head and source.head.comparable else None
        # For each output of the model's own head its class, and what it predicts; if it has one.
        self.codes = head.codes if head else None
        self.own = np.zeros(self.features.shape[:2], np.int64) if head else None
        self._check(head.codes[first.chosen] if head else None)
        for slot in range(info.slots):
            reading = first if slot == info.reference else source.read(slot, check_cancelled)
            self.features[slot] = reading.features
            if head and self.own is not None:
                self.own[slot] = head.codes[reading.chosen]
            yield min(slot + 1, len(info.values))

    def behavior(self, source: str, predicted: Array, rows: Array) -> Behavior:
        """Sums up what is `predicted` (slots, rows) for the images at `rows`."""
        swept, reference = predicted[: len(self.info.values)], predicted[self.info.reference]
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
        headed = said.head == "own" and said.comparable
        if headed and (
            predicted is None or np.mean(predicted[rows] != said.reference) > _MOST_DIFFERING
        ):
            raise ValueError(f"This model does not predict what the result's did. {SAME}")
