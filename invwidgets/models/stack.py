"""Several layers from one forward pass, side by side in one matrix."""

from collections.abc import Sequence

import torch
from torch import Tensor

from invwidgets.models.extractor import Extractor
from invwidgets.models.layers import Layer, blocks, check_layer_name, find_layer
from invwidgets.models.wrapper import PreparedModel


class Stack(Extractor):
    """The layers called `names`, or for None the model's blocks. A function has only its output."""

    def __init__(
        self,
        model: PreparedModel,
        probe: Tensor,
        names: Sequence[str] | None,
        pool: str,
        precision: str,
    ) -> None:
        if isinstance(names, str) or (names is not None and len(names) == 0):
            raise TypeError(f"layers must be a list of names from named_modules(), not {names!r}.")
        self._names = names and [check_layer_name(name, model.call) for name in names]
        self.widths: list[int] = []
        super().__init__(model, probe, None, pool, precision)

    @property
    def names(self) -> tuple[str, ...]:
        """Of the layers, in the order of `widths`."""
        return tuple(tap.name for tap in self._taps) or ("output",)

    def _choose_taps(self, layer: str | None, layers: list[Layer]) -> None:
        if self._names:
            self._taps = [find_layer(name, self.layers) for name in dict.fromkeys(self._names)]
        else:
            self._taps = blocks(self._model.call, self.layers)
        self._tap_input = False

    def _join(self, parts: list[Tensor]) -> Tensor:
        self.widths = self.widths or [part.shape[1] for part in parts]
        return torch.cat(parts, 1)
