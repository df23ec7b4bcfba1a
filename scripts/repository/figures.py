"""The tables of benchmarks/README.md that come from the zoo alone."""

from collections.abc import Iterable, Sequence

import pandas as pd

from invwidgets.metrics.agreement import cohen
from invwidgets.metrics.names import DIVERGENCES
from invwidgets.transforms.builtin import TESTED_RANGES
from invwidgets.workshop.zoo.catalog import zoo_entries
from scripts.repository.judges import SIGNALS, left_out, rows
from scripts.repository.training import label

_JUDGES: dict[str, Sequence[str]] = {
    "Both probes, and the four signals of the next row": SIGNALS,
    "Transfer, `response`, associativity and CKA": SIGNALS[2:],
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


def judges() -> None:
    """Print the counts of the labels, and how well a judge of each set of signals finds them."""
    _show_label_counts()
    whole = rows("whole range")
    splits = [whole[whole.split == each] for each in ("development", "final")]
    lines = [[judge, *(_kappa(each, names) for each in splits)] for judge, names in _JUDGES.items()]
    show(["Judge", "κ, forced: development", "final"], lines)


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


def _kappa(table: pd.DataFrame, names: Sequence[str]) -> object:
    return cohen(table.variant.to_numpy(), ~(left_out(table, names) <= 0.5))


def _show_label_counts() -> None:
    lines = []
    for transform in TESTED_RANGES:
        labels = [label(each) for each in zoo_entries().values() if each.transform == transform]
        counts = [
            sum(each.name == n for each in labels) for n in ("invariant", "variant", "near chance")
        ]
        lines.append([transform, *counts, sum(each.close for each in labels)])
    show(["Transform", "Invariant", "Variant", "Near chance", "Close calls"], lines)
