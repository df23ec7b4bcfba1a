"""Model against model, with a slider for the transform."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as ipw
import traitlets

from invwidgets.features.reader import Recall
from invwidgets.layerwise.calls import layerwise_options, side_name, two_lists
from invwidgets.layerwise.pair import Comparison, comparisons
from invwidgets.layerwise.reader import Layers, Responses, Side, are_responses, response_rows
from invwidgets.models.extractor import FeatureBatch
from invwidgets.models.recipes import builtin_models
from invwidgets.models.wrapper import PreparedModel, reserve
from invwidgets.runtime.hashing import fingerprint
from invwidgets.runtime.lru import LRUCache
from invwidgets.runtime.progress import CancelCheck
from invwidgets.similarity.names import MEASURES
from invwidgets.transforms.builtin import SWEEPS
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import one_of, passes_options_to
from invwidgets.views.layerwise import pair_card
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.latest import Latest
from invwidgets.widgets.progress import Progress, ProgressBar
from invwidgets.widgets.traits import Choice

_FEATURE_BYTES = 96 * 2**20
_SIDES = ("first", "second")
_USUAL = ("no-augmentation", "full-rotation")


class Pair(CardWidget):
    """Make one with `explore_pair`. Traits: `first`, `second`, `transform`, `value`, `measure`."""

    first = Choice(help="The name of the side along the rows.")
    second = Choice(help="The name of the side along the columns.")
    transform = Choice(help="The name of the transform.")
    value = Choice(help="One of its values.")
    measure = Choice(help="The name of the measure.")

    def __init__(
        self,
        given: Sequence[Any],
        data: Any,
        sweep: Sweep | None,
        layers: Any,
        measure: str,
        background: bool | None,
        options: dict[str, Any],
    ) -> None:
        sides = [usual if side is None else side for side, usual in zip(given, _USUAL, strict=True)]
        names, self._layers = list(map(side_name, sides)), two_lists(layers)
        self._setting, self._taps = layerwise_options(sides, data, sweep, measure, True, **options)
        count, sweep = len(self._setting.images), self._setting.sweep
        self._choices = [
            {each: each for each in builtin_models()}
            if side is None
            else {name: copy.deepcopy(response_rows(side, count)) if are_responses(side) else side}
            for name, side in zip(names, given, strict=True)
        ]
        self._sweeps = {sweep.name: sweep} | {
            n: make() for n, make in SWEEPS.items() if n != sweep.name
        }
        self._features: LRUCache[FeatureBatch] = LRUCache(_FEATURE_BYTES)
        super().__init__(background)
        self._latest: Latest[Comparison] = Latest(self._show, self._background)
        for trait, choices in zip(_SIDES, self._choices, strict=True):
            self._inputs.add(trait, ipw.Dropdown(options=list(choices), disabled=len(choices) == 1))
        self._inputs.add("transform", ipw.Dropdown(options=list(self._sweeps)))
        self._inputs.add("value", ipw.SelectionSlider(options=[0]))
        self._inputs.add_measure()
        self._progress = ProgressBar(self.cancel, self.refresh)
        toolbar = styled(ipw.Box([self._progress.box]), "iw-toolbar")
        self._lay_out(self._inputs.row(*self._inputs.widgets), toolbar)
        (self.first, self.second), self.transform, self.measure = names, sweep.name, measure
        self.value = None
        self.observe(self._changed, [*_SIDES, "transform", "value", "measure"])
        self.refresh()

    def wait(self, timeout: float | None = None) -> Comparison:
        """The finished comparison, at all values; or raise what stopped it."""
        return self._latest.wait(timeout)

    def cancel(self) -> None:
        """Stop the work. What is done stays on show."""
        self._latest.cancel()

    def refresh(self) -> None:
        """Resume after `cancel`, an error, or a change to a model's weights."""
        setting = replace(self._setting, sweep=self._sweeps[self.transform], measure=self.measure)
        makers: list[Callable[[], Side]] = []
        borrowed = False
        for index, name in enumerate((self.first, self.second)):
            side = self._choices[index][name]
            if are_responses(side):
                makers.append(partial(Responses, name, side, setting))
                continue
            held, on_loan = reserve(side, setting.device)
            borrowed |= on_loan
            recall = Recall(self._features, (index, fingerprint(side)))
            about = (self._layers[index], self._taps[index], setting, recall)
            makers.append(partial(_layers, name, held, about))

        def work(check_cancelled: CancelCheck) -> Iterator[Comparison]:
            first, second = (make() for make in makers)
            return comparisons(first, second, setting, check_cancelled, self._step)

        self._latest.start(work, here=borrowed)

    def close(self) -> None:
        """Stop the work, remove the widget, and free its models, images and caches."""
        if latest := getattr(self, "_latest", None):
            latest.close()
            self._features.clear()
            self._choices = []
        super().close()

    def __repr__(self) -> str:
        return f"<invwidgets pair: {self.first} against {self.second}>"

    @traitlets.validate(*_SIDES, "transform", "measure")
    def _valid_name(self, proposal: Any) -> str:
        known: dict[str, Iterable[str]] = dict(zip(_SIDES, self._choices, strict=True))
        known |= {"transform": self._sweeps, "measure": MEASURES}
        return one_of(proposal.trait.name, proposal.value, known[proposal.trait.name])

    @traitlets.validate("value")
    def _valid_value(self, proposal: Any) -> float:
        axis = axis_of(self._sweeps[self.transform])
        return axis.values[axis.step(proposal.value)].item()

    def _step(self) -> int:
        """Of the chosen value. The worker asks too, maybe just as the transform changes."""
        return int(abs(self._sweeps[self.transform].values - self.value).argmin())

    def _changed(self, change: Any) -> None:
        if change.name == "value":
            with self._latest.lock:
                self._show()
            return
        if change.name == "transform":
            self._latest.cancel()
            self.value = None
        self.refresh()

    def _show(self) -> None:
        axis, attempt, step = (
            axis_of(self._sweeps[self.transform]),
            self._latest.attempt,
            self._step(),
        )
        for trait in (*_SIDES, "transform", "measure"):
            self._inputs.show(trait, getattr(self, trait))
        values = axis.values.tolist()
        self._inputs.show("value", values[step], zip(axis.value_labels, values, strict=True))
        found, cards = attempt.answer, None
        done = int(found._done.sum()) if found else 0
        if found and found._axis is axis:
            cards = [pair_card(found, step)]
            if attempt.state == "done":
                self._keep_picture(partial(found.plot, values[step]), repr(found))
        self._grid.show(cards, attempt.state, attempt.message)
        self._progress.show(
            Progress(attempt.state, done, len(values), "values", done / len(values))
        )


def _layers(name: str, held: Callable[[], PreparedModel], about: tuple[Any, ...]) -> Side:
    return Layers(name, held(), *about)


@passes_options_to(layerwise_options)
def explore_pair(
    first: Any = None,
    second: Any = None,
    data: Any = None,
    sweep: Sweep | None = None,
    *,
    layers: tuple[Sequence[str] | None, Sequence[str] | None] = (None, None),
    measure: str = "cka",
    background: bool | None = None,
    **options: Any,
) -> Pair:
    """`compare_models` as a widget. A side that is None offers the built-in models."""
    return Pair((first, second), data, sweep, layers, measure, background, options)
