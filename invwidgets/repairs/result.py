"""What a repair returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import nn

from invwidgets.analysis.diagnosis import NEGLIGIBLE, cure_words
from invwidgets.features.reader import FeatureReader
from invwidgets.metrics.behavior import HEAD_TOLERANCE, Behavior
from invwidgets.models.checkpoints import SEEN_ATTRIBUTE
from invwidgets.models.wrapper import move
from invwidgets.repairs.cards import before_and_after
from invwidgets.repairs.gains import Gain, gain_sentences, label_of
from invwidgets.repairs.plans import Plan, PlanScore, Search
from invwidgets.repairs.saving import Shipment, file_content, weight_shapes
from invwidgets.repairs.sweeps import steps_of
from invwidgets.runtime.files import atomic_write, check_writable
from invwidgets.validation import Array
from invwidgets.views.cards import Steps
from invwidgets.views.mpl import draw
from invwidgets.wording import points

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_COMPARED_IMAGES = 5  # on which a saved file must give the model's outputs


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Repair:
    """A repaired model, and how it does on images that it was neither fitted nor chosen on.

    Attributes:
        model: A new module in evaluation mode, which takes what the original takes.
        classes: The class that each of its outputs stands for; none for an embedding.
        action: What was done; "none" if nothing was.
        summary: What was done, what it gains and what it costs, in a few sentences.
        before, after: The task's score and the flip rate along the sweep, with 95 % intervals.
            Several sweeps follow one another.
        features: How many features the head reads, before and after.
        off: The features that are switched off.
        threshold: For a detector, the confidence from which the original's boxes should count, or
            the fine-tuned copy's. `model` has that built in, and keeps the old threshold.
        indices: The positions of the images behind `before` and `after`: in `test` if that was
            given, and otherwise in the data.
    """

    model: nn.Module
    classes: tuple[str, ...]
    action: str
    summary: str
    before: Behavior
    after: Behavior
    features: tuple[int, int]
    off: tuple[int, ...]
    threshold: float | None
    indices: Array
    _steps: Steps
    _gains: tuple[Gain, ...]
    _tried: dict[str, PlanScore]
    _shipment: Shipment

    def table(self) -> DataFrame:
        """Each gain and cost, with a paired 95 % interval from `low` to `high`; 0.01 is one point.

        A transform's figures are the scores at each model's own worst value.
        """
        import pandas as pd

        score = self.before.score_name
        rows = [
            (
                label_of(g, score),
                g.kind,
                g.before,
                g.after,
                g.after - g.before,
                g.low,
                g.high,
                g.images,
            )
            for g in self._gains
        ]
        columns = ["figure", "kind", "before", "after", "change", "low", "high", "images"]
        return pd.DataFrame(rows, columns=columns)

    def tried(self) -> DataFrame:
        """What the automatic mode tried: the best of each kind, on the images that it chose on."""
        import pandas as pd

        rows = [
            (name, each.accuracy, each.worst_accuracy, each.features_used)
            for name, each in self._tried.items()
        ]
        return pd.DataFrame(rows, columns=["option", "accuracy", "worst_accuracy", "features"])

    def save(self, path: str | os.PathLike[str]) -> str:
        """Write the model to a file, once that is shown to give the same outputs.

        A ".pt2" file loads by `torch.export.load(path).module()`, without invwidgets and for any
        batch size, and a ".onnx" file in onnxruntime. A ".safetensors" file holds weights for the
        original architecture. A detector takes the last, or ".json" for a new threshold.
        It returns a sentence on the inputs that the file expects.
        """
        check_writable(path)
        content = file_content(self.model, self._shipment, Path(path).suffix.lower())
        with atomic_write(path) as file:
            file.write(content)
        return self._shipment.instructions

    def plot(self) -> Figure:
        """Before and after, side by side."""
        cards = before_and_after(self._steps, self.before, self.after, self.features, self._gains)
        return draw(cards)

    def __repr__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str:
        return f"<p>{escape(self.summary)}</p>"


def carry_out(search: Search, plan: Plan, tried: list[PlanScore] | None = None) -> Repair:
    """The repair that `plan` gives. `tried` holds the scores behind it, if it was recommended."""
    inputs, (model, classes) = search.inputs, search.model(plan)
    vars(model)["__name__"] = f"{inputs.study.name} (repaired)"  # What an analysis will call it.
    is_original = plan.changes_nothing and search.keeps_the_original
    vars(model)[SEEN_ATTRIBUTE] = seen = inputs.study.model.seen if is_original else search.seen
    # torch.export cannot save weights that lie channels last without a warning.
    move(model, inputs.original_device).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    return Repair(
        model=model,
        classes=classes,
        action="none" if plan.changes_nothing else plan.action,
        summary=summarize(search, plan, tried),
        before=search.before,
        after=search.behavior(plan),
        features=(search.features_used(Plan()), search.features_used(plan)),
        off=plan.off,
        threshold=search.threshold(plan),
        indices=search.indices,
        _steps=steps_of(inputs.sweeps),
        _gains=search.gains(plan),
        _tried={
            (
                str(each.plan) if each.plan.action == "threshold" else search.in_words(each.plan)
            ): each
            for each in tried or ()
        },
        _shipment=replace(_shipment(search, classes, seen), threshold=search.threshold(plan)),
    )


def summarize(search: Search, plan: Plan, tried: list[PlanScore] | None) -> str:
    """What `plan` gains and costs, in a few sentences. `tried` is as for `carry_out`."""
    before, after = search.before, search.behavior(plan)
    worst, untransformed, score = (
        before.accuracy.min(),
        before.reference_accuracy,
        before.score_name,
    )
    images = f"{before.count:,} {'held-out' if search.inputs.test is None else 'test'} images"
    if plan.changes_nothing:
        sentences = [
            f"On {images}, {before.source} scores {untransformed:.1%} untransformed and "
            f"{worst:.1%} at worst."
        ]
        sentences[:0] = _nothing_helps(search, tried) if tried else []
        if tried and worst < (1 - HEAD_TOLERANCE) * untransformed:
            sentences.append("Fine-tuning may help.")
        return " ".join([*sentences, *search.notes])
    what = search.in_words(plan)
    opening = f"Recommended: {what}. On" if tried else f"With {what}, on"
    sentences = [
        f"{opening} {images}, {score} goes from {worst:.1%} to {after.accuracy.min():.1%} at "
        f"worst, and from {untransformed:.1%} to {after.reference_accuracy:.1%} untransformed."
    ]
    gains = search.gains(plan)
    if after.accuracy.min() <= worst:
        sentences.append("These images show no gain.")
    elif gains[0].low <= 0:
        sentences.append("These images are too few to show whether it helps.")
    elif after.accuracy.min() - worst <= after.reference_accuracy - untransformed:
        sentences.append("It gains as much untransformed, so it is better, but no steadier.")
    return " ".join([*sentences, *gain_sentences(gains, score), *search.notes])


def _nothing_helps(search: Search, tried: list[PlanScore]) -> list[str]:
    """Sentences on why nothing is recommended. The first of those `tried` is the original."""
    findings, (before, *others) = search.inputs.findings, tried
    outcome = "is unchanged" if search.keeps_the_original else "gets the stand-in as its head"
    name, action = cure_words(findings).name.removeprefix("a "), findings.task_kind.cure
    sentences = [
        f"No {name} clearly helps at the worst value within the budgets, so the model {outcome}."
    ]
    for cure in (each for each in others if each.plan.action == action):
        gain, cost = cure.worst_accuracy - before.worst_accuracy, before.accuracy - cure.accuracy
        if gain > max(cost, NEGLIGIBLE) and cost > 0:
            sentences.append(
                f'action="{action}" would gain about {points(gain)} points there, and lose '
                f"{points(cost)} untransformed."
            )
    return sentences


def _shipment(search: Search, classes: tuple[str, ...], seen: Array) -> Shipment:
    pipeline, original = search.reader.inputs, search.inputs.study.model.call
    pixels = pipeline.stacked(search.inputs.findings.indices[:_COMPARED_IMAGES])
    inputs = pipeline.model_inputs(pixels, search.inputs.sweep, None)
    if not isinstance(inputs, torch.Tensor):
        return Shipment(inputs=inputs, preprocessing="", classes=classes, seen=seen)
    inputs, shapes = inputs.cpu(), None
    if isinstance(original, nn.Module):
        shapes = weight_shapes(original)
        dtypes = (each.dtype for each in original.parameters() if inputs.is_floating_point())
        inputs = inputs.to(next(dtypes, inputs.dtype))
    return Shipment(
        inputs=inputs,
        preprocessing=_preprocessing_in_words(search.reader, inputs),
        classes=classes,
        seen=seen,
        weight_shapes=shapes,
    )


def _preprocessing_in_words(reader: FeatureReader, inputs: torch.Tensor) -> str:
    modality, shape = reader.inputs, ", ".join(["n", *map(str, inputs.shape[1:])])
    steps = modality.steps_in_words()
    whose = "your preprocess" if reader.options.preprocess else "its library's processor"
    steps += [] if modality.user_preprocess is None else [f"passed through {whose}"]
    shape = shape if modality.has_one_shape else f"n, {inputs.shape[1]}, height, width"
    return (
        f"The model takes {str(inputs.dtype).removeprefix('torch.')} batches of shape ({shape}), "
        f"made from {', '.join(steps)}. None of that is in the file."
    )
