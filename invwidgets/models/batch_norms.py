"""How well some inputs fit the statistics that a model's first batch norm has stored."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from invwidgets.models.adapters.base import Adapter
from invwidgets.models.layers import forward_hooks


class Fit(NamedTuple):
    """What enters the batch norm, against what it has stored, as medians over its channels."""

    spread: float  # their ratio, which is 1 for inputs like those of its training
    misfit: float  # the sizes of its logarithm and of the mean's shift in deviations, added up


class _MeasuredError(Exception):
    """Ends a pass once the first batch norm is reached. Its argument is the `Fit`."""


def first_norm_fit(model: Adapter, inputs: Tensor) -> Fit | None:
    """The fit of `inputs`, from a small part of one pass; None if no trained batch norm runs."""
    norms = {
        str(id(part)): part
        for module in model.modules
        for part in module.modules()
        if isinstance(part, nn.BatchNorm2d)
        and part.running_var is not None
        and len(part.running_var.unique()) > 1
    }

    def measure(name: str, _: int, arguments: tuple[Any, ...], output: Any) -> None:
        values, norm = arguments[0].float().transpose(0, 1).flatten(1), norms[name]
        assert norm.running_var is not None and norm.running_mean is not None
        stored = norm.running_var.float().sqrt()
        is_live = stored > stored.max() / 1000
        spread = (values.std(1) / stored)[is_live].median().clamp(min=1e-9)
        shift = ((values.mean(1) - norm.running_mean) / stored)[is_live].abs().median()
        raise _MeasuredError(Fit(float(spread), float(spread.log().abs() + shift)))

    if norms:
        weight = next(iter(norms.values())).running_var
        assert weight is not None
        try:
            with model.evaluating(), forward_hooks(norms, measure):
                model.call(inputs.to(weight.device, weight.dtype, copy=True))
        except _MeasuredError as measured:
            return measured.args[0]
    return None
