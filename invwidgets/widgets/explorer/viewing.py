"""The traits that choose what the views show, and take no new work."""

from collections.abc import Mapping, Sequence
from typing import Any

import traitlets

from invwidgets.metrics.names import DIVERGENCES, Divergence, divergence_name
from invwidgets.metrics.tolerance import check_max_drop
from invwidgets.validation import one_of, pair, whole
from invwidgets.widgets.traits import Choice

PUBLIC_VIEW_TRAITS = ("divergence", "sparsity", "class_name", "cell", "fixed_scale", "max_drop")
VIEW_TRAITS = (*PUBLIC_VIEW_TRAITS, "_window")


class Viewing(traitlets.HasTraits):
    """A bad value raises ValueError or TypeError, and changes nothing."""

    divergence = Choice(help="A name. Set to a function, it becomes that function's name.")
    sparsity = Choice(help="The λ row, from 0 for the sparsest.")
    class_name = Choice(help="The class whose weights and images are shown; None for all.")
    cell = Choice(help="The selected (row, column) of the matrices; None for the default.")
    fixed_scale = Choice(True, help="False stretches the colors over the values shown.")
    max_drop = Choice(0.01, help="The loss of accuracy that the check allows.")
    _window = Choice((0.0, 1.0), help="The part of the features that the layers show.")

    def _begin_viewing(self, divergence: Divergence, rows: int) -> None:
        self._divergences: dict[str, Divergence] = {name: name for name in DIVERGENCES}
        self._rows = rows
        self.divergence, self.sparsity = divergence, -1

    def _set_all(self, state: object, traits: Sequence[str]) -> None:
        """Take `state`, in the order of `traits`."""
        if not isinstance(state, Mapping | None):
            raise TypeError(f'state must be a dict like {{"sparsity": 3}}, not {state!r}.')
        given = {one_of("trait", name, traits): value for name, value in (state or {}).items()}
        for trait in traits:
            if trait in given:
                setattr(self, trait, given[trait])

    def _class_names(self) -> Sequence[str]:
        raise NotImplementedError

    def _step_count(self) -> int:
        raise NotImplementedError

    @traitlets.validate("divergence")
    def _valid_divergence(self, proposal: Any) -> str:
        if not callable(proposal.value):
            return one_of("divergence", proposal.value, self._divergences)
        name = divergence_name(proposal.value)
        while self._divergences.setdefault(name, proposal.value) is not proposal.value:
            name += "'"
        return name

    @traitlets.validate("sparsity")
    def _valid_sparsity(self, proposal: Any) -> int:
        k = self._rows
        return whole("sparsity, the λ row,", proposal.value, -k, k - 1) % k

    @traitlets.validate("class_name")
    def _valid_class(self, proposal: Any) -> str | None:
        name = proposal.value
        return None if name is None else one_of("class", str(name), self._class_names())

    @traitlets.validate("cell")
    def _valid_cell(self, proposal: Any) -> tuple[int, ...] | None:
        if proposal.value is None:
            return None
        count, indices = self._step_count(), pair("cell", proposal.value)
        return tuple(whole("An index of cell", at, -count, count - 1) % count for at in indices)

    @traitlets.validate("max_drop")
    def _valid_max_drop(self, proposal: Any) -> float:
        return check_max_drop(proposal.value)
