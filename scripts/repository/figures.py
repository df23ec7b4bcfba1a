"""The tables of docs/verdict.md."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from invwidgets.metrics.agreement import cohen
from invwidgets.metrics.calibration import SIGNALS
from invwidgets.metrics.names import DIVERGENCES
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.validation import Array
from invwidgets.zoo.catalog import zoo_entries
from scripts.repository.calibrating import BAND, CALIBRATED_ON, left_out, rows
from scripts.repository.training import label

SCORES = ("Models", "Inconclusive", "κ", "κ, forced")

_JUDGES: dict[str, Sequence[str]] = {
    "The verdict": SIGNALS,
    "The same without the probes": SIGNALS[2:],
    "The paper's evidence: matrices, layers, associativity": [
        *(f"worst {name}" for name in DIVERGENCES),
        *("associativity", "associativity by max"),
    ],
    "Five random examples": ["five examples"],
    **{f"Mean of `{name}`": [f"mean {name}"] for name in DIVERGENCES},
    "Mean of transfer": ["mean transfer"],
    "Mean of CKA": ["mean cka"],
    "CKA at its worst": ["cka"],
    "The model's own head, which the verdict may not see": ["head"],
}


def show(header: Sequence[str], lines: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for line in lines:
        print(f"| {' | '.join(map(str, line))} |")


def scores(variant: Array, probabilities: Array) -> list[object]:
    """Models, the share inconclusive, κ on the others, and κ with all forced to a side."""
    decided, forced = (probabilities < BAND[0]) | (probabilities > BAND[1]), ~(probabilities <= 0.5)
    kappas = cohen(variant[decided], forced[decided]), cohen(variant, forced)
    return [len(variant), f"{100 * np.mean(~decided):.0f} %", *kappas]


def figures(split: str = "final") -> None:
    """Print the verdict's tables. Nothing may be changed on the strength of the final split."""
    _show_label_counts()
    whole = rows("whole range")
    lines = []
    for name in dict.fromkeys(("development", split)):
        for transform in (None, *TESTED_RANGES):
            table = whole[
                (whole.split == name) & (whole["transform"] == (transform or whole["transform"]))
            ]
            lines.append([name.capitalize(), transform or "all", *_scored(table)])
    show(["Split", "Transform", *SCORES], lines)

    in_split = whole[whole.split == split]
    lines = [
        [judge, *(_scored(whole[whole.split == each], names)[3] for each in ("development", split))]
        for judge, names in _JUDGES.items()
    ]
    show(["Judge", "κ, forced: development", split], lines)

    others = list(CALIBRATED_ON[1:])
    if split == "final":
        others += ["11 steps", "300 images", "3,000 images"]
    lines = [[run.capitalize(), *_scored(rows(run)[rows(run).split == split])] for run in others]
    if split == "final":
        lines.append(["MNIST", *_scored(rows("MNIST"))])
    show(["Analysis", *SCORES], lines)

    probabilities = left_out(in_split, SIGNALS)
    bins = pd.cut(probabilities, [0, 0.1, *BAND, 0.9, 1], include_lowest=True)
    groups = in_split.assign(chance=probabilities).groupby(bins, observed=True)
    show(
        ["Mean probability", "Models", "Variant"],
        ([f"{g.chance.mean():.2f}", len(g), f"{g.variant.mean():.2f}"] for _, g in groups),
    )


def defaults() -> None:
    """How well each matrix's mean ranks the models by their loss, under several settings."""
    measures = [
        *(f"mean {name}" for name in DIVERGENCES),
        "associativity",
        "mean transfer",
        "mean cka",
    ]
    lines = []
    for transform in TESTED_RANGES:
        for run in ("defaults", "scale by feature", "near the lasso", "gain kept", "gain removed"):
            table = rows(run)[(rows(run)["transform"] == transform) & ~rows(run).refused]
            if len(table):
                ranks = table[measures].corrwith(table.loss, method="spearman")
                lines.append([transform, run, *(f"{r:.2f}".replace("-", "−") for r in ranks)])
    show(["Transform", "Setting", *(name.removeprefix("mean ") for name in measures)], lines)


def _scored(table: pd.DataFrame, names: Sequence[str] = SIGNALS) -> list[object]:
    return scores(table.variant.to_numpy(), left_out(table, names))


def _show_label_counts() -> None:
    lines = []
    for transform in TESTED_RANGES:
        labels = [label(each) for each in zoo_entries().values() if each.transform == transform]
        counts = [
            sum(each.name == n for each in labels) for n in ("invariant", "variant", "near chance")
        ]
        lines.append([transform, *counts, sum(each.close for each in labels)])
    show(["Transform", "Invariant", "Variant", "Near chance", "Close calls"], lines)
