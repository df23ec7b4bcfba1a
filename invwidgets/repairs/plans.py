"""The ways to repair a model, and what every search among them can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import nn

from invwidgets.features.reader import FeatureReader
from invwidgets.metrics.behavior import Behavior
from invwidgets.repairs.finetune import FineTuneOptions
from invwidgets.repairs.gains import Gain
from invwidgets.repairs.inputs import RepairInputs
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.table import ScoreTable
from invwidgets.validation import Array

ACTIONS = ("select", "merge", "combine", "refit", "adapt", "threshold", "switch_off", "fine_tune")
PATH_ACTIONS = ("select", "merge", "combine")  # those that take a sparse layer from a path
# The automatic mode may lose that much untransformed, and must gain that much at the worst value.
DEFAULT_MAX_DROP, LEAST_GAIN = 0.03, 0.01


@dataclass(frozen=True)
class Plan:
    """One way to repair a model; `repair` explains the fields. The defaults change nothing."""

    action: str = "switch_off"
    row: int = 0  # of the path, for the actions that have one
    merge: str = "magnitude"
    off: tuple[int, ...] = ()
    refit: bool = False  # whether the head is fitted anew without the features that are off
    tuning: int = -1  # which of the fine-tuned copies, by default the last

    @property
    def changes_nothing(self) -> bool:
        """Whether it keeps the model's head as it is."""
        return self.action == "switch_off" and not self.off

    @property
    def essentials(self) -> "Plan":
        """This plan without the choices that its action ignores. Equal ones give one model."""
        return Plan(
            self.action,
            row=self.row if self.action in PATH_ACTIONS else Plan.row,
            merge=self.merge if self.action == "merge" else Plan.merge,
            off=self.off,
            refit=self.refit and bool(self.off),
            tuning=self.tuning if self.action == "fine_tune" else Plan.tuning,
        )

    def __str__(self) -> str:
        if self.changes_nothing:
            return "no change"
        head = {
            "select": f"the untransformed images' layer at λ {self.row + 1}",
            "merge": f"the layers merged by {self.merge} at λ {self.row + 1}",
            "combine": f"the combined layer at λ {self.row + 1}",
            "refit": "a dense head fitted across the sweep",
            "adapt": "a linear map after the embedding",
            "threshold": "another threshold of confidence",
            "switch_off": "a refitted head" if self.refit else "the old head",
            "fine_tune": "a fine-tuned copy",
        }[self.action]
        if not self.off:
            return head
        return f"{head} less {len(self.off)} {'feature' if len(self.off) == 1 else 'features'}"


@dataclass(frozen=True, eq=False, kw_only=True)
class PlanScore:
    """How a plan does on the validation images."""

    plan: Plan
    table: ScoreTable
    features_used: int

    @property
    def accuracy(self) -> float:
        """On the untransformed images."""
        return self.table.reference_score

    @cached_property
    def worst_accuracy(self) -> float:
        """At the value where it is lowest."""
        return float(self.table.at_worst_value.mean())


class Search(ABC):
    """Carries out plans for one repair. It chooses on other images than those that it reports on.

    Attributes:
        reader: The original's, of the repair's data.
        indices, groups: Of the images that it reports on.
        notes: What to know of the report.
        fine_tuned: The outcome of each `fine_tune` so far.
    """

    inputs: RepairInputs
    reader: FeatureReader
    indices: Array
    groups: Array
    notes: tuple[str, ...]
    fine_tuned: Sequence[object]
    keeps_the_original = True  # whether no change leaves a model that has been fitted on nothing

    @property
    @abstractmethod
    def seen(self) -> Array:
        """The fingerprints of the images that this or an earlier repair fits or chooses on."""

    @property
    def before(self) -> Behavior:
        """The original's scores and flips."""
        return self.behavior(Plan())

    def in_words(self, plan: Plan) -> str:
        """What the plan gives the model."""
        return str(plan)

    def threshold(self, plan: Plan) -> float | None:
        """The confidence from which the plan has a detector's boxes count; else None."""
        return None

    def features_used(self, plan: Plan) -> int:
        """How many features the plan's last layer reads."""
        return self.inputs.findings.info.width

    def check_can_fine_tune(self) -> None:
        """Refuse a model that has nothing to train."""
        original = self.inputs.study.model.call
        if not isinstance(original, nn.Module) or next(original.parameters(), None) is None:
            cure = self.inputs.findings.task_kind.cure
            raise ValueError(f"Fine-tuning needs a torch module with weights. Try action={cure!r}.")

    @abstractmethod
    def behavior(self, plan: Plan) -> Behavior:
        """The plan's scores and flips."""

    @abstractmethod
    def gains(self, plan: Plan) -> tuple[Gain, ...]:
        """What the plan gains and costs, against the original."""

    @abstractmethod
    def model(self, plan: Plan) -> tuple[nn.Module, tuple[str, ...]]:
        """A new module that carries out `plan`, and the class of each of its outputs, if any."""

    @abstractmethod
    def fine_tune(
        self, options: FineTuneOptions, check_cancelled: CancelCheck
    ) -> Iterator[tuple[int, int]]:
        """Train a copy and add it to `fine_tuned`, yielding the steps done and their number."""

    @abstractmethod
    def recommend(
        self, max_features: int | None = None, max_drop: float | None = None
    ) -> tuple[Plan, list[PlanScore]]:
        """The cure that helps most short of fine-tuning, or else no change; and the contenders."""
