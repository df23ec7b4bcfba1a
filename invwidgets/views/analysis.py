"""The explorer's views: from findings to cards.

To add one, write a function that returns its card, and put `@_view` above it. It then appears in
the explorer, in `Explorer.view` and on the offline page. This module imports without torch.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, TypeAlias, TypedDict, cast

import numpy as np

from invwidgets.metrics.names import Divergence, divergence_name
from invwidgets.notes import kind_of
from invwidgets.similarity.names import MEASURES
from invwidgets.sparse.path import features_used
from invwidgets.validation import Array
from invwidgets.views import explanations, scales, text
from invwidgets.views.cards import (
    HEADLINE,
    Badge,
    BadgeLabel,
    Card,
    CurvesCard,
    MatrixCard,
    Picture,
    PictureGroup,
    PicturesCard,
    Steps,
    StripsCard,
    TableCard,
    TextCard,
    Zoom,
)
from invwidgets.views.sparse_layers import MAX_COLUMNS, LayerPicture, default_cell, layer_picture

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings
    from invwidgets.views.pictures import Pictures

EXAMPLES, CLASS_ROWS, _FRAGILE_ROWS = 9, 12, 6
# Longer paths get fewer columns, so that a message stays under a megabyte.
_STRIP_CELLS = 20 * MAX_COLUMNS
_FEWEST_FEATURES_SHOWN = 12
_CONFIDENCE = 0.95
_NOT_COMPUTED = "not computed yet"


@dataclass(frozen=True)
class ViewOptions:
    """The choices that change what the views show, and take no new work."""

    divergence: Divergence = "response"
    row: int = -1  # the λ
    class_name: str | None = None
    cell: tuple[int, int] | None = None
    window: tuple[float, float] = (0, 1)  # the part of the features that the layers show
    fixed_scale: bool = True
    max_drop: float = 0.01


@dataclass(frozen=True, eq=False)
class ModelView:
    """One model in the views."""

    findings: Findings
    summary: str
    pinned: bool
    pictures: Pictures


@dataclass(frozen=True)
class Scene:
    """All that the views show: one or two models that share a sweep, and the user's choices."""

    models: list[ModelView]
    options: ViewOptions

    @cached_property
    def cell(self) -> tuple[int, int]:
        """The selected (row, column) of the matrices."""
        return self.options.cell or default_cell(self.models[0].findings)

    @property
    def cell_labels(self) -> list[str]:
        """The selected cell's two values, as text."""
        return [self.models[0].findings.info.value_labels[step] for step in self.cell]

    @property
    def row(self) -> int:
        """The selected λ, from 0 for the sparsest."""
        return self.options.row % len(self.models[0].findings.lambdas)

    @cached_property
    def matrices(self) -> dict[ModelView, Array]:
        """Each model's invariance matrix, (τ, τ)."""
        divergence = self.options.divergence
        return {
            model: _unless_waiting(model, model.findings.matrix(divergence))
            for model in self.models
        }

    @cached_property
    def layers(self) -> dict[ModelView, LayerPicture]:
        """Each model's combined path, and its paths at the selected cell."""
        columns = min(MAX_COLUMNS, max(1, _STRIP_CELLS // len(self.models[0].findings.lambdas)))
        return {
            model: layer_picture(
                model.findings, self.cell, self.class_index(model), self.options.window, columns
            )
            for model in self.models
        }

    def class_index(self, model: ModelView) -> int | None:
        """The selected class, if `model` has it. With pseudo-labels, each has its own classes."""
        names, name = model.findings.info.class_names, self.options.class_name
        return names.index(name) if name in names else None


class _Common(TypedDict):
    """The fields of a card that follow from its `_view` and its model."""

    name: str
    title: str
    model: str
    pinned: bool
    waiting: str
    linked: bool


_Builder: TypeAlias = Callable[[Scene, ModelView, _Common], Card]
Control: TypeAlias = Literal["divergence", "row", "class_name", "max_drop"]


@dataclass(frozen=True)
class _View:
    title: str
    build: _Builder
    needs_layers: bool
    follows: Control | None


_VIEWS: dict[str, _View] = {}


def _view(
    name: str, title: str, *, needs_layers: bool = False, follows: Control | None = None
) -> Callable[[_Builder], _Builder]:
    """Register the function that makes one model's card of a view.

    Args:
        needs_layers: It rests on the sparse layers, and is hidden while a draft is too small.
        follows: The option that changes it. The offline page keeps a card for each value of that.
    """

    def register(build: _Builder) -> _Builder:
        _VIEWS[name] = _View(title, build, needs_layers, follows)
        return build

    return register


def analysis_cards(
    models: list[ModelView], view: ViewOptions, names: Iterable[str] | None = None
) -> list[Card]:
    """A card for each of `models` in each view; by default the headline and all `VIEWS`."""
    scene, cards = Scene(models, view), list[Card]()
    for name in _VIEWS if names is None else names:
        entry = _VIEWS[name]
        built = [
            entry.build(
                scene,
                model,
                _Common(
                    name=name,
                    title=entry.title,
                    model=model.findings.info.model,
                    pinned=model.pinned,
                    waiting=_waiting(model) if entry.needs_layers else "",
                    linked=True,
                ),
            )
            for model in models
        ]
        cards += built if view.fixed_scale else _with_fitted_scale(built)
    return cards


def views_following(control: Control) -> list[str]:
    """The names of the views that change with one of the `ViewOptions`."""
    return [name for name, view in _VIEWS.items() if view.follows == control]


def _with_fitted_scale(cards: list[Card]) -> list[Card]:
    colored = [card for card in cards if isinstance(card, MatrixCard | StripsCard)]
    if not colored:
        return cards
    arrays = [card.values if isinstance(card, MatrixCard) else card.weights for card in colored]
    scale = colored[0].scale.fitted(arrays)
    return [replace(card, scale=scale) for card in colored]


def _waiting(model: ModelView) -> str:
    """Why a draft's sparse layers are not shown; empty if they are."""
    findings = model.findings
    if findings.draft is None or len(findings.indices) >= findings.draft[1]:
        return ""
    so_far, needed = len(findings.indices), min(findings.draft)
    return f"Sparse layers mean little on {so_far:,} images. They come at {needed:,}."


def _unless_waiting(model: ModelView, values: Array) -> Array:
    # Or a scale that is fitted to the values would follow hidden ones.
    return np.full_like(values, np.nan) if _waiting(model) else values


def _pending(done: Array) -> list[int]:
    return np.flatnonzero(~done).tolist()


def _short(value: float, digits: int = 3) -> str:
    """A positive number's first significant digits, without trailing zeros."""
    return f"{float(f'{value:.{digits}g}'):g}"


def _verdict_badge(findings: Findings) -> Badge:
    label = cast(BadgeLabel, findings.verdict.label) if findings.verdict else "provisional"
    if findings.draft is None:
        return Badge(label, label)
    return Badge(label, f"{label}: {len(findings.indices):,} of {findings.draft[0]:,} images")


def _check_badge(findings: Findings, max_drop: float) -> Badge:
    label = cast(BadgeLabel, findings.check(max_drop, _CONFIDENCE).label)
    words = "inconclusive at" if label == "inconclusive" else label
    return Badge(label, f"{words} {_short(100 * max_drop)} pt", "check")


@_view(HEADLINE, "Model", follows="max_drop")
def _headline(scene: Scene, model: ModelView, common: _Common) -> Card:
    badges = [_verdict_badge(model.findings)]
    if model.findings.verdict:
        badges.append(_check_badge(model.findings, scene.options.max_drop))
    return TextCard(**common, subtitle=model.summary, help="", badges=badges)


@_view("matrix", "Invariance matrix", needs_layers=True, follows="divergence")
def _matrix(scene: Scene, model: ModelView, common: _Common) -> Card:
    divergence, steps = scene.options.divergence, Steps.of(model.findings.info.axis)

    def variability(each: ModelView) -> str:
        value = each.findings.sampling_variability(divergence)
        return "…" if _waiting(each) else text.fixed(value, 2)

    return MatrixCard(
        **common,
        subtitle=f"Sampling variability {' and '.join(map(variability, scene.models))}",
        help=f"{explanations.invariance_matrix(divergence)} Click a cell to open that pair. Faded "
        "cells are not computed yet, and hatched ones are undefined. The sampling variability "
        "compares two halves of the images: it tells whether there are enough, and is no "
        "threshold.",
        values=scene.matrices[model],
        rows=steps,
        columns=steps,
        quantity=f"{divergence_name(divergence)} divergence",
        scale=scales.divergence_scale(divergence, scene.matrices.values()),
        cell=scene.cell,
        pending_rows=_pending(model.findings.done),
        pending_columns=_pending(model.findings.done),
    )


@_view("layers", "Sparse layers", needs_layers=True)
def _layers(scene: Scene, model: ModelView, common: _Common) -> Card:
    findings, picture = model.findings, scene.layers[model]
    done, lambdas = int(findings.done.sum()), findings.lambdas.tolist()
    per_class = features_used(findings.associativity.combined).tolist()
    pooled = picture.edges[-1] - picture.edges[0] > len(picture.edges) - 1
    most_used = max(each.used for each in scene.layers.values())
    return StripsCard(
        **common,
        subtitle=layers_subtitle(findings, scene.class_index(model)),
        help=f"{explanations.LAYERS} Where features are pooled, a column shows the strongest "
        "weight among neighbors; zoom in to separate them. In a live explorer, a click chooses "
        "that λ and opens that feature.",
        weights=_unless_waiting(model, picture.weights),
        titles=[
            "combined" if done == findings.steps else f"combined, {done} so far",
            *(f"at {label}" for label in scene.cell_labels),
        ],
        lambdas=lambdas,
        label=layers_label(findings, picture.used, pooled),
        scale=scales.WEIGHTS,
        features=picture.features,
        classes=picture.classes,
        class_names=findings.info.class_names,
        edges=picture.edges.tolist(),
        row_names=[
            f"λ = {_short(value)}: {_short(count, 2)} features a class"
            for value, count in zip(lambdas, per_class, strict=True)
        ],
        row=scene.row,
        zoom=Zoom(scene.options.window, narrowest_window(most_used)),
    )


def layers_subtitle(findings: Findings, class_index: int | None) -> str:
    """Whose weights the view of sparse layers shows."""
    if class_index is None:
        return "The strongest weight of any class"
    return f"The weights of {findings.info.class_names[class_index]}"


def layers_label(findings: Findings, used: int, pooled: bool) -> str:
    """The label below the sparse layers. `pooled` is whether neighbors share a column."""
    ending = ", pooled" if pooled else ""
    return f"features by entry ({used:,} of {findings.info.width:,} used{ending})"


def narrowest_window(used: int) -> float:
    """The smallest share of `used` features that one can zoom in on."""
    return min(1, _FEWEST_FEATURES_SHOWN / max(1, used))


@_view("cka", "CKA")
def _similarity(scene: Scene, model: ModelView, common: _Common) -> Card:
    findings, measure = model.findings, MEASURES[model.findings.measure]
    steps, everyones = Steps.of(findings.info.axis), [each.findings for each in scene.models]
    error = max(0 if each.other_similarity else each.cka_error for each in everyones)
    if any(kind_of(note) == "too_few_samples" for each in everyones for note in each.notes):
        subtitle = "Too few images for it: see the notes below"
    elif error:
        subtitle = f"Estimated, with a standard error up to {_short(error, 2)}"
    else:
        subtitle = "Similarity of the features themselves"
    done = findings.done if findings.other_similarity else findings.cka_done[: findings.steps]
    common["title"] = measure.title
    return MatrixCard(
        **common,
        subtitle=subtitle,
        help=explanations.similarity_matrix(findings.measure),
        values=findings.similarity(),
        rows=steps,
        columns=steps,
        quantity=measure.quantity,
        scale=scales.similarity_scale(findings.measure),
        cell=scene.cell,
        pending_rows=_pending(done),
        pending_columns=_pending(done),
    )


# The offline page cannot keep a card for every cell, so frontend/src/offline/rebuild.ts repeats
# `_classes`, `_images` and the pooling of `_layers`. A browser test holds the two together.
@_view("classes", "Classes")
def _classes(scene: Scene, model: ModelView, common: _Common) -> Card:
    predictions, names = model.findings.predictions, model.findings.info.class_names
    card = TableCard(
        **common,
        subtitle="Accuracy at both values, and flips",
        help="For each class: its accuracy at the selected cell's two values, and the share of "
        "its images whose prediction differs between them. Click a class to see only its layers "
        "and images, and again to see all. The shares of a small class are rough; hover to see "
        "its size.",
        header=[_NOT_COMPUTED],
        rows=[],
    )
    if not model.findings.done[list(scene.cell)].all():
        return card
    predicted = predictions.predicted[list(scene.cell)]
    sizes = np.bincount(predictions.truth, minlength=len(names))
    flips = predictions.by_class(predicted[0] != predicted[1], len(names))
    shares = [*(predictions.accuracy_by_class(side, len(names)) for side in predicted), flips]
    by_flips = np.argsort(-flips, kind="stable").tolist()
    listed = [index for index in by_flips if sizes[index]][:CLASS_ROWS]
    selected = scene.class_index(model)
    if selected is not None and selected not in listed and sizes[selected]:
        listed[-1] = selected
    if 0 < len(listed) < len(names):
        card = replace(card, subtitle=f"The {len(listed)} of {len(names):,} that flip the most")

    def percent(share: float) -> str:
        return "–" if np.isnan(share) else f"{share:.0%}"

    return replace(
        card,
        header=["class", *scene.cell_labels, "flips"],
        rows=[[names[index], *(percent(each[index]) for each in shares)] for index in listed],
        selected=listed.index(selected) if selected in listed else None,
        bars=flips[listed].tolist(),
        tooltips=[f"{names[index]}: {sizes[index]:,} images" for index in listed],
    )


@_view("images", "Images")
def _images(scene: Scene, model: ModelView, common: _Common) -> Card:
    predictions, labels = model.findings.predictions, scene.cell_labels
    card = PicturesCard(
        **common,
        subtitle=f"At {labels[0]} and at {labels[1]}, flipped predictions first",
        help="Each pair is one image at the selected cell's two values. Its label is above, and "
        "what was predicted is below, underlined where wrong. ⇄ marks a flip. Flips come first, "
        "so these are not typical images. A saved result keeps only some of its images.",
        groups=[],
        layout="tiles",
        summary=("", _NOT_COMPUTED),
    )
    if not model.findings.done[list(scene.cell)].all():
        return card
    predicted, truth = predictions.predicted[list(scene.cell)], predictions.truth
    selected = scene.class_index(model)
    pool = np.arange(len(truth)) if selected is None else np.flatnonzero(truth == selected)
    if len(pool) == 0:
        return replace(card, summary=("", "No images are scored."))
    flipped, available = predicted[0] != predicted[1], pool[model.pictures.has(pool)]

    def pair(image: int) -> PictureGroup:
        file, true_name = predictions.files[image], predictions.names[truth[image]]
        codes = predicted[:, image].tolist()
        sides = list(zip(scene.cell, labels, codes, strict=True))
        answers = ", ".join(f"{predictions.names[code]} at {label}" for _, label, code in sides)
        return PictureGroup(
            title=f"⇄ {true_name}" if flipped[image] else true_name,
            tooltip=f"{file}, of {true_name}: {answers}",
            pictures=[
                Picture(
                    url=model.pictures.url(image, step),
                    description=f"{file} at {label}",
                    caption=predictions.names[code],
                    marked=bool(predictions.comparable and code != truth[image]),
                )
                for step, label, code in sides
            ],
        )

    flips_first = available[np.argsort(~flipped[available], kind="stable")].tolist()
    flips, total = int(flipped[pool].sum()), len(pool)
    return replace(
        card,
        groups=[pair(image) for image in flips_first[: EXAMPLES // len(scene.models)]],
        summary=(f"{flips:,}", f" of {total:,} predictions differ ({flips / total:.1%})"),
    )


@_view("fragile", "Fragile images", follows="class_name")
def _fragile(scene: Scene, model: ModelView, common: _Common) -> Card:
    findings, predictions = model.findings, model.findings.predictions
    (order, mildest), selected = findings.by_fragility, scene.class_index(model)
    pool = order if selected is None else order[predictions.truth[order] == selected]
    flipping = pool[predictions.fragile[pool]]

    def entry(image: int) -> PictureGroup:
        file, step = predictions.files[image], int(mildest[image])
        label, flips = findings.info.value_labels[step], predictions.flipped[:, image].sum()
        before, after = predictions.reference[image], predictions.predicted[step, image]
        details = [
            f"{predictions.names[before]} → {predictions.names[after]}",
            f"flips at {flips} of {findings.steps} values, from {label}",
        ]
        picture = Picture(url=model.pictures.url(image, step), description=f"{file} at {label}")
        tooltip = "\n".join([file, *details])
        return PictureGroup(title=file, pictures=[picture], details=details, tooltip=tooltip)

    class_name, extent = scene.options.class_name, "somewhere" if findings.verdict else "so far"
    return PicturesCard(
        **common,
        subtitle="Right untransformed, and lost at the most values"
        if class_name is None
        else f"Those of {class_name}",
        help="Of the images that are right untransformed, those that are wrong at the most values "
        "of the sweep. Without labels, every flip counts. Each is shown at the mildest value that "
        "flips it, with the prediction before and after. "
        'result.table("images") lists them all.',
        groups=[entry(image) for image in flipping[:_FRAGILE_ROWS].tolist()],
        layout="list",
        summary=(f"{len(flipping):,}", f" of {len(pool):,} flip {extent}"),
    )


@_view("behavior", "Behavior")
def _behavior(scene: Scene, model: ModelView, common: _Common) -> Card:
    findings, behavior = model.findings, model.findings.behavior
    sources = dict.fromkeys(each.findings.behavior.source for each in scene.models)
    reference = findings.info.reference
    return CurvesCard(
        **common,
        subtitle=f"Of {'; and of '.join(sources)}",
        help=f"{explanations.BEHAVIOR}, from {behavior.count:,} images.",
        curves=[
            np.column_stack([behavior.accuracy, behavior.accuracy_interval]),
            np.column_stack([behavior.flip_rate, behavior.flip_interval]),
        ],
        names=["accuracy", "flip rate"],
        short_names=["right", "flip"],
        steps=Steps.of(findings.info.axis),
        label="images (%)",
        pending=_pending(findings.done),
        step=scene.cell[1],
        other_step=scene.cell[0],
        reference=reference if reference < findings.steps else None,
    )


@_view("associativity", "Associativity", needs_layers=True)
def _associativity(scene: Scene, model: ModelView, common: _Common) -> Card:
    associativity, merges = model.findings.associativity, ("magnitude", "max")
    lambdas = [_short(value, 2) for value in model.findings.lambdas.tolist()]
    ticks = sorted({int(quarter * (len(lambdas) - 1) / 4 + 0.5) for quarter in range(5)})
    return CurvesCard(
        **common,
        subtitle="Merged against combined layers",
        help=f"{explanations.ASSOCIATIVITY} The curves show how far apart the two are at each λ, "
        "and 0 is perfect.",
        curves=[associativity.by_row("cosine", merge)[:, None] for merge in merges],
        names=[f"by {merge}" for merge in merges],
        scores=[associativity.score("cosine", merge) for merge in merges],
        steps=Steps(
            "λ (sparse to dense)",
            [f"λ = {value}" for value in lambdas],
            [(row, lambdas[row]) for row in ticks],
        ),
        along="path",
        label="cosine divergence",
        percent=False,
        step=scene.row,
    )


@_view("transfer", "Transfer", needs_layers=True, follows="row")
def _transfer(scene: Scene, model: ModelView, common: _Common) -> Card:
    findings = model.findings
    return MatrixCard(
        **common,
        subtitle=f"The layers at λ {scene.row + 1} of {len(findings.lambdas)}",
        help=f"{explanations.TRANSFER} The sparsity slider chooses the layer.",
        values=_unless_waiting(model, findings.over_sweep(findings.transfer[scene.row])),
        rows=Steps.of(findings.info.axis, "fitted at "),
        columns=Steps.of(findings.info.axis, "tested at "),
        quantity="held-out accuracy",
        scale=scales.TRANSFER,
        cell=scene.cell,
        cell_name="fit {row}, test {column}",
        percent=True,
        pending_rows=_pending(findings.done),
        pending_columns=_pending(findings.done),
    )


@_view("check", "Check", follows="max_drop")
def _check(scene: Scene, model: ModelView, common: _Common) -> Card:
    findings, max_drop = model.findings, scene.options.max_drop
    card = TextCard(
        **common,
        subtitle="Does the head keep its accuracy?",
        help="Each value's accuracy is compared with that of the same images untransformed. "
        "Within means that every value's 95 % interval stays under the allowed drop, in points. "
        "Outside means that one lies above it, even allowing for the number of values. Anything "
        "else needs more images. Where accuracy is unknown, every flip counts as a loss.",
        paragraphs=["The check needs the whole sweep."],
    )
    if findings.verdict is None:
        return card
    sentences = re.split(r"(?<=\.) (?=[A-Z])", findings.check(max_drop, _CONFIDENCE).reason)
    return replace(card, badges=[_check_badge(findings, max_drop)], paragraphs=sentences)


@_view("verdict", "Verdict")
def _verdict(scene: Scene, model: ModelView, common: _Common) -> Card:
    verdict = model.findings.verdict
    return TextCard(
        **common,
        subtitle="From the features alone, calibrated on a repository of small CNNs",
        help=explanations.VERDICT,
        badges=[_verdict_badge(model.findings)],
        lines=verdict.reasons if verdict else ["The verdict needs the whole sweep."],
        paragraphs=text.facts(model.findings) if verdict else (),
    )


TITLES = {name: view.title for name, view in _VIEWS.items() if name != HEADLINE}
VIEWS = tuple(TITLES)
