"""The views of a classifier's predictions: its classes, its images, and the fragile ones.

The offline page cannot keep a card for every cell, so frontend/src/offline/rebuild.ts repeats
`classes` and `images`. A browser test holds the two together.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from invwidgets.views.cards import Card, Picture, PictureGroup, PicturesCard, TableCard
from invwidgets.views.scene import Common, ModelView, Scene

if TYPE_CHECKING:
    from invwidgets.analysis.predictions import Predictions

EXAMPLES, CLASS_ROWS, _FRAGILE_ROWS = 9, 12, 6
_NOT_COMPUTED = "not computed yet"


def classes(scene: Scene, model: ModelView, common: Common) -> Card:
    """Each class's accuracy at the selected cell's two values."""
    predictions, names = _predictions(model), model.findings.info.class_names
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
    predicted = _at_sides(scene, predictions)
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
        header=["class", *scene.side_labels, "flips"],
        rows=[[names[index], *(percent(each[index]) for each in shares)] for index in listed],
        selected=listed.index(selected) if selected in listed else None,
        bars=flips[listed].tolist(),
        tooltips=[f"{names[index]}: {sizes[index]:,} images" for index in listed],
    )


def images(scene: Scene, model: ModelView, common: Common) -> Card:
    """A few images at those two values, with their predictions."""
    predictions, labels = _predictions(model), scene.side_labels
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
    predicted, truth = _at_sides(scene, predictions), predictions.truth
    selected = scene.class_index(model)
    pool = np.arange(len(truth)) if selected is None else np.flatnonzero(truth == selected)
    if len(pool) == 0:
        return replace(card, summary=("", "No images are scored."))
    flipped, available = predicted[0] != predicted[1], pool[model.pictures.has(pool)]

    def pair(image: int) -> PictureGroup:
        file, true_name = predictions.files[image], predictions.names[truth[image]]
        codes = predicted[:, image].tolist()
        sides = list(zip(scene.sides, labels, codes, strict=True))
        answers = ", ".join(f"{predictions.names[code]} at {label}" for _, label, code in sides)
        return PictureGroup(
            title=f"⇄ {true_name}" if flipped[image] else true_name,
            tooltip=f"{file}, of {true_name}: {answers}",
            pictures=[
                Picture(
                    url=model.pictures.url(image, step),
                    description=f"{file} at {label}",
                    item=file,
                    step=scene.cell[1],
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


def fragile(scene: Scene, model: ModelView, common: Common) -> Card:
    """The images that are lost at the most values."""
    findings, predictions = model.findings, _predictions(model)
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
        picture = Picture(
            url=model.pictures.url(image, step),
            description=f"{file} at {label}",
            item=file,
            step=step,
        )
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


def _at_sides(scene: Scene, predictions: Predictions) -> np.ndarray[Any, Any]:
    return np.vstack([predictions.predicted, predictions.reference])[list(scene.sides)]


def _predictions(model: ModelView) -> Predictions:
    assert model.findings.predictions is not None
    return model.findings.predictions
