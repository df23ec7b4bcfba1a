"""What a survey keeps of each model, and the file that holds it. Reading one needs no torch."""

import io
import os
import re
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from invwidgets.analysis.stored_notes import read_notes
from invwidgets.metrics.behavior import HEAD_TOLERANCE
from invwidgets.metrics.verdict import LABELS, Verdict
from invwidgets.notes import kind_of
from invwidgets.runtime import container
from invwidgets.surveys.last_run import RunState, checked_state
from invwidgets.transforms.axis import Axis
from invwidgets.transforms.sweep import check_values
from invwidgets.validation import Array, one_of

FORMAT, VERSION = "invwidgets survey", 4

MATRICES = ("response", "cosine", "cka", "transfer")
FIGURES = (
    *("accuracy", "worst_accuracy", "flip_rate", "response", "cosine", "cka"),
    *("transfer_loss", "associativity"),
)
COLUMNS = ("name", "transform", "verdict", "verdict_method", "probability", *FIGURES, "error")


@dataclass(frozen=True, eq=False)
class QuantizedArray:
    """An array in 255 even steps, which is all that a picture needs."""

    steps: Array  # uint8; 255 is NaN
    low: float
    high: float

    @classmethod
    def of(cls, values: Array, bounds: tuple[float, float] | None = None) -> "QuantizedArray":
        """Quantize `values` between `bounds`, or else between their own extremes."""
        known = values[np.isfinite(values)]
        low, high = bounds or ((known.min(), known.max()) if len(known) else (0, 0))
        steps = np.clip(np.round(254 * (values - low) / (high - low or 1)), 0, 254)
        return cls(np.nan_to_num(steps, nan=255).astype(np.uint8), float(low), float(high))

    @property
    def values(self) -> Array:
        """The array as floats, each within a 508th of the range from what it was."""
        share = self.steps / 254
        return np.where(self.steps == 255, np.nan, self.low * (1 - share) + self.high * share)


@dataclass(frozen=True, eq=False, kw_only=True)
class ResultSummary:
    """One result in a few kilobytes."""

    axis: Axis
    verdict: Verdict
    figures: dict[str, float]  # by FIGURES
    matrices: dict[str, QuantizedArray]  # by MATRICES, (τ, τ)
    # (3, k, columns): signed square roots of the weights of the combined path, and of two others
    roots: QuantizedArray
    cell: tuple[int, int]  # the steps of those two: the reference, and the farthest from it
    lambdas: Array  # (k,)
    curves: Array  # (4, τ): the head's accuracy and its interval's ends, and its flip rate
    source: str  # whose head that is
    examples: Array  # (m,) the positions of a few images in the data
    predictions: Array  # (τ, m): the head's predictions for them

    @property
    def shown_label(self) -> str:
        """The verdict's label, or "disputed" if it says invariant and the head loses over 5 %."""
        least = (1 - HEAD_TOLERANCE) * self.figures["accuracy"]
        is_disputed = self.verdict.label == "invariant" and self.figures["worst_accuracy"] < least
        return "disputed" if is_disputed else self.verdict.label


@dataclass(frozen=True)
class WorstDrop:
    """The most that a model loses at any value of a sweep, with an interval for that."""

    drop: float  # NaN if no value was scored
    low: float
    high: float
    can_be_within: bool  # False for a model at chance, say
    # Under a limit below these, a slice is shown to be outside, or is in doubt.
    slice_low: float = -1
    slice_doubt: float = -1

    @classmethod
    def of_all(cls, drops: "Iterable[WorstDrop]") -> "WorstDrop":
        """The same over several sweeps."""
        drop, low, high, possible, *slices = zip(*map(astuple, drops), strict=True)
        return cls(
            float(np.fmax.reduce(drop)), max(low), max(high), all(possible), *map(max, slices)
        )

    def label(self, max_drop: float) -> str:
        """What a check says at that limit."""
        if max(self.low, self.slice_low) > max_drop:
            return "outside"
        holds = self.can_be_within and max(self.high, self.slice_doubt) <= max_drop
        return "within" if holds else "inconclusive"


@dataclass(frozen=True, eq=False)
class Record:
    """One model of a survey. It has an error, or an analysis's summary, or else it was audited."""

    name: str
    summary: ResultSummary | None
    error: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    key: str = ""  # stands for the model's content; empty if that cannot be known
    drops: dict[str, WorstDrop] = field(default_factory=dict)  # by transform; format 1 has none
    audit_score: float | None = None  # untransformed
    last_run: RunState | None = None  # how it fared in its survey's last run, if that is known

    @property
    def is_audit(self) -> bool:
        """Whether the model was audited, and not analyzed."""
        return self.audit_score is not None

    @property
    def score(self) -> float | None:
        """The untransformed score, if it is known."""
        return self.summary.figures["accuracy"] if self.summary else self.audit_score

    def check_columns(self, max_drop: float) -> dict[str, Any]:
        """The columns that follow from the check, and from an audit. Unknown values are None."""
        label = WorstDrop.of_all(self.drops.values()).label(max_drop) if self.drops else None
        if label == "within" and self.score is not None and self.score <= max_drop:
            label = "inconclusive"  # It has nothing to lose.
        if not self.is_audit:
            return {"check": label}
        drops = {f"drop_{name}": each.drop for name, each in self.drops.items()}
        return {"check": label or "inconclusive", "score": self.audit_score} | drops

    @property
    def shown_verdict(self) -> str | None:
        """The verdict as a screen shows it: "failed" after an error, and None for an audit."""
        return self.summary.shown_label if self.summary else "failed" if self.error else None

    @property
    def row(self) -> dict[str, Any]:
        """The model's row of the survey's table. Unknown values are left out."""
        outcome: dict[str, Any] = {"verdict": "failed", "error": self.error} if self.error else {}
        if summary := self.summary:
            verdict = {
                "verdict": summary.verdict.label,
                "probability": summary.verdict.probability,
            }
            outcome = {"transform": summary.axis.name} | verdict | summary.figures
        row = {"name": self.name} | self.metadata | outcome
        return {name: value for name, value in row.items() if value is not None and value == value}


def natural_order(name: str) -> list[str | int]:
    """A key that sorts "epoch 2" before "epoch 12"."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def write_records(
    target: str | os.PathLike[str] | io.BytesIO, records: list[Record], inputs_key: str = ""
) -> None:
    """Write a survey file. `inputs_key` is the key of the inputs, by which a survey is resumed."""
    models = [
        {"name": each.name, "error": each.error, "metadata": each.metadata, "key": each.key}
        | {"portrait": each.summary and _pack_summary(each.summary)}
        | {"drops": {name: _pack_drop(drop) for name, drop in each.drops.items()}}
        | {"audit_score": each.audit_score, "last_run": each.last_run}
        for each in records
    ]
    container.write(target, FORMAT, VERSION, {"setting": inputs_key, "models": models})


def read_records(path: str | os.PathLike[str]) -> tuple[list[Record], str]:
    """The records in a survey file, and the key of the inputs that they were computed from."""
    with container.reading(path, FORMAT, VERSION) as stored:
        return [
            Record(
                name=str(each["name"]),
                summary=each["portrait"] and _unpack_summary(each["portrait"]),
                error=str(each["error"]),
                metadata=dict(each["metadata"]),
                key=str(each["key"]),
                drops={name: _unpack_drop(*drop) for name, drop in each.get("drops", {}).items()},
                audit_score=each.get("audit_score"),
                last_run=checked_state(each["last_run"]) if each.get("last_run") else None,
            )
            for each in stored["models"]
        ], str(stored["setting"])


def _pack_drop(drop: WorstDrop) -> list[Any]:
    return [None if np.isnan(drop.drop) else drop.drop, *astuple(drop)[1:]]


def _unpack_drop(
    drop: float | None, low: float, high: float, can_be_within: bool, *slices: float
) -> WorstDrop:
    return WorstDrop(
        np.nan if drop is None else drop,
        float(low),
        float(high),
        can_be_within,
        *map(float, slices),
    )


def _pack_summary(summary: ResultSummary) -> dict[str, Any]:
    axis, verdict, roots = summary.axis, summary.verdict, summary.roots
    matrices = [summary.matrices[name] for name in MATRICES]
    return {
        "transform": axis.name,
        "unit": axis.unit,
        "values": axis.values.tolist(),
        "identity": None if axis.identity is None else float(axis.identity),
        "verdict": verdict.label,
        "reasons": verdict.reasons,
        "reason_kinds": [kind_of(reason) for reason in verdict.reasons],
        "probability": verdict.probability,
        "method": verdict.method,
        "figures": {name: value for name, value in summary.figures.items() if value == value},
        "matrices": np.stack([each.steps for each in matrices]),
        "ranges": [[each.low, each.high] for each in matrices],
        "layers": roots.steps,
        "largest_root": roots.high,
        "cell": summary.cell,
        "lambdas": [float(f"{value:.3g}") for value in summary.lambdas],
        "curves": np.nan_to_num(summary.curves * 1e4, nan=-1).round().astype(np.int32),
        "source": summary.source,
        "examples": summary.examples.tolist(),
        "answers": summary.predictions.astype(np.int32),
    }


def _unpack_summary(entry: dict[str, Any]) -> ResultSummary:
    values, lambdas = check_values(entry["values"]), np.array(entry["lambdas"], float)
    steps, root, probability = len(values), float(entry["largest_root"]), entry["probability"]
    matrices = entry["matrices"].reshape(len(MATRICES), steps, steps)
    curves = entry["curves"].reshape(4, steps)
    first, second = (range(steps)[step] for step in entry["cell"])
    return ResultSummary(
        axis=Axis(str(entry["transform"]), str(entry["unit"]), values, entry["identity"]),
        verdict=Verdict(
            one_of("verdict", entry["verdict"], LABELS),
            read_notes(entry["reasons"], entry.get("reason_kinds")),
            None if probability is None else float(probability),
            int(entry.get("method", 1)),
        ),
        figures={name: float(entry["figures"].get(name, np.nan)) for name in FIGURES},
        matrices={
            name: QuantizedArray(matrix, float(low), float(high))
            for name, matrix, (low, high) in zip(MATRICES, matrices, entry["ranges"], strict=True)
        },
        roots=QuantizedArray(entry["layers"].reshape(3, len(lambdas), -1), -root, root),
        cell=(first, second),
        lambdas=lambdas,
        curves=np.where(curves < 0, np.nan, curves / 1e4),
        source=str(entry["source"]),
        examples=np.array(entry["examples"], int),
        predictions=entry["answers"].reshape(steps, len(entry["examples"])),
    )
