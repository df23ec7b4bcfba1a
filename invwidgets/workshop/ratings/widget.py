"""The rating study."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

import ipywidgets as ipw

from invwidgets.validation import known_keywords, one_of
from invwidgets.views.cards import Card
from invwidgets.views.mpl import draw
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.download import Download
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.traits import Trait, name_in
from invwidgets.workshop.ratings.rating_set import (
    ANSWERS,
    CONDITIONS,
    RatingsFile,
    parse_ratings,
    rated_models,
    ratings_json,
)
from invwidgets.workshop.ratings.ratings import Ratings
from invwidgets.workshop.ratings.report import CONDITION_TITLES, agreement_card
from invwidgets.workshop.ratings.study import Study, file_name
from invwidgets.workshop.zoo.cards import (
    associativity_card,
    examples_card,
    layers_card,
    matrix_card,
)

_open_widgets: "WeakSet[RatingStudy]" = WeakSet()


class RatingStudy(CardWidget):
    """Make one with `rating_study`. Its trait is `condition`."""

    condition = Trait(
        name_in(CONDITIONS), help='What models are judged from: "examples" or "evidence".'
    )

    def __init__(self, study: Study, condition: str, asks_name: bool) -> None:
        super().__init__(None)
        self._study, self._position, self.condition = study, 0, condition
        self._draws, self._offered = 0, dict[str, RatingsFile]()
        conditions = [(title, name) for name, title in CONDITION_TITLES.items()]
        field = ipw.Text(
            continuous_update=False, disabled=not asks_name, placeholder="Type it here"
        )
        self._inputs.add("name", field)
        self._inputs.add("condition", ipw.Dropdown(options=conditions))
        self._buttons = {
            "invariant": self._button("Yes, invariant", "check", partial(self.answer, "invariant")),
            "variant": self._button("No, variant", "times", partial(self.answer, "variant")),
            "back": self._button("Back", "arrow-left", self.back),
        }
        for name, button in self._buttons.items():
            styled(button, "iw-once", f"iw-answer-{name}")
        self._results = ipw.ToggleButton(description="Results", icon="bar-chart")
        self._results.observe(lambda _: self._draw(), "value")
        self._download = Download(self._file_content)
        resume = self._upload("Resume", "Go on from a file of your own", self._ask_and_resume)
        merge = self._upload("Merge", "Add other people's files", self._merge)
        files = styled(ipw.Box([self._results, self._download, resume, merge]), "iw-toolbar")
        top = self._inputs.row("name", "condition")
        top.children += (styled(files, "iw-inline"),)
        self._doubt = styled(ipw.Label(), "iw-wrapping")
        self._mine = self._button("They are mine", "", lambda: self._resume(self._offered))
        self._not_mine = self._button("They are someone else's", "", self._decline)
        answers = [self._doubt, self._mine, self._not_mine]
        self._offer = styled(ipw.Box(answers), "iw-toolbar", "iw-offer")
        self._offer_earlier_file()
        self._question = styled(ipw.Label(), "iw-question")
        self._status = styled(ipw.Label(), "iw-status", "iw-wrapping")
        self._bar = ipw.IntProgress()
        progress = styled(ipw.Box([self._status, styled(self._bar, "iw-progress")]), "iw-going")
        toolbar = styled(ipw.Box([*self._buttons.values(), progress]), "iw-toolbar")
        self._lay_out(top, self._offer, self._question, toolbar)
        self.observe(lambda _: self._go_on(), "condition")
        _open_widgets.add(self)
        self._go_on()

    @property
    def ratings(self) -> Ratings:
        """All answers in this rater's file, the merged ones too.

        The computed labels are left out while a round is begun or on show, and not finished.
        """
        study = self._study
        study.reload()
        rounds = {widget.condition for widget in self._widgets_on_file()}
        rounds |= {rating.condition for rating in study.own_answers}
        return Ratings(study.ratings, blind=study.is_under_way(rounds))

    def answer(self, answer: str) -> None:
        """Judge the model on show "invariant" or "variant", as its buttons do."""
        questions = self._study.questions(self.condition)
        if self._position == len(questions) and not self._study.is_final:
            raise ValueError("Every model has its answer. Call back() to change one.")
        model = questions[min(self._position, len(questions) - 1)]
        self._study.answer(self.condition, model, one_of("answer", answer, ANSWERS))
        self._offered = {}
        self._file_changed()

    def back(self) -> None:
        """Show the model before this one again, unless both rounds are done."""
        self._position = max(0, self._position - (not self._study.is_final))
        self._draw()

    def __repr__(self) -> str:
        return f"<invwidgets rating study: {self._status.value}>"

    def _button(self, title: str, icon: str, action: Callable[[], None]) -> ipw.Button:
        button = ipw.Button(description=title, icon=icon)
        button.on_click(lambda _: self._showing_errors(action))
        return styled(button, "iw-steady-button")

    def _upload(
        self, title: str, tooltip: str, take: Callable[[dict[str, RatingsFile]], None]
    ) -> ipw.FileUpload:
        upload = ipw.FileUpload(accept=".json", multiple=True, description=title, tooltip=tooltip)

        def receive() -> None:
            if files := upload.value:
                upload.value = ()
                take({file.name: parse_ratings(bytes(file.content), file.name) for file in files})

        upload.observe(lambda _: self._showing_errors(receive), "value")
        return styled(upload, "iw-file-choice", f"iw-{title.lower()}-file")

    def _offer_earlier_file(self) -> None:
        """For someone who has only changed their name, or has typed it late."""
        earlier = None if self._study.ratings else self._study.earlier_file()
        self._offered = dict([earlier] if earlier else [])
        if earlier:
            self._doubt.value = (
                f"{earlier[0]} holds answers that lack your name. Did you give them?"
            )

    def _ask_and_resume(self, files: dict[str, RatingsFile]) -> None:
        if doubt := self._study.doubt_about(files):
            self._offered, self._doubt.value = files, doubt
            self._draw()
        else:
            self._resume(files)

    def _decline(self) -> None:
        self._offered = {}
        self._draw()

    def _showing_errors(self, action: Callable[[], None]) -> None:
        try:
            action()
        except (OSError, ValueError) as error:
            self._draw(str(error))

    def _choose(self, name: str, value: Any) -> None:
        if name == "name":
            self._showing_errors(partial(self._rename, value))
        else:
            super()._choose(name, value)

    def _rename(self, name: str) -> None:
        for widget in self._widgets_on_file():
            study, widget._study = widget._study, widget._study.under_name(name)
            if widget._study is study:
                widget._show_rater()
            else:
                widget._offer_earlier_file()
                widget._go_on()

    def _resume(self, files: dict[str, RatingsFile]) -> None:
        if not files:  # The second half of a double click.
            return
        self._study.resume(files)
        for widget in self._widgets_on_file():
            widget._offered = {}
        self._results.value = False
        self._file_changed()

    def _merge(self, files: dict[str, RatingsFile]) -> None:
        self._study.merge(files)
        self._offered = {}
        self._results.value = len(self._study.ratings) > len(self._study.own_answers)
        self._file_changed()

    def _file_content(self) -> bytes:
        self._showing_errors(self._study.reload)
        return ratings_json(self._study.ratings, self._study.owner).encode()

    def _widgets_on_file(self) -> list["RatingStudy"]:
        """The open widgets that save to this one's file, with itself."""
        return [w for w in _open_widgets if w._study.path == self._study.path and not w._closed]

    def _file_changed(self) -> None:
        self._go_on()
        for widget in self._widgets_on_file():
            if widget is not self:
                widget._study.reload()
                widget._go_on()

    def _go_on(self) -> None:
        """Show the first model that has no answer."""
        total = len(self._study.questions(self.condition))
        self._position = min(self._study.open_questions(self.condition), default=total)
        self._draw()

    def _show_rater(self) -> None:
        study = self._study
        self._inputs.show("name", study.owner.name)
        self._download.file = file_name(study.owner.name or study.rater)
        self._download.text = ratings_json(study.ratings, study.owner)

    def _draw(self, error_message: str = "") -> None:
        study, questions = self._study, self._study.questions(self.condition)
        asking = self._position < len(questions) and not self._results.value
        done = len(questions) - len(study.open_questions(self.condition))
        cards = self._evidence(questions[self._position]) if asking else [agreement_card(study)]
        self._grid.show(cards, "done", error_message)
        self._inputs.show("condition", self.condition)
        self._show_rater()
        self._offer.layout.display = None if self._offered else "none"
        self._status.value = f"{done} of {len(questions)} rated, saved in {study.path.name}"
        self._bar.value = round(100 * done / len(questions))
        for name, button in self._buttons.items():
            is_stuck = self._position == 0 or self._results.value or study.is_final
            button.disabled = is_stuck if name == "back" else not asking
        # The browser lets one click through for each class, which reaches it after the cards.
        self._draws += 1
        with self._question.hold_sync():
            self._question.value = self._asked(questions) if asking else self._next_step()
            self._question._dom_classes = ("iw-question", f"iw-draw-{self._draws}")
        self._fallback.follow(partial(draw, cards), repr(self))

    def _asked(self, questions: list[str]) -> str:
        model = questions[self._position]
        axis, previous = _summary(model).axis, self._study.answers(self.condition).get(model)
        reminder = f" You said {previous}." if previous else ""
        return (
            f"Model {self._position + 1}: does it keep 95 % of its accuracy under "
            f"{axis.name} from {axis.value_labels[0]} to {axis.value_labels[-1]}?{reminder}"
        )

    def _next_step(self) -> str:
        if self._study.open_questions(self.condition):
            return "Press Results again to go on rating."
        for condition, title in CONDITION_TITLES.items():
            if self._study.open_questions(condition):
                return f"This round is done. In the other, you judge from {title}."
        return "Both rounds are done. Download your answers, and merge those of others."

    def _evidence(self, model: str) -> list[Card]:
        summary = _summary(model)
        if self.condition == "examples":
            chosen = self._study.examples(model, len(summary.examples))
            return [examples_card(summary, chosen)]
        matrix = matrix_card(summary, "response")
        return [matrix, layers_card(summary), associativity_card(summary)]


def _summary(model: str) -> Any:
    return rated_models()[model].summary


@known_keywords
def rating_study(
    rater: str | None = None,
    condition: str = "examples",
    *,
    count: int = 20,
    seed: int = 0,
    path: str | os.PathLike[str] | None = None,
) -> RatingStudy:
    """Judge models of the repository by eye, with their metadata hidden.

    >>> study = iw.rating_study("Ada", count=3)
    >>> study.answer("variant")
    >>> len(study.ratings)
    1

    Args:
        rater: Your name, which goes into the file. With None, you type it in the widget.
        condition: "examples" shows five random images; "evidence" the invariance matrix, the
            sparse layers and associativity.
        count: How many models, the same in both conditions.
        seed: Chooses them and their order. Raters who are to be compared need the same.
        path: Where each answer is saved, and from where the study resumes. None takes
            ratings-NAME.json in the working directory.
    """
    one_of("condition", condition, CONDITIONS)
    return RatingStudy(Study(rater, count, seed, path), condition, asks_name=rater is None)
