"""The task of a user's own `score=`."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from invwidgets.features.decoder import Decoder, Trial
from invwidgets.modalities.base import Modality
from invwidgets.runtime.hashing import function_key
from invwidgets.runtime.locks import lock_for
from invwidgets.tasks.base import Scorer, Task
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.transforms.conditions import conditions_of
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import Array


@dataclass(frozen=True)
class OwnScore(Task):
    """A function of one batch's outputs, its untransformed outputs and its targets."""

    target_kind = "any"
    tests_setup = False  # It may compare with the untransformed outputs.

    function: Callable[[Any, Any, Any], Any]

    @property
    def name(self) -> str:
        return "score"

    @property
    def settings(self) -> dict[str, Any]:
        return {"score": function_key(self.function)}

    def check_sweep(self, inputs: Modality, sweep: Sweep) -> tuple[str, ...]:
        targets = inputs.data.targets
        if targets is None or all(np.isscalar(each) for each in targets):
            return ()
        for each in (
            c for c in conditions_of(sweep) if inputs.in_condition(c).data.targets is None
        ):
            raise ValueError(
                "The targets may hold positions, which are others in another photo. Give the "
                f"condition {each.name!r} as (images, targets)."
            )
        return ()

    def decoder(self, trial: Trial) -> Decoder:
        return _WholeOutput()

    def scorer(self, items: ScoredItems) -> Scorer:
        scorer, title = _OwnScorer(self, items), getattr(self.function, "__name__", "<lambda>")
        scorer.description = "your own score" + ("" if title == "<lambda>" else f", {title}")
        return scorer


class _WholeOutput(Decoder):
    has_rows = False

    def select(self, output: Any) -> Any:
        return output


class _OwnScorer(Scorer):
    task: OwnScore

    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Any:
        reference = outputs if at is None else self.items.outputs(rows, None)
        # Copied, since the function may change what it is given.
        given = copy.deepcopy(outputs), copy.deepcopy(reference), self.items.targets(rows, at)
        with lock_for(self.task.function), torch.no_grad():
            return self.task.function(*given)
