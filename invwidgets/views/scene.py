"""What the explorer's views are drawn from: one or two models, and the user's choices."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

import numpy as np

from invwidgets.metrics.names import Divergence
from invwidgets.validation import Array
from invwidgets.views.cards import Steps
from invwidgets.views.scales import ColorScale
from invwidgets.views.sparse_layers import MAX_COLUMNS, LayerPicture, default_cell, layer_picture

if TYPE_CHECKING:
    from invwidgets.analysis.findings import Findings

# Longer paths get fewer columns, so that a message stays under a megabyte.
_STRIP_CELLS = 20 * MAX_COLUMNS
UNFINISHED = "This needs the whole sweep."


@dataclass(frozen=True)
class ViewOptions:
    """The choices that change what the views show, and take no new work."""

    divergence: Divergence = "response"
    row: int = -1  # the λ
    class_name: str | None = None
    cell: tuple[int, int] | None = None
    window: tuple[float, float] = (0, 1)  # the part of the features that the layers show
    fixed_scale: ColorScale = True
    max_drop: float = 0.01
    confidence: float = 0.95


class Pictures(Protocol):
    """Thumbnails of the scored images."""

    def has(self, positions: Array) -> Array:
        """Which of the scored images at `positions` (n,) have thumbnails, (n,)."""

    def url(self, position: int, step: int) -> str | None:
        """One scored image at one value of the sweep, as a data URL; None if it has none."""


@dataclass(frozen=True, eq=False)
class ModelView:
    """One model in the views."""

    findings: Findings
    summary: str
    pinned: bool
    pictures: Pictures
    can_repair: bool = False  # whether a button may open the repair
    remark: str = ""  # a sentence below its answer
    is_stopped: bool = False  # whether its work has been cancelled before it was done


@dataclass(frozen=True)
class Scene:
    """All that the views show: one or two models that share a sweep, and the user's choices."""

    models: list[ModelView]
    options: ViewOptions

    @cached_property
    def cell(self) -> tuple[int, int]:
        """The selected (row, column) of the matrices."""
        return self.options.cell or default_cell(self.models[-1].findings)

    @property
    def cell_labels(self) -> list[str]:
        """The selected cell's two values, as text."""
        return [self.models[0].findings.info.value_labels[step] for step in self.cell]

    @property
    def sides(self) -> tuple[int, int]:
        """The slots whose answers are compared. The first is the reference, if that is no step."""
        findings = self.models[0].findings
        is_apart = findings.info.reference >= findings.steps
        return findings.info.reference if is_apart else self.cell[0], self.cell[1]

    @property
    def side_labels(self) -> list[str]:
        """Those two, as text."""
        labels = [*self.models[0].findings.info.value_labels, "no transform"]
        return [labels[slot] for slot in self.sides]

    @property
    def row(self) -> int:
        """The selected λ, from 0 for the sparsest."""
        return self.options.row % len(self.models[0].findings.lambdas)

    @cached_property
    def matrices(self) -> dict[ModelView, Array]:
        """Each model's invariance matrix, (τ, τ)."""
        divergence = self.options.divergence
        return {
            model: unless_waiting(model, model.findings.matrix(divergence)) for model in self.models
        }

    @cached_property
    def layers(self) -> dict[ModelView, LayerPicture]:
        """Each model's combined path, and its paths at the selected cell."""
        columns = min(MAX_COLUMNS, max(1, _STRIP_CELLS // len(self.models[0].findings.lambdas)))
        return {
            model: layer_picture(
                model.findings, self.cell, self.class_index(model), self.options.window, columns
            )
            for model in self.models
        }

    def along_sweep(self, model: ModelView) -> dict[str, Any]:
        """The fields of a `CurvesCard` that runs along the sweep, and marks the selected cell."""
        info = model.findings.info
        return {
            "steps": Steps.of(info.axis),
            "step": self.cell[1],
            "other_step": self.cell[0],
            "reference": info.reference if info.reference < model.findings.steps else None,
        }

    def class_index(self, model: ModelView) -> int | None:
        """The selected class, if `model` has it. With pseudo-labels, each has its own classes."""
        names, name = model.findings.info.class_names, self.options.class_name
        return names.index(name) if name in names else None


class Common(TypedDict):
    """The fields of a card that follow from its view and its model."""

    name: str
    title: str
    model: str
    pinned: bool
    waiting: str
    linked: bool


def waiting(model: ModelView) -> str:
    """Why a draft's sparse layers are not shown; empty if they are."""
    findings = model.findings
    if findings.draft is None or len(findings.indices) >= findings.draft[1]:
        return ""
    so_far, needed = len(findings.indices), min(findings.draft)
    return f"Sparse layers mean little on {so_far:,} images. They come at {needed:,}."


def unless_waiting(model: ModelView, values: Array) -> Array:
    """`values`, or NaN while they are hidden, so that a fitted scale does not follow them."""
    return np.full_like(values, np.nan) if waiting(model) else values
