"""Fitted scikit-learn estimators as torch modules, with a layer for each step."""

import copy
from collections import OrderedDict
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.models.adapters.base import Adapter
from invwidgets.models.layers import Decision
from invwidgets.models.preprocessing import OutputNames
from invwidgets.runtime.hashing import content_digest
from invwidgets.runtime.placement import Placement


class EstimatorModel(Adapter):
    """A pipeline, transformer or classifier of scikit-learn, or one that follows its interface."""

    call: "Estimator"
    notes_on_plain_images = (
        "The estimator gets each image as one row, channels first, from 0 to 1.",
    )

    def __init__(self, model: Any, placement: Placement) -> None:
        super().__init__(model, placement)
        self.call = self.module = Estimator(model)
        self.output_names = self.call.output_names

    @staticmethod
    def accepts(model: Any) -> bool:
        return hasattr(model, "get_params") and hasattr(model, "fit")

    @cached_property
    def key(self) -> str:
        return content_digest([part.step for part in self.call])


class _Transform(nn.Module):
    def __init__(self, step: Any) -> None:
        super().__init__()
        self.step = step

    def forward(self, rows: Tensor) -> Tensor:
        result = self.step.transform(_for_sklearn(rows))
        return torch.from_numpy(np.array(result.toarray() if hasattr(result, "nnz") else result))


class _Predict(Decision):
    def __init__(self, step: Any) -> None:
        super().__init__()
        self.step = step

    def forward(self, rows: Tensor) -> Tensor:
        predicted = self.step.predict(_for_sklearn(rows))
        return torch.from_numpy(predicted[:, None] == np.asarray(self.step.classes_)).float()


class Estimator(nn.Sequential):
    """A copy of a pipeline, transformer or classifier. It gets each image as one float64 row."""

    def __init__(self, estimator: Any) -> None:
        # Importing scikit-learn takes over a second, so it waits until a model needs it.
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(estimator)
        estimator = copy.deepcopy(getattr(estimator, "best_estimator_", estimator))
        steps = getattr(estimator, "steps", [(type(estimator).__name__.lower(), estimator)])
        parts: OrderedDict[str, nn.Module] = OrderedDict()
        names = None
        for position, (name, step) in enumerate(steps, 1):
            # A module cannot have a part that is called like one of its own attributes.
            suffix = "_" if hasattr(nn.Sequential(), name) else ""
            name = name.replace(".", "_") + suffix
            if position == len(steps) and hasattr(step, "classes_"):
                parts[name] = _Predict(step)
                names = tuple((str(label),) for label in step.classes_)
            elif hasattr(step, "transform"):
                parts[name] = _Transform(step)
        if not parts:
            raise TypeError(f"{type(estimator).__name__} neither transforms nor classifies.")
        super().__init__(parts)
        self.output_names: OutputNames | None = names
        self._width = getattr(estimator, "n_features_in_", None)

    def forward(self, images: Any) -> Tensor:
        if isinstance(images, list):  # Raw items, such as the sentences of a text pipeline.
            return super().forward(images)
        rows = images.double().flatten(1)
        if self._width not in (None, rows.shape[1]):
            raise ValueError(
                f"The estimator was fitted on {self._width} values for each image, but these have "
                f"{rows.shape[1]}: shape {tuple(images.shape[1:])}. Set size=, or pass preprocess=."
            )
        return super().forward(rows)


def _for_sklearn(rows: Any) -> Any:
    return rows if isinstance(rows, list) else rows.cpu().numpy()
