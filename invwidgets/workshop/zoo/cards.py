"""A record as cards: what the gallery opens, and what a rater is shown."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from invwidgets.data.fashion import CLASS_NAMES, read_sample
from invwidgets.metrics.reference import rank_in_words
from invwidgets.surveys.records import Record, ResultSummary
from invwidgets.validation import Array
from invwidgets.views import explanations, scales
from invwidgets.views.cards import (
    Badge,
    BadgeLabel,
    Card,
    CurvesCard,
    MatrixCard,
    PicturesCard,
    Steps,
    StripsCard,
    TableCard,
    TextCard,
    picture_rows,
)


class MatrixStyle(NamedTuple):
    """How one of a record's matrices is shown."""

    title: str
    quantity: str
    scale: scales.Scale
    help: str


MATRIX_STYLES = {
    **{
        name: MatrixStyle(
            "Invariance matrix",
            f"{name} divergence",
            scales.divergence_scale(name, []),
            explanations.invariance_matrix(name),
        )
        for name in ("response", "cosine")
    },
    "cka": MatrixStyle("CKA", "debiased CKA", scales.CKA, explanations.similarity_matrix("cka")),
    "transfer": MatrixStyle(
        "Transfer", "held-out accuracy", scales.TRANSFER, explanations.TRANSFER
    ),
}


def matrix_card(summary: ResultSummary, kind: str) -> Card:
    """One of a model's matrices. `kind` is a key of `MATRIX_STYLES`."""
    style, steps = MATRIX_STYLES[kind], Steps.of(summary.axis)
    return MatrixCard(
        name="cka" if kind == "cka" else "matrix",
        title=style.title,
        subtitle="One color scale for all models",
        help=style.help,
        values=summary.matrices[kind].values,
        rows=steps,
        columns=steps,
        quantity=style.quantity,
        scale=style.scale,
        cell=summary.cell,
        quantized=True,
    )


def layers_card(summary: ResultSummary) -> Card:
    """The combined layers, and those at two values."""
    roots = summary.roots.values
    return StripsCard(
        name="layers",
        title="Sparse layers",
        subtitle="The strongest weight of any class",
        help=explanations.LAYERS,
        span=1.3,
        weights=roots * np.abs(roots),
        titles=["combined", *(f"at {summary.axis.value_labels[step]}" for step in summary.cell)],
        lambdas=summary.lambdas.tolist(),
        label="features by entry",
        scale=scales.WEIGHTS,
        quantized=True,
    )


def associativity_card(summary: ResultSummary) -> Card:
    """A model's associativity, as one number and its place among the reference models."""
    value = summary.figures["associativity"]
    return TextCard(
        name="associativity",
        title="Associativity",
        subtitle="Merged against combined",
        help=explanations.ASSOCIATIVITY,
        span=0.75,
        lines=[
            f"{value:.3f} apart, by cosine",
            f"That is {rank_in_words('associativity', value)}.",
            "0 is perfect. The more the layers change along the sweep, the higher it is.",
        ],
    )


def examples_card(summary: ResultSummary, positions: Array) -> Card:
    """The stored examples at `positions`, of a model of the zoo, at five values."""
    from invwidgets.modalities.images import as_pixels
    from invwidgets.transforms.photometric import as_bytes
    from invwidgets.workshop.zoo.catalog import tested_sweep

    images, labels = (each[summary.examples[positions]] for each in read_sample())
    sweep, pixels = tested_sweep(summary.axis.name), as_pixels(images[:, None]) / 255
    middle = len(sweep) // 2
    steps = [0, middle // 2, middle, -1 - middle // 2, -1]
    seen = [as_bytes(sweep.fn(pixels, sweep.values[step].item())) for step in steps]
    answers = summary.predictions[:, positions]
    columns = [summary.axis.value_labels[step] for step in steps]
    return PicturesCard(
        name="examples",
        title="Random examples",
        subtitle=f"Five images under {summary.axis.name}, with the model's predictions",
        help="Each row is one image, with its true class at the left. A prediction is underlined "
        "where it differs from that for the untransformed image, in the middle.",
        span=1.5,
        groups=picture_rows(
            np.stack(seen, axis=1),
            rows=[CLASS_NAMES[label] for label in labels],
            columns=columns,
            captions=[[CLASS_NAMES[answer] for answer in row] for row in answers[steps].T],
            marked=(answers[steps] != answers[middle]).T.tolist(),
        ),
        columns=columns,
    )


def all_cards(record: Record, kind: str, facts: list[list[str]]) -> list[Card]:
    """All that is known of a model, with the matrix of that `kind` first, and its `facts` last."""
    metadata = TableCard(
        name="about",
        title=record.name,
        subtitle="Its metadata and figures",
        help="The model's row of the survey's table. The mean of a matrix leaves out its diagonal.",
        span=1.8,
        header=[],
        rows=facts,
    )
    summary = record.summary
    label = cast(BadgeLabel, summary.shown_label) if summary else None
    verdict = TextCard(
        name="verdict",
        title="Verdict",
        subtitle=record.name,
        help=explanations.VERDICT,
        span=1.5,
        badges=[Badge(label, label)] if label else [],
        lines=summary.verdict.reasons if summary else ["It could not be analyzed.", record.error],
    )
    if summary is None:
        return [verdict, metadata]
    behavior = CurvesCard(
        name="behavior",
        title="Behavior",
        subtitle=f"Of {summary.source}",
        help=f"{explanations.BEHAVIOR}.",
        curves=[summary.curves[:3].T, summary.curves[3:].T],
        names=["accuracy", "flip rate"],
        steps=Steps.of(summary.axis),
        label="images (%)",
        step=summary.cell[1],
    )
    first = matrix_card(summary, "response" if kind == "cka" else kind)
    pictures = [first, layers_card(summary), matrix_card(summary, "cka")]
    return [
        *(replace(card, subtitle=record.name) for card in pictures),
        behavior,
        verdict,
        metadata,
    ]
