"""Model against model, with a slider for the transform."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as ipw
import traitlets

from invwidgets.features.cache import WIDGET_MEMORY_BYTES, FeatureCache
from invwidgets.layerwise.api import (
    check_layer_pair,
    is_dict_of_models,
    layerwise_inputs,
    named_sides,
)
from invwidgets.layerwise.comparisons import Comparison, comparisons, pair_card
from invwidgets.layerwise.sides import ModelLayers, Responses, Side, are_responses, response_rows
from invwidgets.models.names import builtin_models
from invwidgets.options import StudyOptions
from invwidgets.similarity.names import MEASURES
from invwidgets.study import open_study
from invwidgets.transforms.sweep import Sweep, axis_of
from invwidgets.validation import one_of, real, takes_options
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.progress import ProgressBar
from invwidgets.widgets.tasks import LatestTask, Progress, Run
from invwidgets.widgets.traits import Trait, name_in, optional, text

_SIDES = ("first", "second")
_DEFAULT_MODELS = ("no-augmentation", "full-rotation")


class Pair(CardWidget):
    """Two models' layers against each other. Make one with `explore_pair`."""

    first = Trait(text, help="The name of the side along the rows.")
    second = Trait(text, help="The name of the side along the columns.")
    transform = Trait(text, help="The name of the transform.")
    value = Trait(optional(real), help="One of its values. None becomes the nearest to no change.")
    measure = Trait(name_in(MEASURES), help="The name of the similarity measure.")

    def __init__(
        self,
        given: Sequence[Any],
        data: Any,
        sweep: Sweep | None,
        *,
        layers: Any,
        measure: str,
        background: bool | None,
        options: dict[str, Any],
    ) -> None:
        has_both = is_dict_of_models(given[0]) and len(given[0]) > 1
        is_open = [side is None and not has_both for side in given]
        names, sides = named_sides(
            *(d if o else s for d, o, s in zip(_DEFAULT_MODELS, is_open, given, strict=True))
        )
        names = [side if o else name for side, o, name in zip(sides, is_open, names, strict=True)]
        self._layers = check_layer_pair(layers)
        self._shared, self._options = layerwise_inputs(sides, data, sweep, measure, options, True)
        self._choices = [
            _choices(name, None if o else side, len(self._shared.images))
            for name, side, o in zip(names, sides, is_open, strict=True)
        ]
        sweep = self._shared.sweep
        others = {s.name: s for s in self._shared.images.built_in_sweeps() if s.name != sweep.name}
        self._sweeps, self._cache = {sweep.name: sweep} | others, FeatureCache(WIDGET_MEMORY_BYTES)
        super().__init__(background)
        self._task: LatestTask[Comparison] = self._new_task(self._draw, outcome_seconds=0.15)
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
        self._asked: tuple[str, ...] = ()
        self.observe(self._changed, [*_SIDES, "transform", "value", "measure"])
        self._update()

    def wait(self, timeout: float | None = None) -> Comparison:
        """The finished comparison, at all values; or raise what stopped it."""
        self._check_open()
        return self._task.result(timeout)

    def cancel(self) -> None:
        """Stop the work. What is done stays on show."""
        self._task.cancel()

    def refresh(self) -> None:
        """Resume after `cancel`, an error, or a change to a model's weights."""
        self._update(again=True)

    def __repr__(self) -> str:
        return f"<invwidgets pair: {self.first} against {self.second}>"

    @traitlets.validate(*_SIDES, "transform")
    def _valid_name(self, proposal: Any) -> str:
        known: dict[str, Iterable[str]] = dict(zip(_SIDES, self._choices, strict=True))
        known["transform"] = self._sweeps
        return one_of(proposal.trait.name, proposal.value, known[proposal.trait.name])

    @traitlets.validate("value")
    def _valid_value(self, proposal: Any) -> float:
        axis = axis_of(self._sweeps[self.transform])
        return axis.values[axis.step(proposal.value)].item()

    def _changed(self, change: Any) -> None:
        if change.name == "transform":
            self.value = None
        self._update()

    def _update(self, again: bool = False) -> None:
        """Start the work that the traits need, and draw. With `again`, even if it is the same."""
        with self._worker.updating():
            if self._closed:
                return
            axis = axis_of(self._sweeps[self.transform])
            self._step = axis.step(self.value)
            for trait in (*_SIDES, "transform", "measure"):
                self._inputs.show(trait, getattr(self, trait))
            values = zip(axis.value_labels, axis.values.tolist(), strict=True)
            self._inputs.show("value", self.value, values)
            request = (self.first, self.second, self.transform, self.measure)
            if request == self._asked and not again:
                self._draw()
                return
            self._asked = request
            try:
                self._ask()
            except Exception as error:  # It belongs in the widget, like those of the work itself.
                self._task.fail(error)

    def _ask(self) -> None:
        inputs = replace(self._shared, sweep=self._sweeps[self.transform], measure=self.measure)
        makers: list[Callable[[], Side]] = []
        shared = False
        for index, name in enumerate((self.first, self.second)):
            side = self._choices[index][name]
            if are_responses(side):
                makers.append(partial(Responses, name, side, inputs))
                continue
            study = open_study(side, inputs.images, self._options[index], name)
            shared |= study.model.shared
            makers.append(partial(ModelLayers, study, inputs, self._cache, self._layers[index]))
        steps = len(inputs.sweep)

        def work(run: Run) -> Iterator[Comparison]:
            first, second = (make() for make in makers)
            found = comparisons(first, second, inputs, run.check_cancelled, lambda: self._step)
            for done, comparison in enumerate(found, 1):
                run.report(Progress(done, steps, "values"))
                yield comparison

        self._task.start(work, progress=Progress(0, steps, "values"), foreground=shared)

    def _draw(self) -> None:
        status, cards = self._task.status, None
        if comparison := status.outcome:
            cards = [pair_card(comparison, self._step)]
            if status.state == "done":
                value = comparison.values[self._step].item()
                self._fallback.follow(partial(comparison.plot, value), repr(comparison))
        if status.state != "done":
            unfinished = (
                f"{self.first} against {self.second} was not finished. Run this cell again."
            )
            self._fallback.withdraw(status.message or unfinished)
        self._grid.show(cards, status.state, status.message)
        self._progress.show(status)

    def _release(self) -> None:
        self._drop("_shared", "_options", "_choices", "_sweeps", "_cache")


def _choices(name: str, side: Any, images: int) -> dict[str, Any]:
    """What one side's menu offers, by name: the built-in models, or only what was given."""
    if side is None:
        return {each: each for each in builtin_models()}
    private = copy.deepcopy(response_rows(side, images)) if are_responses(side) else side
    return {name: private}


@takes_options(StudyOptions)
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
    """`compare_models` as a widget. A side that is None offers the built-in models.

    >>> iw.explore_pair(sweep=iw.rotation(steps=3), samples=100).wait().matrix.shape
    (3, 5, 5)
    """
    return Pair(
        (first, second),
        data,
        sweep,
        layers=layers,
        measure=measure,
        background=background,
        options=options,
    )
