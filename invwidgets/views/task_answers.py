"""The views of another task than classification, from its scores and its own pictures.

Each holds the untransformed images against the selected cell's column.
"""

from dataclasses import replace

import numpy as np

from invwidgets.analysis.task_answers import lost_at
from invwidgets.views.cards import Card, Picture, PictureGroup, PicturesCard, TableCard
from invwidgets.views.examples import example_fields
from invwidgets.views.predictions import CLASS_ROWS
from invwidgets.views.scene import UNFINISHED, Common, ModelView, Scene
from invwidgets.views.slices import causes_card
from invwidgets.wording import percent, points

_OF_A_CLASS = {"segmentation": "IoU", "detection": "recall"}


def classes(scene: Scene, model: ModelView, common: Common) -> Card:
    """Each class's own score, untransformed and at the selected value."""
    findings, step, label = model.findings, scene.cell[1], scene.cell_labels[1]
    names, sizes, before, swept = findings.class_scores
    score = _OF_A_CLASS.get(findings.task.name, findings.task.score_name)
    # A click chooses that class's sparse layers, if it has any.
    common["linked"] = set(names) <= set(findings.info.class_names)
    card = TableCard(
        **common,
        subtitle=f"Their {score}, untransformed and at {label}",
        help=f"Each class's {score} on the images that have it, and the points that it loses. The "
        "figures of a small class are rough; hover to see its size.",
        header=[UNFINISHED],
        rows=[],
    )
    if not names:
        return card
    losses = before - swept[step]
    listed = np.argsort(-losses, kind="stable")[:CLASS_ROWS].tolist()
    if len(listed) < len(names):
        card = replace(
            card, subtitle=f"The {len(listed)} of {len(names):,} that lose the most {score}"
        )
    shown = [names[each] for each in listed]
    return replace(
        card,
        header=["class", "before", label, "lost"],
        rows=[
            [
                names[each],
                f"{before[each]:.0%}",
                f"{swept[step, each]:.0%}",
                points(losses[each], whole_from=0),
            ]
            for each in listed
        ],
        selected=shown.index(name) if (name := scene.options.class_name) in shown else None,
        bars=losses[listed].clip(0).tolist(),
        tooltips=[f"{names[each]}: {sizes[each]:,} images" for each in listed],
    )


def causes(scene: Scene, model: ModelView, common: Common) -> Card:
    """What each kind of a detector's mistakes loses at the selected value."""
    if model.findings.evidence is None:
        common["waiting"] = UNFINISHED
    return causes_card(model.findings.evidence, scene.cell[1], **common)


def images(scene: Scene, model: ModelView, common: Common) -> Card:
    """The images that lose the most at the selected value, as the task pictures them."""
    findings, answers = model.findings, model.findings.answers
    card = PicturesCard(
        **common,
        help="Each column is one of the images that lose the most at the selected cell's second "
        "value, so these are not typical images. An image counts as lost if its score falls by 10 "
        "points or more. A segmenter's rows are the mask, and its two answers.",
        groups=[],
        summary=("", UNFINISHED),
    )
    if answers is None:
        return card
    step = min(answers.worst, key=lambda each: abs(each - scene.cell[1]))
    label, lost = findings.info.value_labels[step], lost_at(findings.table)[step]
    return replace(
        card,
        subtitle=f"Those that lose the most at {label}",
        summary=(f"{lost.sum():,}", f" of {len(lost):,} are lost at {label} ({lost.mean():.1%})"),
        **example_fields(answers.worst[step], [""] * len(answers.worst[step])),
    )


def fragile(scene: Scene, model: ModelView, common: Common) -> Card:
    """The images that lose the most over the whole sweep."""
    findings, answers = model.findings, model.findings.answers
    card = PicturesCard(
        **common,
        subtitle="Those that lose the most over the sweep",
        help="An image counts as lost if its score falls by 10 points or more. Each is shown at "
        'the mildest value at which it is. result.table("images") lists them all.',
        groups=[],
        layout="list",
        summary=("", UNFINISHED),
    )
    if answers is None:
        return card
    table, lost, groups = findings.table, lost_at(findings.table), []
    for example, image in zip(answers.fragile, findings.by_fragility[0], strict=False):
        label = findings.info.value_labels[example.step]
        before, after = table.reference[image], table.swept[example.step, image]
        details = [
            "found → missed"
            if findings.task_kind.cure == "adapt"
            else f"{findings.task.score_name} {percent(before)} → {percent(after)}",
            f"lost at {lost[:, image].sum()} of {findings.steps} values, from {label}",
        ]
        url = next(each.url for each in example.pictures if each.title == "transformed")
        groups.append(
            PictureGroup(
                title=example.name,
                pictures=[
                    Picture(
                        url=url,
                        description=f"{example.name} at {label}",
                        item=example.name,
                        step=example.step,
                    )
                ],
                details=details,
                tooltip="\n".join([example.name, *details]),
            )
        )
    summary = f"{lost.any(0).sum():,}", f" of {len(table):,} are lost somewhere"
    return replace(card, groups=groups, summary=summary)


def hubs(scene: Scene, model: ModelView, common: Common) -> Card:
    """The images of the gallery that the most new misses land on."""
    findings, answers = model.findings, model.findings.answers
    card = PicturesCard(
        **common,
        subtitle="The gallery's images that attract the most misses",
        help="Over the whole sweep, these images are most often the nearest to a query that was "
        "right untransformed, and is now missed. If a few take most misses, the transform moves "
        "all embeddings toward them.",
        groups=[],
        layout="list",
        summary=("", UNFINISHED),
    )
    if answers is None:
        return card
    groups = [
        PictureGroup(
            title=example.name,
            pictures=[Picture(url=example.pictures[0].url, description=example.name)],
            details=[example.pictures[0].caption],
            tooltip=example.name,
        )
        for example in answers.hubs
    ]
    misses = int((findings.table.changes > 0).sum())
    return replace(
        card, groups=groups, summary=(f"{misses:,}", " new misses, at all values together")
    )
