"""The rating study."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets as ipw
import traitlets

from invwidgets.validation import known_keywords, one_of
from invwidgets.views.cards import Card, TableCard, TextCard
from invwidgets.views.mpl import draw
from invwidgets.widgets.base import CardWidget
from invwidgets.widgets.download import Download
from invwidgets.widgets.inputs import styled
from invwidgets.widgets.traits import Trait, text
from invwidgets.zoo.cards import associativity_card, examples_card, layers_card, matrix_card
from invwidgets.zoo.ratings import (
    ANSWERS,
    CONDITIONS,
    Ratings,
    agreements,
    parse_ratings,
    rated_models,
    ratings_json,
)
from invwidgets.zoo.study import Study

_TITLES = dict(zip(CONDITIONS, ("random examples", "matrix, layers, associativity"), strict=True))


class RatingStudy(CardWidget):
    """Make one with `rating_study`. Its trait is `condition`."""

    condition = Trait(text, help='What models are judged from: "examples" or "evidence".')

    def __init__(self, study: Study, condition: str) -> None:
        super().__init__(None)
        self._study, self._position, self.condition = study, 0, condition
        self._inputs.add("condition", ipw.Dropdown(options=[(t, c) for c, t in _TITLES.items()]))
        self._buttons = {
            "invariant": self._button("Invariant", "check", partial(self.answer, "invariant")),
            "variant": self._button("Variant", "times", partial(self.answer, "variant")),
            "back": self._button("Back", "arrow-left", self.back),
        }
        self._results = ipw.ToggleButton(description="Results", icon="bar-chart")
        self._results.observe(lambda _: self._draw(), "value")
        self._download = Download(file=f"ratings-{study.owner['rater']}.json")
        self._upload = ipw.FileUpload(accept=".json", multiple=True, description="Merge")
        self._upload.add_class("iw-merge")
        self._upload.observe(
            lambda change: self._showing_errors(partial(self._merge, change.new)), "value"
        )
        self._status, self._bar = styled(ipw.Label(), "iw-status"), ipw.IntProgress()
        progress = styled(ipw.Box([self._status, styled(self._bar, "iw-progress")]), "iw-going")
        self._question = styled(ipw.Label(), "iw-question")
        files = styled(ipw.Box([self._results, self._download, self._upload]), "iw-toolbar")
        top = self._inputs.row("condition")
        top.children += (styled(files, "iw-inline"),)
        toolbar = styled(ipw.Box([*self._buttons.values(), progress]), "iw-toolbar")
        self._lay_out(top, self._question, toolbar)
        self.observe(lambda _: self._resume(), "condition")
        self._resume()

    @property
    def ratings(self) -> Ratings:
        """All answers in this rater's file, the merged ones too."""
        self._study.merge([])
        return self._study.ratings

    def answer(self, answer: str) -> None:
        """Judge the model on show "invariant" or "variant", as its buttons do."""
        questions = self._study.questions(self.condition)
        if self._position == len(questions):
            raise ValueError("Every model has its answer. Call back() to change one.")
        self._study.answer(
            self.condition, questions[self._position], one_of("answer", answer, ANSWERS)
        )
        self._resume()

    def back(self) -> None:
        """Show the model before this one again."""
        self._position = max(0, self._position - 1)
        self._draw()

    def __repr__(self) -> str:
        return f"<invwidgets rating study: {self._status.value}>"

    @traitlets.validate("condition")
    def _valid_condition(self, proposal: Any) -> str:
        return one_of("condition", proposal.value, CONDITIONS)

    def _button(self, title: str, icon: str, action: Callable[[], None]) -> ipw.Button:
        button = ipw.Button(description=title, icon=icon)
        button.on_click(lambda _: self._showing_errors(action))
        return styled(button, "iw-steady-button", f"iw-answer-{title.lower()}")

    def _showing_errors(self, action: Callable[[], None]) -> None:
        try:
            action()
        except (OSError, ValueError) as error:
            self._draw(str(error))

    def _merge(self, files: tuple[Any, ...]) -> None:
        if files:
            self._upload.value = ()
            self._study.merge(
                [r for f in files for r in parse_ratings(bytes(f.content), f.name)[0]]
            )
            self._results.value = True
            self._draw()

    def _resume(self) -> None:
        total = len(self._study.questions(self.condition))
        self._position = min(self._study.open_questions(self.condition), default=total)
        self._draw()

    def _draw(self, error_message: str = "") -> None:
        study, questions = self._study, self._study.questions(self.condition)
        asking = self._position < len(questions) and not self._results.value
        done = len(questions) - len(study.open_questions(self.condition))
        self._inputs.show("condition", self.condition)
        self._download.text = ratings_json(study.ratings, study.owner)
        self._status.value = f"{done} of {len(questions)} rated, saved in {study.path.name}"
        self._bar.value = round(100 * done / len(questions))
        for name, button in self._buttons.items():
            button.disabled = (
                self._position == 0 or self._results.value if name == "back" else not asking
            )
        if asking:
            model = questions[self._position]
            cards, previous = self._evidence(model), study.answers(self.condition).get(model)
            axis = _summary(model).axis
            reminder = f" You said {previous}." if previous else ""
            self._question.value = (
                f"Model {self._position + 1}: does it keep 95 % of its accuracy under "
                f"{axis.name} from {axis.value_labels[0]} to {axis.value_labels[-1]}?{reminder}"
            )
        else:
            cards = [self._report()]
            self._question.value = "Download your answers, and merge those of others."
        self._grid.show(cards, "done", error_message)
        self._keep_picture(partial(draw, cards), repr(self))

    def _evidence(self, model: str) -> list[Card]:
        summary = _summary(model)
        if self.condition == "examples":
            chosen = self._study.examples(model, len(summary.examples))
            return [examples_card(summary, chosen)]
        matrix = matrix_card(summary, "response")
        return [matrix, layers_card(summary), associativity_card(summary)]

    def _report(self) -> Card:
        study, rater = self._study, self._study.owner["rater"]
        # An unfinished condition stays out, or the figures would give away each model's label.
        finished = [name for name in CONDITIONS if not study.open_questions(name)]
        counted = [r for r in study.all_answers if r.rater != rater or r.condition in finished]
        found = [("you", each) for each in agreements([r for r in counted if r.rater == rater])]
        if any(rating.rater != rater for rating in counted):
            found += [(f"all {each.raters}", each) for each in agreements(counted)]
        common: dict[str, Any] = {
            "name": "agreement",
            "title": "Agreement",
            "help": "κ is 1 for perfect agreement, and 0 for what chance alone gives. Brackets "
            "hold 95 % intervals. A computed label says whether the model's own head loses more "
            "than 5 % of its accuracy, on 7,000 other images.",
            "notes": [
                "In the paper, two professionals agreed at κ = 0.195 from random examples and at "
                "0.708 from its pictures, on other models. Only κ between raters is comparable."
            ],
            "span": 2.5,
        }
        if not found:
            return TextCard(lines=["Finish a condition, or merge others' files."], **common)
        rows = [
            [
                *(_TITLES[each.condition], who),
                f"{each.statistic} {each.between}" if each.models else "takes two raters",
                str(each.with_labels),
                f"{each.right:.0%} of {each.answers}",
            ]
            for who, each in found
        ]
        header = ["judged from", "raters", "κ between raters", "κ with computed labels", "agree"]
        return TableCard(header=header, rows=rows, **common)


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

    Args:
        rater: Your name, which goes into the file.
        condition: "examples" shows five random images; "evidence" the invariance matrix, the
            sparse layers and associativity.
        count: How many models, the same in both conditions.
        seed: Chooses them and their order. Raters who are to be compared need the same.
        path: Where each answer is saved, and from where the study resumes. None takes
            ratings-NAME.json in the working directory.
    """
    one_of("condition", condition, CONDITIONS)
    return RatingStudy(Study(rater, count, seed, path), condition)
