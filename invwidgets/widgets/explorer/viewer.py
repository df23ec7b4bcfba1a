"""The views of finished or growing findings, and the traits that choose what they show."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import ipywidgets as ipw
import traitlets

from invwidgets.metrics.names import DIVERGENCES, Divergence, divergence_name
from invwidgets.options import check_max_drop
from invwidgets.validation import one_of, whole
from invwidgets.views.analysis import VIEWS, analysis_cards
from invwidgets.views.cards import Card
from invwidgets.views.scales import ColorScale
from invwidgets.views.scene import ModelView, ViewOptions
from invwidgets.widgets.base import BaseWidget
from invwidgets.widgets.card_grid import CardGrid
from invwidgets.widgets.inputs import Inputs, styled
from invwidgets.widgets.tasks import State, describe_error
from invwidgets.widgets.traits import Trait, flag, index_pair, integer, interval, optional, text

if TYPE_CHECKING:
    from invwidgets.result import Result

VIEW_TRAITS = ("divergence", "sparsity", "class_name", "cell", "fixed_scale", "max_drop")
_HIDEABLE = (
    *("model", "layer", "pinned", "data", "samples", "l1_ratio", "measure", "depth", "transform"),
    *("range", "steps", "border", "interpolation", "divergence", "sparsity", "class_name"),
    *("fixed_scale", "max_drop", "more", "upload", "code", "image"),
)
_UNFINISHED = "The analysis was not finished. Run this cell to see it."


def _name_or_function(name: str, value: Any) -> Any:
    return value if callable(value) else text(name, value)


def _color_scale(name: str, value: Any) -> ColorScale:
    if isinstance(value, str) and value == "fine":
        return "fine"
    try:
        return flag(name, value)
    except TypeError:
        raise TypeError(f'{name} must be "fine", True or False, not {value!r}.') from None


class ResultWidget(BaseWidget):
    """Grids of linked views. Its traits take no new work.

    A subclass puts its controls above `_new_grid(VIEWS)`, and calls `_show_views`.
    """

    divergence = Trait[str](
        _name_or_function, help="How the matrix compares two paths: a name, or a function."
    )
    sparsity = Trait(integer, help="The layer that transfer uses, from 0 for the sparsest.")
    class_name = Trait(
        optional(lambda _, label: str(label)),
        help="The class whose weights and images are shown; None for all.",
    )
    cell = Trait(
        optional(index_pair),
        help="The selected (row, column) of the matrices; None for the worst.",
    )
    fixed_scale = Trait(
        _color_scale,
        True,
        help='"fine" takes fixed colors for small changes. False stretches them over the values.',
    )
    max_drop = Trait(
        lambda _, value: check_max_drop(value),
        0.01,
        help="The loss that the check allows.",
    )
    _window = Trait(interval, (0.0, 1.0), help="The part of the features that the layers show.")

    _confidence, _opens_images = 0.95, False

    def __init__(self, path_length: int, background: bool | None) -> None:
        super().__init__(background)
        self._path_length, self._link = path_length, uuid.uuid4().hex
        self._divergences: dict[str, Divergence] = {name: name for name in DIVERGENCES}
        self._grids: list[CardGrid] = []
        self._drawn_from: tuple[object, ...] = ()
        self._cards: list[Card] | None = None
        self._drawing_error: Exception | None = None
        self._shown: tuple[list[Card] | None, State, str] = (None, "working", "")

    def view(self, name: str) -> ipw.DOMWidget:
        """One view as a widget of its own, which follows this one.

        `name` is "matrix", "layers", "cka", "split", "causes", "diagnosis", "classes", "images",
        "fragile", "hubs", "behavior", "associativity", "transfer", "preview", "check", "slices",
        "verdict" or "notes".
        """
        self._check_open()
        self._detached.append(self._new_grid([one_of("view", name, VIEWS)]))
        return self._detached[-1]

    def _class_names(self) -> Sequence[str]:
        """The values that `class_name` may take."""
        raise NotImplementedError

    def _step_count(self) -> int:
        """τ, which bounds `cell`."""
        raise NotImplementedError

    def _set_state(self, state: object, traits: Sequence[str]) -> None:
        """Take the user's dict of traits, in the order of `traits`."""
        if not isinstance(state, Mapping | None):
            raise TypeError(f'state must be a dict like {{"sparsity": 3}}, not {state!r}.')
        given = {one_of("trait", name, traits): value for name, value in (state or {}).items()}
        for trait in traits:
            if trait in given:
                setattr(self, trait, given[trait])

    def _view_options(self) -> ViewOptions:
        return ViewOptions(
            divergence=self._divergences[self.divergence],
            row=self.sparsity,
            class_name=self.class_name,
            cell=self.cell,
            window=self._window,
            fixed_scale=self.fixed_scale,
            max_drop=self.max_drop,
            confidence=self._confidence,
        )

    def _new_grid(self, views: Sequence[str]) -> CardGrid:
        with self._worker.updating():
            self._grids.append(CardGrid(self._picked, self._choose, views, self._link))
            self._grids[-1].opens_images = self._opens_images
            self._grids[-1].show(*self._shown)
            return self._grids[-1]

    def _show_views(
        self,
        models: list[ModelView],
        view: ViewOptions,
        state: State,
        error: BaseException | None = None,
        message: str = "",
    ) -> None:
        """Draw `models`, the chosen one last. With none, or an `error`, the old cards fade."""
        source = (*((model.findings, model.remark, model.is_stopped) for model in models), view)
        if models and source != self._drawn_from:
            self._drawn_from, self._drawing_error = source, None
            try:
                self._cards = analysis_cards(models, view)
            except Exception as raised:  # From the user's divergence or transform.
                self._drawing_error = raised
        if models:
            error = error or self._drawing_error
        cards = self._cards if models and not error else None
        self._shown = cards, state, "\n".join(filter(None, [message, describe_error(error)]))
        for grid in self._grids:
            grid.show(*self._shown)
        if cards and state == "done":
            self._keep_picture(models, view)
        else:
            self._fallback.withdraw(self._shown[2] or _UNFINISHED)

    def _keep_picture(self, models: list[ModelView], view: ViewOptions) -> None:
        from invwidgets.views.figures import findings_figure, leads_of

        words = "\n".join(leads_of(models, view))
        draw = partial(findings_figure, models, view, brief=True)
        self._fallback.follow(draw, words, (*(model.findings for model in models), view))

    def _release(self) -> None:
        self._grids, self._drawn_from, self._cards, self._drawing_error = [], (), None, None
        self._shown = (None, "cancelled", "")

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
        rows = self._path_length
        return whole("sparsity, the λ row,", proposal.value, -rows, rows - 1) % rows

    @traitlets.validate("class_name")
    def _valid_class(self, proposal: Any) -> str | None:
        name = proposal.value
        return None if name is None else one_of("class", name, self._class_names())

    @traitlets.validate("cell")
    def _valid_cell(self, proposal: Any) -> tuple[int, ...] | None:
        if proposal.value is None:
            return None
        steps = self._step_count()
        indices = (whole("An index of cell", index, -steps, steps - 1) for index in proposal.value)
        return tuple(index % steps for index in indices)


class Viewer(ResultWidget):
    """The explorer without the traits that need a model. Make one with `explore(result)`."""

    def __init__(
        self, result: Result, *, divergence: Divergence, state: object, hide: Iterable[str]
    ) -> None:
        from invwidgets.views.pictures import stored_preview, stored_view

        super().__init__(len(result.lambdas), background=False)
        self._result, findings = result, result._findings
        self._model = stored_view(findings)
        try:
            self.divergence, self.sparsity = divergence, -1
            self._set_state(state, VIEW_TRAITS)
            hidden = hidden_controls(hide)
        except Exception:
            self.close()
            raise
        self._inputs = Inputs(self._choose)
        self._inputs.add_viewing(self._path_length)
        row = self._inputs.row(*(name for name in self._inputs.widgets if name not in hidden))
        self._detached += self._inputs.widgets.values()
        self.children = [styled(ipw.VBox([row]), "iw-controls"), self._new_grid(VIEWS)]
        self._grids[0].show_preview(stored_preview(findings))
        self.observe(lambda _: self._draw(), [*VIEW_TRAITS, "_window"])
        self._draw()

    def wait(self, timeout: float | None = None) -> Result:
        """Return the result, or raise the error that the widget shows."""
        if self._drawing_error:
            raise self._drawing_error
        return self._result

    def __repr__(self) -> str:
        info = self._model.findings.info
        return f"<invwidgets viewer: {info.model} under {info.transform}>"

    def _class_names(self) -> Sequence[str]:
        return self._result.classes

    def _step_count(self) -> int:
        return len(self._result.values)

    def _choose(self, name: str, value: Any) -> None:
        if name != "feature":  # A feature cannot be opened without its model.
            setattr(self, name, value)

    def _draw(self) -> None:
        with self._worker.updating():
            self._inputs.show_viewing(self, self._divergences, self._class_names())
            self._show_views([self._model], self._view_options(), "done")


def hidden_controls(hide: object) -> set[str]:
    """The controls that `explore`'s argument `hide` names."""
    if not isinstance(hide, Iterable):
        raise TypeError(f'hide must be a list of names like ["divergence", "more"], not {hide!r}.')
    return {
        one_of("control", name, _HIDEABLE) for name in ([hide] if isinstance(hide, str) else hide)
    }
