"""The tables of docs/verdict.md."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from invwidgets.metrics.agreement import cohen
from invwidgets.metrics.calibration import SIGNALS
from invwidgets.metrics.names import DIVERGENCES
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.validation import Array
from invwidgets.zoo.catalog import members
from scripts.repository.calibrating import BAND, CALIBRATED_ON, left_out, rows
from scripts.repository.training import label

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
    """A Markdown table."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for line in lines:
        print(f"| {' | '.join(map(str, line))} |")


def scores(variant: Array, chances: Array) -> list[object]:
    """Models, the share inconclusive, κ on the others, and κ with all forced to a side."""
    decided, forced = (chances < BAND[0]) | (chances > BAND[1]), ~(chances <= 0.5)
    kappas = cohen(variant[decided], forced[decided]), cohen(variant, forced)
    return [len(variant), f"{100 * np.mean(~decided):.0f} %", *kappas]


SCORES = ("Models", "Inconclusive", "κ", "κ, forced")


def figures(split: str = "final") -> None:
    """Print them. Nothing may be changed on the strength of the final split."""
    _mix()
    whole = rows("whole range")
    lines = []
    for name in dict.fromkeys(("development", split)):
        for transform in (None, *TESTED_RANGES):
            table = whole[
                (whole.split == name) & (whole["transform"] == (transform or whole["transform"]))
            ]
            lines.append([name.capitalize(), transform or "all", *_scored(table)])
    show(["Split", "Transform", *SCORES], lines)

    chosen = whole[whole.split == split]
    lines = [
        [judge, *(_scored(whole[whole.split == each], names)[3] for each in ("development", split))]
        for judge, names in _JUDGES.items()
    ]
    show(["Judge", "κ, forced: development", split], lines)

    others = [*CALIBRATED_ON[1:], *("11 steps", "300 images", "3,000 images") * (split == "final")]
    lines = [[run.capitalize(), *_scored(rows(run)[rows(run).split == split])] for run in others]
    show(
        ["Analysis", *SCORES],
        [*lines, *([["MNIST", *_scored(rows("MNIST"))]] if split == "final" else [])],
    )

    chances = left_out(chosen, SIGNALS)
    bins = pd.cut(chances, [0, 0.1, *BAND, 0.9, 1], include_lowest=True)
    groups = chosen.assign(chance=chances).groupby(bins, observed=True)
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


def _mix() -> None:
    lines = []
    for transform in TESTED_RANGES:
        labels = [label(each) for each in members().values() if each.transform == transform]
        counts = [
            sum(each.name == n for each in labels) for n in ("invariant", "variant", "near chance")
        ]
        lines.append([transform, *counts, sum(each.close for each in labels)])
    show(["Transform", "Invariant", "Variant", "Near chance", "Close calls"], lines)
