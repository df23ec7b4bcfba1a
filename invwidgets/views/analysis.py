"""The explorer's views: from findings to cards.

To add one, write a function that returns its card, and put `@_view` above it. It then appears in
the explorer, in `Explorer.view` and on the offline page. This module imports without torch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from invwidgets.analysis.evidence import is_like_the_reference, is_of_a_small_network
from invwidgets.analysis.readings import cka_misses_the_loss
from invwidgets.metrics.behavior import behavior_of_scores
from invwidgets.metrics.names import divergence_name
from invwidgets.metrics.reference import Criterion, rank_in_words
from invwidgets.notes import kind_of
from invwidgets.similarity.names import MEASURES
from invwidgets.sparse.path import features_used, rows_of
from invwidgets.validation import Array
from invwidgets.views import answer, explanations, predictions, scales, task_answers
from invwidgets.views.cards import (
    HEADLINE,
    SMALL_CURVE,
    Card,
    CurvesCard,
    MatrixCard,
    Steps,
    StripsCard,
    Zoom,
)
from invwidgets.views.examples import PREVIEW_TITLE
from invwidgets.views.scene import Common, ModelView, Scene, ViewOptions, unless_waiting, waiting
from invwidgets.views.sparse_layers import shows_movers

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings

_FEWEST_FEATURES_SHOWN = 12


_Builder: TypeAlias = Callable[[Scene, ModelView, Common], Card]
_Test: TypeAlias = Callable[["Findings"], bool]
Control: TypeAlias = Literal["divergence", "row", "class_name", "max_drop"]


@dataclass(frozen=True)
class _View:
    title: str
    build: _Builder
    needs_layers: bool
    follows: Control | None
    applies: _Test


_VIEWS: dict[str, _View] = {}


def _view(
    name: str,
    title: str,
    *,
    needs_layers: bool = False,
    follows: Control | None = None,
    applies: _Test = lambda _: True,
) -> Callable[[_Builder], _Builder]:
    """Register the function that makes one model's card of a view.

    Args:
        needs_layers: It rests on the sparse layers, and is hidden while a draft is too small.
        follows: The option that changes it. The offline page keeps a card for each value of that.
        applies: Whether some findings have it. A draft should say what the final ones will.
    """

    def register(build: _Builder) -> _Builder:
        _VIEWS[name] = _View(title, build, needs_layers, follows, applies)
        return build

    return register


def analysis_cards(
    models: list[ModelView], view: ViewOptions, names: Iterable[str] | None = None
) -> list[Card]:
    """A card for each of `models` in each view that applies; by default in all."""
    scene, cards = Scene(models, view), list[Card]()
    is_usual = all(is_of_a_small_network(model.findings) for model in models)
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
            if entry.applies(model.findings)
        ]
        cards += _rescaled(built, view.fixed_scale, is_usual)
    return cards


def views_following(control: Control) -> list[str]:
    """The names of the views that change with one of the `ViewOptions`."""
    return [name for name, view in _VIEWS.items() if view.follows == control]


def _rescaled(cards: list[Card], kind: scales.ColorScale, is_usual: bool) -> list[Card]:
    colored = [card for card in cards if isinstance(card, MatrixCard | StripsCard)]
    if not colored:
        return cards
    arrays = [card.values if isinstance(card, MatrixCard) else card.weights for card in colored]
    scale = colored[0].scale
    scale = scale.covering(arrays) if isinstance(colored[0], MatrixCard) and not is_usual else scale
    if kind is not True:
        scale = scale.fine() if kind == "fine" else scale.fitted(arrays)
    return [replace(card, scale=scale) for card in colored]


def _pending(done: Array) -> list[int]:
    return np.flatnonzero(~done).tolist()


def _short(value: float, digits: int = 3) -> str:
    """A positive number's first significant digits, without trailing zeros."""
    return f"{float(f'{value:.{digits}g}'):g}"


def _placement(scene: Scene, criterion: Criterion) -> str:
    """Where the models stand among the reference models; empty if they are unlike those."""
    if not all(is_like_the_reference(model.findings) for model in scene.models):
        return ""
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

    placement = _placement(scene, "cosine" if divergence == "cosine" else "response")
    return MatrixCard(
        **common,
        subtitle=placement or "How the sparse layers differ between two values",
        notes=[f"Sampling variability {' and '.join(map(variability, scene.models))}"],
        help=f"{explanations.invariance_matrix(divergence)} Click a cell to open that pair. Faded "
        "cells are not computed yet, and hatched ones are undefined. The sampling variability "
        "compares two halves of the images: it tells whether there are enough, and is no "
        f"threshold. {explanations.REFERENCE if placement else ''}".strip(),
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
        scale=scales.weight_scale(
            rows_of(path).data for each in scene.models for path in each.findings.paths if path
        ),
        features=picture.features,
        classes=picture.classes,
        class_names=findings.info.class_names,
        edges=picture.edges.tolist(),
        row_names=[
            f"λ = {_short(value)}: {_short(count, 2)} feature{'s' * (count != 1)} a class"
            for value, count in zip(lambdas, per_class, strict=True)
        ],
        row=scene.row,
        zoom=Zoom(scene.options.window, narrowest_window(most_used)),
    )


def layers_subtitle(findings: Findings, class_index: int | None) -> str:
    """Whose weights the view of sparse layers shows."""
    if class_index is None:
        whose = "class" if findings.has_real_rows else "stand-in for a class"
        if shows_movers(findings):
            return f"Each feature's weight for the {whose} in which it moves most"
        return f"The strongest weight of any {whose}"
    return f"The weights of {findings.info.class_names[class_index]}"


def layers_label(findings: Findings, used: int, pooled: bool) -> str:
    """The label below the sparse layers. `pooled` is whether neighbors share a column."""
    ending = ", pooled" if pooled else ""
    if shows_movers(findings):
        return f"the {used:,} of {findings.info.width:,} features whose weights move most{ending}"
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
    else:
        subtitle = "" if findings.other_similarity else _placement(scene, "cka")
    missed = "" if findings.other_similarity else cka_misses_the_loss(findings)
    done = findings.done if findings.other_similarity else findings.cka_done[: findings.steps]
    common["title"] = measure.title
    return MatrixCard(
        **common,
        subtitle=subtitle or "Similarity of the features themselves",
        notes=[missed] if missed else (),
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


_view("split", "Loss and cure", applies=lambda each: bool(each.task_kind.cure))(answer.split)
_view("causes", "Where the loss goes", applies=lambda each: each.task.name == "detection")(
    task_answers.causes
)
_view("diagnosis", "Diagnosis")(answer.diagnosis)


def _by_task(of_classifier: _Builder, of_others: _Builder) -> _Builder:
    def build(scene: Scene, model: ModelView, common: Common) -> Card:
        return (of_classifier if model.findings.classifies else of_others)(scene, model, common)

    return build


def _has_pictures(findings: Findings) -> bool:
    """A file that is older than the tasks' own pictures has none."""
    return findings.classifies or findings.answers is not None or findings.verdict is None


def _has_classes(findings: Findings) -> bool:
    if findings.verdict is None:
        return findings.classifies or findings.has_real_rows
    return findings.classifies or bool(findings.class_scores.names)


def _has_hubs(findings: Findings) -> bool:
    return findings.task_kind.has_hubs and _has_pictures(findings)


def _has_slices(findings: Findings) -> bool:
    return _has_classes(findings) or bool(findings.settings.get("by"))


_view("classes", "Classes", applies=_has_classes)(
    _by_task(predictions.classes, task_answers.classes)
)
_view("images", "Images", applies=_has_pictures)(_by_task(predictions.images, task_answers.images))
_view("fragile", "Fragile images", follows="class_name", applies=_has_pictures)(
    _by_task(predictions.fragile, task_answers.fragile)
)
_view("hubs", "Hubs", applies=_has_hubs)(task_answers.hubs)


@_view("behavior", "Behavior")
def _behavior(scene: Scene, model: ModelView, common: Common) -> Card:
    findings, behavior = model.findings, model.findings.behavior
    sources = dict.fromkeys(each.findings.behavior.source for each in scene.models)
    subtitle, meaning = f"Of {'; and of '.join(sources)}", explanations.BEHAVIOR
    names, short_names = ["accuracy", "flip rate"], ["right", "flip"]
    if not findings.classifies:  # An old file has a stand-in's behavior too.
        name, meaning = findings.task.score_name, explanations.TASK_BEHAVIOR
        behavior = behavior_of_scores("", findings.table, name)
        subtitle = f"The {name}, and the share of images whose score changes"
        names, short_names = [name, "images that change"], [name, "change"]
    return CurvesCard(
        **common,
        subtitle=subtitle,
        help=f"{meaning}, from {behavior.count:,} images.",
        curves=[
            np.column_stack([behavior.accuracy, behavior.accuracy_interval]),
            np.column_stack([behavior.flip_rate, behavior.flip_interval]),
        ],
        names=names,
        short_names=short_names,
        **scene.along_sweep(model),
        label="images (%)" if findings.classifies else "percent",
        pending=_pending(findings.done & (findings.classifies or findings.is_scored)),
    )


@_view("associativity", "Associativity", needs_layers=True)
def _associativity(scene: Scene, model: ModelView, common: Common) -> Card:
    associativity, merges = model.findings.associativity, ("magnitude", "max")
    lambdas = [_short(value, 2) for value in model.findings.lambdas.tolist()]
    ticks = sorted({int(quarter * (len(lambdas) - 1) / 4 + 0.5) for quarter in range(5)})
    return CurvesCard(
        **common,
        subtitle=_placement(scene, "associativity") or "Merged layers against the combined ones",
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


@_view(
    "transfer",
    "Transfer",
    needs_layers=True,
    follows="row",
    applies=lambda each: each.classifies or each.has_real_rows,
)
def _transfer(scene: Scene, model: ModelView, common: Common) -> Card:
    findings = model.findings
    return MatrixCard(
        **common,
        subtitle=f"The sparse layers at λ {scene.row + 1} of {len(findings.lambdas)}"
        + f", as classifiers of {findings.rows_noun}" * (not findings.classifies),
        notes=[f"At the last λ: {rank.lower()}"] if (rank := _placement(scene, "transfer")) else (),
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
_view("slices", "Slices", follows="max_drop", applies=_has_slices)(answer.slices)
_view("verdict", "Verdict", follows="max_drop", applies=lambda each: each.classifies)(
    answer.verdict
)
_view("notes", "Notes", applies=lambda each: not each.classifies)(answer.notes)

TITLES = {name: view.title for name, view in _VIEWS.items() if name not in (HEADLINE, SMALL_CURVE)}
VIEWS = tuple(TITLES)
