"""Linear heads on a model's own features, and the ways to get one."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from invwidgets.metrics.associativity import merged
from invwidgets.metrics.probes import fit_logistic_head, spread_over
from invwidgets.repairs.inputs import RepairData
from invwidgets.sparse.fit import fit_path
from invwidgets.sparse.moments import Moments, Scaler
from invwidgets.sparse.path import SparsePath
from invwidgets.validation import Array

# The result's path goes on for this many rows, to this share of its last λ.
_MORE_ROWS, _DENSEST = 6, 0.05
# A refit sees each image at this many values of the sweep, and untransformed as well.
_VIEWS, _PLAIN_VIEWS, _PENALTY = 6, 2, 1e-4


@dataclass(frozen=True, eq=False)
class LinearHead:
    """It takes the features as the model gives them."""

    weight: Tensor  # (outputs, d), float32
    bias: Tensor
    codes: Array  # (outputs,): the class that each stands for

    def predict(self, features: Tensor) -> Array:
        """The classes of `features` (…, d)."""
        return self.codes[functional.linear(features, self.weight, self.bias).argmax(-1).numpy()]

    @property
    def used(self) -> int:
        """How many features have any weight."""
        return int(self.weight.any(0).sum())

    def without(self, off: tuple[int, ...], means: Tensor) -> "LinearHead":
        """As if the features `off` always had their `means`."""
        columns = list(off)
        weight = self.weight.clone()
        weight[:, columns] = 0
        return replace(
            self, weight=weight, bias=self.bias + self.weight[:, columns] @ means[columns]
        )


class Heads:
    """All are fitted on the material's fitting images."""

    def __init__(self, material: RepairData) -> None:
        self._material, fitting = material, material.brief.fitting
        self._l1_ratio, self._steps = fitting.l1_ratio, len(material.info.values)
        plain = material.features[material.info.reference, material.fitting]
        self.means, self._scaler = plain.mean(0), Scaler(plain, fitting.scale)
        lambdas = material.brief.findings.lambdas
        self.last_row = len(lambdas) - 1
        denser = lambdas[-1] * np.geomspace(1, _DENSEST, _MORE_ROWS + 1)[1:]
        self.lambdas = np.concatenate([lambdas, denser])
        self.path = lru_cache(8)(self._path)
        self.refit = lru_cache(8)(self._refit)

    @cached_property
    def own(self) -> LinearHead | None:
        """The model's final linear layer, if its predictions are that layer's on the features."""
        material = self._material
        name, codes = material.source.head_module, material.codes
        if name is None or codes is None or material.own is None:
            return None
        assert isinstance(material.brief.model.call, nn.Module)
        linear = material.brief.model.call.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        weight = linear.weight.detach().float().cpu()
        bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()
        head = LinearHead(weight, bias.float().cpu(), codes)
        if len(weight) == 1:  # One logit is the second of two scores.
            head = LinearHead(
                functional.pad(weight, (0, 0, 1, 0)), functional.pad(head.bias, (1, 0)), codes
            )
        slot = material.info.reference
        agrees = np.mean(head.predict(material.features[slot]) == material.own[slot]) > 0.98
        return head if agrees else None

    @cached_property
    def base(self) -> LinearHead:
        """The model's own, or else the layer that stands in for it in the result."""
        return self.own or self.layer(self.path("select", ()), self.last_row)

    def layer(self, path: SparsePath, row: int) -> LinearHead:
        """One of a path's."""
        return self._folded(torch.from_numpy(path.weights[row]), torch.from_numpy(path.bias[row]))

    def _path(self, kind: str, off: tuple[int, ...]) -> SparsePath:
        """Fitted without the features `off`. `kind` is select, combine, or a way to merge."""
        if kind in ("select", "combine"):
            return self._fit(self._plain if kind == "select" else self._pooled, off)
        path = merged([self._fit(self._moments(slot), off) for slot in range(self._steps)])[kind]
        share, mean = self._pooled.share.numpy(), self._pooled.mean.numpy()
        return replace(path, bias=share - path.weights @ mean)

    def _refit(self, off: tuple[int, ...]) -> LinearHead:
        """A dense logistic head, fitted across the sweep."""
        material = self._material
        images, slots = spread_over(material.fitting, self._steps, _VIEWS)
        images = np.concatenate([images, *[material.fitting] * _PLAIN_VIEWS])
        slots = np.pad(
            slots, (0, len(images) - len(slots)), constant_values=material.info.reference
        )
        scaled = torch.from_numpy(self._scaler.columns(material.features[slots, images]).T).double()
        scaled[:, list(off)] = 0
        size = float(scaled.square().sum(1).mean().sqrt()) or 1.0
        codes = torch.from_numpy(material.sample.codes[images])
        weights, bias = fit_logistic_head(scaled, codes, material.classes, _PENALTY, 1.0, size)
        return self._folded(weights * scaled.any(0), bias)

    def _folded(self, weights: Tensor, bias: Tensor) -> LinearHead:
        weights, bias = self._scaler.folded(weights, bias)
        return LinearHead(weights.float(), bias.float(), np.arange(len(bias)))

    def _fit(self, moments: Moments, off: tuple[int, ...]) -> SparsePath:
        if off:
            kept = torch.ones_like(moments.mean).index_fill_(0, torch.tensor(off), 0)
            gram = moments.gram * kept * kept[:, None]
            moments = replace(moments, gram=gram, cross=moments.cross * kept)
        return fit_path(moments, self.lambdas, self._l1_ratio)

    def _moments(self, slot: int) -> Moments:
        material = self._material
        rows, codes = material.fitting, material.sample.codes[material.fitting]
        return self._scaler.moments(material.features[slot], rows, codes, material.classes)

    @cached_property
    def _plain(self) -> Moments:
        return self._moments(self._material.info.reference)

    @cached_property
    def _pooled(self) -> Moments:
        return sum(map(self._moments, range(1, self._steps)), self._moments(0))


def costs(head: LinearHead, material: RepairData) -> Array:
    """(d,), on the fitting images. They add up to the mean drop in accuracy over the sweep.

    Where a transform changes a prediction from one output to another, the margin between the two
    has moved by a sum with a term for each feature. Each takes its term's share of that image.
    """
    rows, steps = material.fitting, len(material.info.values)
    truth, weight = material.sample.codes[rows], head.weight.double()

    def read(slot: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        features = material.features[slot, rows]
        chosen = functional.linear(features, head.weight, head.bias).argmax(1)
        return features.double(), chosen, torch.from_numpy(head.codes[chosen.numpy()] == truth)

    plain, before, right_before = read(material.info.reference)
    total = torch.zeros(weight.shape[1], dtype=torch.float64)
    for features, after, right in map(read, range(steps)):
        changed = right != right_before
        terms = (weight[after[changed]] - weight[before[changed]]) * (features - plain)[changed]
        shares = (terms / terms.sum(1, keepdim=True)).nan_to_num(0, 0, 0)
        total += (2 * right_before[changed].double() - 1) @ shares
    return total.numpy() / (steps * len(rows))


def served(head: LinearHead, names: tuple[str, ...]) -> list[str]:
    """For each feature, the class for which it has the largest weight; empty if it has none."""
    known = np.flatnonzero(head.codes < len(names))
    best = head.codes[known[head.weight[known].argmax(0).numpy()]]
    return [names[c] * bool(used) for c, used in zip(best, head.weight.any(0), strict=True)]
