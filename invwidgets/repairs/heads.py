"""Linear heads on a model's own features: the ways to get one, and what each feature costs one."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from invwidgets.metrics.divergences import merged
from invwidgets.metrics.probes import dense_head_views, fit_dense_head
from invwidgets.models.heads import as_logits
from invwidgets.repairs.features import RepairData
from invwidgets.sparse.fit import fit_path
from invwidgets.sparse.moments import Moments, Scaler
from invwidgets.sparse.path import SparsePath
from invwidgets.tasks.class_mapping import ranked_outputs
from invwidgets.tasks.classification import Classification
from invwidgets.validation import Array

# The result's path goes on for this many rows, to this share of its last λ.
_MORE_ROWS, _DENSEST = 6, 0.05
# The final linear layer counts as the head if it gives this share of the model's predictions.
_LEAST_AGREEMENT = 0.98


@dataclass(frozen=True, eq=False)
class LinearHead:
    """A linear classifier on the features as the model gives them."""

    weight: Tensor  # (outputs, d), float32
    bias: Tensor  # (outputs,)
    codes: Array  # (outputs,): the class that each stands for

    def scores(self, features: Tensor) -> Tensor:
        """The scores (…, outputs) of `features` (…, d)."""
        return functional.linear(features, self.weight, self.bias)

    def outputs(self, features: Tensor) -> Tensor:
        """The output with the highest score, for `features` (…, d)."""
        return self.scores(features).argmax(-1)

    def answers(self, features: Tensor, truth: Array, task: Classification) -> Array:
        """The classes (…, n) that count for the `task`, for `features` (…, n, d)."""
        best = ranked_outputs(self.scores(features).numpy(), count=task.top_k)
        return task.answers(self.codes[best], truth)

    @property
    def features_used(self) -> int:
        """How many features have any weight."""
        return int(self.weight.any(0).sum())

    def without(self, off: tuple[int, ...], means: Tensor) -> "LinearHead":
        """This head as if the features `off` always had their `means` (d,)."""
        columns, weight = list(off), self.weight.clone()
        bias = self.bias + weight[:, columns] @ means[columns]
        weight[:, columns] = 0
        return replace(self, weight=weight, bias=bias)


class HeadFitter:
    """Fits heads on a repair's training images, and remembers the last few.

    Attributes:
        lambdas: The result's values of λ, and then a few smaller ones.
        last_row: The index of the result's last λ.
        means: (d,), each feature's mean on the untransformed images.
    """

    def __init__(self, data: RepairData) -> None:
        self._data, options = data, data.inputs.options
        reference = data.features[data.info.reference, data.train]
        self.means, self._scaler = reference.mean(0), Scaler(reference, options.scale)
        lambdas, self._l1_ratio = data.inputs.findings.lambdas, options.l1_ratio
        self.last_row = len(lambdas) - 1
        denser = lambdas[-1] * np.geomspace(1, _DENSEST, _MORE_ROWS + 1)[1:]
        self.lambdas = np.concatenate([lambdas, denser])
        self.path = lru_cache(8)(self._path)
        self.dense_head = lru_cache(8)(self._dense_head)

    @cached_property
    def own(self) -> LinearHead | None:
        """The model's final linear layer, if its predictions are that layer's on the features."""
        data, layer = self._data, self._data.reader.extractor.head_layer
        if layer is None or data.head is None or data.own_predictions is None:
            return None
        assert isinstance(data.inputs.study.model.call, nn.Module)
        linear = data.inputs.study.model.call.get_submodule(layer.module)
        assert isinstance(linear, nn.Linear)
        weight = linear.weight.detach().float().cpu()
        bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()
        head = LinearHead(
            as_logits(weight.T).T, as_logits(bias.float().cpu()[None])[0], data.head.codes
        )
        slot = data.info.reference
        answers = head.answers(data.features[slot], data.sample.codes, data.inputs.task)
        agreement = np.mean(answers == data.own_predictions[slot])
        return head if agreement > _LEAST_AGREEMENT else None

    @cached_property
    def original(self) -> LinearHead:
        """The model's own head, or else the sparse layer that takes its place in the result."""
        return self.own or self.sparse_head(self.path("select", ()), self.last_row)

    @property
    def original_name(self) -> str:
        """`original` in words."""
        return "the model's own head" if self.own else "the untransformed images' sparse layer"

    def sparse_head(self, path: SparsePath, row: int) -> LinearHead:
        """The sparse layer at one `row` of `path`, as a head."""
        return self._unscaled(torch.from_numpy(path.weights[row]), torch.from_numpy(path.bias[row]))

    def _path(self, kind: str, off: tuple[int, ...]) -> SparsePath:
        """A path without the features `off`. `kind` is "select", "combine", or a way to merge."""
        if kind in ("select", "combine"):
            return self._fit(self._reference if kind == "select" else self._pooled, off)
        paths = [self._fit(self._moments(step), off) for step in range(self._data.steps)]
        path, share, mean = merged(paths)[kind], self._pooled.share, self._pooled.mean
        return replace(path, bias=share.numpy() - path.weights @ mean.numpy())

    def _dense_head(self, off: tuple[int, ...]) -> LinearHead:
        """A logistic head without the features `off`, fitted across the sweep."""
        if not off:
            return self._unscaled(*self._whole_dense_layer)
        # Starting from that one, and not from the last, the head does not depend on earlier clicks.
        weights, bias = self._whole_dense_layer
        start = weights.index_fill(1, torch.tensor(off), 0), bias
        return self._unscaled(*self._dense_layer(off, start))

    @cached_property
    def _whole_dense_layer(self) -> tuple[Tensor, Tensor]:
        return self._dense_layer((), None)

    def _dense_layer(
        self, off: tuple[int, ...], start: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor]:
        columns, labels = self._dense_inputs
        scaled = columns.T.index_fill(1, torch.tensor(off, dtype=torch.int64), 0)
        weights, bias = fit_dense_head(scaled, labels, self._data.classes, start)
        return weights * scaled.any(0), bias

    @cached_property
    def _dense_inputs(self) -> tuple[Tensor, Tensor]:
        """The scaled features (d, n) that a dense head is fitted on, and their labels."""
        data = self._data
        images, slots = dense_head_views(data.train, data.steps, data.info.reference)
        columns = self._scaler.columns(data.training_features[slots, images])
        return torch.from_numpy(columns), torch.from_numpy(data.sample.codes[images])

    def _unscaled(self, weights: Tensor, bias: Tensor) -> LinearHead:
        weights, bias = self._scaler.folded(weights, bias)
        return LinearHead(weights.float(), bias.float(), np.arange(len(bias)))

    def _fit(self, moments: Moments, off: tuple[int, ...]) -> SparsePath:
        if off:
            kept = torch.ones_like(moments.mean).index_fill_(0, torch.tensor(off), 0)
            gram = moments.gram * kept * kept[:, None]
            moments = replace(moments, gram=gram, cross=moments.cross * kept)
        return fit_path(moments, self.lambdas, self._l1_ratio)

    def _moments(self, slot: int) -> Moments:
        data = self._data
        labels = data.sample.codes[data.train]
        return self._scaler.moments(data.training_features[slot], data.train, labels, data.classes)

    @cached_property
    def _reference(self) -> Moments:
        return self._moments(self._data.info.reference)

    @cached_property
    def _pooled(self) -> Moments:
        return sum(map(self._moments, range(1, self._data.steps)), self._moments(0))


def feature_costs(head: LinearHead, data: RepairData) -> Array:
    """Each feature's part (d,) in the accuracy that `head` loses on the training images.

    The parts add up to the mean drop over the sweep. Where a transform changes a prediction from
    one output to another, the margin between the two has moved by a sum with a term for each
    feature. Each takes its term's share of that image.
    """
    truth, weight = data.sample.codes[data.train], head.weight.double()

    def read(slot: int) -> tuple[Tensor, Tensor, Tensor]:
        features = data.features[slot, data.train]
        outputs = head.outputs(features)
        return features.double(), outputs, torch.from_numpy(head.codes[outputs.numpy()] == truth)

    reference, before, right_before = read(data.info.reference)
    total = torch.zeros(weight.shape[1], dtype=torch.float64)
    for features, after, right in map(read, range(data.steps)):
        changed = right != right_before
        terms = (weight[after[changed]] - weight[before[changed]]) * (features - reference)[changed]
        shares = (terms / terms.sum(1, keepdim=True)).nan_to_num(0, 0, 0)
        total += (2 * right_before[changed].double() - 1) @ shares
    return total.numpy() / (data.steps * len(data.train))


def weights_by_class(head: LinearHead, classes: int) -> Array:
    """Each feature's weight for each class (classes, d); for several outputs, their greatest."""
    weights, known = np.full((classes, head.weight.shape[1]), -np.inf), head.codes < classes
    np.maximum.at(weights, head.codes[known], head.weight.numpy()[known])
    return np.nan_to_num(weights, neginf=0)


def classes_served(head: LinearHead, names: tuple[str, ...]) -> list[str]:
    """For each feature, the class for which it has the largest weight; empty if it has none."""
    weights = weights_by_class(head, len(names))
    return [names[int(column.argmax())] if column.any() else "" for column in weights.T]
