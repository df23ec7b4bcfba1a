"""A record as cards: what the gallery opens, and what a rater is shown."""

import numpy as np

from invwidgets.data.fashion import CLASS_NAMES, read_sample
from invwidgets.surveys.records import Record, ResultSummary
from invwidgets.surveys.table import number_text
from invwidgets.validation import Array
from invwidgets.views import scales
from invwidgets.views.cards import (
    Card,
    CurvesCard,
    MatrixCard,
    PicturesCard,
    Steps,
    StripsCard,
    TableCard,
    TextCard,
)
from invwidgets.zoo.catalog import tested_sweep

# Each matrix's title, quantity and scale, and what a cell is.
LOOKS = {
    **{
        name: (
            "Invariance matrix",
            f"{name} divergence",
            scales.divergence_scale(name, []),
            "compares the sparse layers fitted at two values",
        )
        for name in ("response", "cosine")
    },
    "cka": ("CKA", "debiased CKA", scales.CKA, "compares the features at two values"),
    "transfer": (
        "Transfer",
        "held-out accuracy",
        scales.TRANSFER,
        "tests the layer fitted at its row's value on the images at its column's",
    ),
}


def matrix_card(summary: ResultSummary, kind: str) -> Card:
    """One of the four matrices."""
    title, quantity, scale, meaning = LOOKS[kind]
    return MatrixCard(
        name="cka" if kind == "cka" else "matrix",
        title=title,
        subtitle="One color scale for all models",
        help=f"Each cell {meaning}. An invariant model is dark all over.",
        values=summary.matrices[kind].values,
        steps=Steps.of(summary.axis),
        quantity=quantity,
        scale=scale,
        cell=summary.cell,
    )


def layers_card(summary: ResultSummary) -> Card:
    """The combined layers, and those at two values."""
    roots = summary.roots.values
    return StripsCard(
        name="layers",
        title="Sparse layers",
        subtitle="The strongest weight of any class",
        help="Each strip is one path of layers: a row for each λ, sparsest on top, and a column "
        "for each feature. An invariant model shows the same pattern three times.",
        span=1.3,
        weights=roots * np.abs(roots),
        titles=["combined", *(f"at {summary.axis.value_labels[step]}" for step in summary.cell)],
        lambdas=summary.lambdas.tolist(),
        label="features by entry",
        scale=scales.WEIGHTS,
    )


def associativity_card(summary: ResultSummary) -> Card:
    """The score alone."""
    return TextCard(
        name="associativity",
        title="Associativity",
        subtitle="Merged against combined",
        help="The layers of all values are merged, keeping each weight's greatest magnitude. For "
        "an invariant model, that equals the layers fitted on all values at once.",
        span=0.75,
        lines=[
            f"{summary.figures['associativity']:.3f} apart, by cosine",
            "0 is perfect. The more the layers change along the sweep, the higher it is.",
        ],
    )


def examples_card(summary: ResultSummary, chosen: Array) -> Card:
    """The stored examples at `chosen`, of a model of the repository, at five values."""
    from invwidgets.features.inputs import as_pixels
    from invwidgets.transforms.photometric import as_bytes

    images, labels = (each[summary.examples[chosen]] for each in read_sample())
    sweep, pixels = tested_sweep(summary.axis.name), as_pixels(images[:, None]) / 255
    middle = len(sweep) // 2
    steps = [0, middle // 2, middle, -1 - middle // 2, -1]
    seen = [as_bytes(sweep.fn(pixels, sweep.values[step].item())) for step in steps]
    answers = summary.predictions[:, chosen]
    return PicturesCard(
        name="examples",
        title="Random examples",
        subtitle=f"Five images under {summary.axis.name}, with the model's predictions",
        help="Each row is one image, with its true class at the left. A prediction is underlined "
        "where it differs from that for the untransformed image, in the middle.",
        span=1.5,
        pictures=np.stack(seen, axis=1),
        rows=[CLASS_NAMES[label] for label in labels],
        columns=[summary.axis.value_labels[step] for step in steps],
        captions=[[CLASS_NAMES[answer] for answer in row] for row in answers[steps].T],
        marked=(answers[steps] != answers[middle]).T.tolist(),
    )


def all_cards(record: Record, kind: str) -> list[Card]:
    """All that is known of a model, with the matrix of that `kind` first."""
    facts = [
        [name, number_text(value) if type(value) in (int, float) else str(value)]
        for name, value in record.row.items()
        if name not in ("name", "error")
    ]
    about = TableCard(
        name="about",
        title=record.name,
        subtitle="Its metadata and figures",
        help="The model's row of the survey's table. The figures response, cosine and cka are the "
        "means of those matrices, without their diagonals.",
        span=1.8,
        header=[],
        rows=facts,
    )
    summary = record.summary
    verdict = TextCard(
        name="verdict",
        title="Verdict",
        subtitle=record.name,
        help="The verdict is judged from the features alone. The model's head has no vote.",
        span=1.5,
        badge=summary.verdict.label if summary else None,
        lines=summary.verdict.reasons if summary else ["It could not be analyzed.", record.error],
    )
    if summary is None:
        return [verdict, about]
    behavior = CurvesCard(
        name="behavior",
        title="Behavior",
        subtitle=f"Of {summary.source}",
        help="Accuracy with its 95 % interval, and the share of images that are predicted "
        "otherwise than when untransformed. An invariant model keeps both lines flat.",
        curves=[summary.curves[:3].T, summary.curves[3:].T],
        names=["accuracy", "flip rate"],
        steps=Steps.of(summary.axis),
        label="images (%)",
        step=summary.cell[1],
    )
    first = matrix_card(summary, "response" if kind == "cka" else kind)
    return [first, layers_card(summary), matrix_card(summary, "cka"), behavior, verdict, about]
