"""The explorer's views: from findings to cards.

To add one, write a function that returns its card, and put `@_view` above it. It then appears in
the explorer, in `Explorer.view` and on the offline page. This module imports without torch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from invwidgets.metrics.names import divergence_name
from invwidgets.metrics.reference import Criterion, rank_in_words
from invwidgets.notes import kind_of
from invwidgets.similarity.names import MEASURES
from invwidgets.sparse.path import features_used
from invwidgets.validation import Array
from invwidgets.views import answer, explanations, scales
from invwidgets.views.cards import (
    HEADLINE,
    SMALL_CURVE,
    Card,
    CurvesCard,
    MatrixCard,
    Picture,
    PictureGroup,
    PicturesCard,
    Steps,
    StripsCard,
    TableCard,
    Zoom,
)
from invwidgets.views.examples import PREVIEW_TITLE
from invwidgets.views.scene import Common, ModelView, Scene, ViewOptions, unless_waiting, waiting

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings

EXAMPLES, CLASS_ROWS, _FRAGILE_ROWS = 9, 12, 6
_FEWEST_FEATURES_SHOWN = 12
_NOT_COMPUTED = "not computed yet"


_Builder: TypeAlias = Callable[[Scene, ModelView, Common], Card]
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
                Common(
                    name=name,
                    title=entry.title,
                    model=model.findings.info.model,
                    pinned=model.pinned,
                    waiting=waiting(model) if entry.needs_layers else "",
                    linked=True,
                ),
            )
            for model in models
        ]
        cards += built if view.fixed_scale is True else _rescaled(built, view.fixed_scale)
    return cards


def views_following(control: Control) -> list[str]:
    """The names of the views that change with one of the `ViewOptions`."""
    return [name for name, view in _VIEWS.items() if view.follows == control]


def _rescaled(cards: list[Card], kind: scales.ColorScale) -> list[Card]:
    colored = [card for card in cards if isinstance(card, MatrixCard | StripsCard)]
    if not colored:
        return cards
    arrays = [card.values if isinstance(card, MatrixCard) else card.weights for card in colored]
    scale = colored[0].scale.fine() if kind == "fine" else colored[0].scale.fitted(arrays)
    return [replace(card, scale=scale) for card in colored]


def _pending(done: Array) -> list[int]:
    return np.flatnonzero(~done).tolist()


def _short(value: float, digits: int = 3) -> str:
    """A positive number's first significant digits, without trailing zeros."""
    return f"{float(f'{value:.{digits}g}'):g}"


def _placement(scene: Scene, criterion: Criterion) -> str:
    """Where the models stand among the reference models, once all are finished."""
    if not all(model.findings.verdict for model in scene.models):
        return "Measuring…"
    words = rank_in_words(criterion, *(each.findings.criteria[criterion] for each in scene.models))
    return words[0].upper() + words[1:]


_view(HEADLINE, "Model", follows="max_drop")(answer.headline)
_view(SMALL_CURVE, "Points lost", follows="max_drop")(answer.loss)


@_view("matrix", "Invariance matrix", needs_layers=True, follows="divergence")
def _matrix(scene: Scene, model: ModelView, common: Common) -> Card:
    divergence, steps = scene.options.divergence, Steps.of(model.findings.info.axis)

    def variability(each: ModelView) -> str:
        value = each.findings.sampling_variability(divergence)
        return "…" if waiting(each) else scales.fixed(value, 2)

    return MatrixCard(
        **common,
        subtitle=_placement(scene, "cosine" if divergence == "cosine" else "response"),
        notes=[f"Sampling variability {' and '.join(map(variability, scene.models))}"],
        help=f"{explanations.invariance_matrix(divergence)} Click a cell to open that pair. Faded "
        "cells are not computed yet, and hatched ones are undefined. The sampling variability "
        "compares two halves of the images: it tells whether there are enough, and is no "
        f"threshold. {explanations.REFERENCE}",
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
def _layers(scene: Scene, model: ModelView, common: Common) -> Card:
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
        weights=unless_waiting(model, picture.weights),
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
def _similarity(scene: Scene, model: ModelView, common: Common) -> Card:
    findings, measure = model.findings, MEASURES[model.findings.measure]
    steps, everyones = Steps.of(findings.info.axis), [each.findings for each in scene.models]
    error = max(0 if each.other_similarity else each.cka_error for each in everyones)
    if any(kind_of(note) == "too_few_samples" for each in everyones for note in each.notes):
        subtitle = "Too few images for it: see the notes below"
    elif error:
        subtitle = f"Estimated, with a standard error up to {_short(error, 2)}"
    elif findings.other_similarity:
        subtitle = "Similarity of the features themselves"
    else:
        subtitle = _placement(scene, "cka")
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


_view("split", "Loss and cure")(answer.split)
_view("diagnosis", "Diagnosis")(answer.diagnosis)


# The offline page cannot keep a card for every cell, so frontend/src/offline/rebuild.ts repeats
# `_classes`, `_images` and the pooling of `_layers`. A browser test holds the two together.
@_view("classes", "Classes")
def _classes(scene: Scene, model: ModelView, common: Common) -> Card:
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
def _images(scene: Scene, model: ModelView, common: Common) -> Card:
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
    groups = [pair(image) for image in flips_first[: EXAMPLES // len(scene.models)]]
    return replace(
        card,
        groups=groups,
        notes=_unsaved(int(flipped[available].sum()), flips),
        summary=(f"{flips:,}", f" of {total:,} predictions differ ({flips / total:.1%})"),
    )


def _unsaved(kept: int, flipping: int) -> list[str]:
    """A note if a saved result has the pictures of only some of the images that flip."""
    if kept == flipping:
        return []
    return [f"A saved result keeps few pictures: {kept:,} of these {flipping:,}."]


@_view("fragile", "Fragile images", follows="class_name")
def _fragile(scene: Scene, model: ModelView, common: Common) -> Card:
    findings, predictions = model.findings, model.findings.predictions
    (order, mildest), selected = findings.by_fragility, scene.class_index(model)
    pool = order if selected is None else order[predictions.truth[order] == selected]
    flipping = pool[predictions.fragile[pool]]
    kept = flipping[model.pictures.has(flipping)]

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
        groups=[entry(image) for image in kept[:_FRAGILE_ROWS].tolist()],
        notes=_unsaved(len(kept), len(flipping)),
        layout="list",
        summary=(f"{len(flipping):,}", f" of {len(pool):,} flip {extent}"),
    )


@_view("behavior", "Behavior")
def _behavior(scene: Scene, model: ModelView, common: Common) -> Card:
    findings, behavior = model.findings, model.findings.behavior
    sources = dict.fromkeys(each.findings.behavior.source for each in scene.models)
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
        **scene.along_sweep(model),
        label="images (%)",
        pending=_pending(findings.done),
    )


@_view("associativity", "Associativity", needs_layers=True)
def _associativity(scene: Scene, model: ModelView, common: Common) -> Card:
    associativity, merges = model.findings.associativity, ("magnitude", "max")
    lambdas = [_short(value, 2) for value in model.findings.lambdas.tolist()]
    ticks = sorted({int(quarter * (len(lambdas) - 1) / 4 + 0.5) for quarter in range(5)})
    return CurvesCard(
        **common,
        subtitle=_placement(scene, "associativity"),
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
def _transfer(scene: Scene, model: ModelView, common: Common) -> Card:
    findings = model.findings
    return MatrixCard(
        **common,
        subtitle=f"The layers at λ {scene.row + 1} of {len(findings.lambdas)}",
        notes=[f"At the last λ: {_placement(scene, 'transfer').lower()}"],
        help=f"{explanations.TRANSFER} The sparsity slider chooses the layer.",
        values=unless_waiting(model, findings.over_sweep(findings.transfer[scene.row])),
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


_view("preview", PREVIEW_TITLE)(answer.preview)
_view("check", "Check", follows="max_drop")(answer.check)
_view("slices", "Slices", follows="max_drop")(answer.slices)
_view("verdict", "Verdict", follows="max_drop")(answer.verdict)

TITLES = {name: view.title for name, view in _VIEWS.items() if name not in (HEADLINE, SMALL_CURVE)}
VIEWS = tuple(TITLES)
