"""`preview`: what a check would see, before any transform."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from html import escape
from typing import TYPE_CHECKING, Any, Unpack

from invwidgets.data.sampling import FIRST_LOOK, shuffled
from invwidgets.features.cache import FeatureCache
from invwidgets.models.adapters import Model
from invwidgets.notes import MISLEADING, kind_of
from invwidgets.options import StudyKeywords, StudyOptions, select
from invwidgets.runtime.devices import within_cores
from invwidgets.runtime.progress import never_cancelled
from invwidgets.scores.examples import preview_of
from invwidgets.scores.findings import PreviewFindings
from invwidgets.scores.scoring import Reference
from invwidgets.scores.setup import tested_setup
from invwidgets.study import Study, open_study
from invwidgets.tasks.items import ScoredItems
from invwidgets.transforms.sweep import Untransformed
from invwidgets.validation import takes_options
from invwidgets.views.assets import palettes
from invwidgets.views.cards import Badge, TextCard
from invwidgets.views.examples import PREVIEW_TITLE, preview_card
from invwidgets.views.mpl import draw
from invwidgets.views.page import AuditArchive, write_html
from invwidgets.wording import counted

if TYPE_CHECKING:
    from invwidgets.views.inline import InlineFigure

# So many images are scored, and more only while they do not beat chance.
_IMAGES = (2 * FIRST_LOOK, 4 * FIRST_LOOK, 8 * FIRST_LOOK)
_USUAL_CAUSES = (
    "See that its weights are loaded, that size= and preprocess= are its training's, and that the "
    "targets are the right ones."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Preview:
    """What a model gets and answers. It is true only if no problem was found.

    Attributes:
        problems: A sentence for each, with its cure.
        description: What the trial passes settled about the model.
        reference_score: The mean score of `reference_images` untransformed images; NaN if they
            could not be scored.
        notes: What was chosen on the user's behalf, and what to beware of.
    """

    problems: list[str]
    description: str = ""
    reference_score: float = float("nan")
    reference_images: int = 0
    notes: tuple[str, ...] = ()
    _model: str
    _opening: str = ""
    _findings: PreviewFindings | None = None

    def plot(self) -> InlineFigure:
        """A few images as the model gets them, with its answers under their targets."""
        return draw([preview_card(self._findings, (), span=2)])

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write one page with the pictures, which needs no kernel and no network."""
        answer = TextCard(
            name="answer",
            title=f"Preview of {self._model}",
            subtitle=self.description,
            help="Each problem would stop a check, or leave its answer without meaning.",
            badges=[Badge("within" if self else "outside", self._count)],
            lines=[" ".join(self._lines)],
            span=100,
        )
        cards = [answer, *([preview_card(self._findings, (), span=100)] if self._findings else [])]
        archive, details = (
            AuditArchive(palettes=palettes(), cards=cards, details=[]),
            "\n".join(self.notes),
        )
        write_html(path, answer.title, archive, "audit_page", repr(self), ("Notes", details))

    def __bool__(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        examples = self._findings.examples if self._findings else ()
        answers = [
            f"{each.name}: {each.pictures[-1].caption}"
            for each in examples
            if each.pictures[-1].caption
        ]
        first = [f"The first answers are {'; '.join(answers)}."] if answers else []
        return "\n  ".join([f"{self._count}: {' '.join(self._lines)}", *first, *self._details])

    def _repr_html_(self) -> str:
        picture = self.plot().image_tag(800, PREVIEW_TITLE) if self._findings else ""
        return (
            f"<div><p><strong>{self._count}:</strong> {escape(' '.join(self._lines))}</p>{picture}"
            f"{''.join(f'<p>{escape(line)}</p>' for line in self._details)}</div>"
        )

    @property
    def _count(self) -> str:
        return counted(len(self.problems), "problem") if self.problems else "no problem found"

    @property
    def _lines(self) -> list[str]:
        return list(filter(None, [*self.problems, self._opening]))

    @property
    def _details(self) -> list[str]:
        mapping = self._findings.mapping if self._findings else ""
        return list(
            filter(None, [mapping, f"{self._model}. {self.description}".strip(), *self.notes])
        )


@takes_options(StudyOptions)
def preview(model: Model, data: Any = None, **options: Unpack[StudyKeywords]) -> Preview:
    """Show what a check would see: a few images as the model gets them, and its answers.

    It tests the setup as a check does, but lists what is wrong in `problems`, and does not stop.
    Only a model or data that cannot be opened raises an error.

    >>> iw.preview("no-augmentation").problems
    []

    Args:
        model, data: As in `check`.
    """
    study = open_study(model, data, select(StudyOptions, options))
    found = Preview(problems=[], _model=study.name)
    with within_cores():
        try:
            for better in _previews(study, found):
                found = better
        except ValueError as error:
            found = replace(found, problems=found.problems or [str(error)])
    return found


def _previews(study: Study, found: Preview) -> Iterator[Preview]:
    """Ever fuller previews. Where the work is refused, the last one shows what there is."""
    sweep = Untransformed()
    reader = study.reader(sweep, FeatureCache(), with_features=False)
    order = shuffled(study.order, study.count, study.options.seed)
    order = study.task.for_a_preview(order, study.data)
    items = ScoredItems(reader, sweep, order, min(study.count, _IMAGES[-1]), study.order.group_of)
    next(items.spans())
    found = replace(
        found, description=reader.describe(study.task.name), _findings=preview_of(items, None)
    )
    yield found
    setup = tested_setup(study, reader, never_cancelled)
    reader.setup_remark, found = setup.remark, replace(found, problems=list(setup.problems))
    yield found
    reference = Reference(scorer := study.task.scorer(items))
    for count in _IMAGES:
        reference.fill(count)
        if reference.obstacle is None:
            break
    notes = (*reference.notes, *setup.notes)
    doubts = [note for note in notes if kind_of(note) in MISLEADING]
    if study.data.labels and study.task.uses_targets and not scorer.has_targets:
        doubts += scorer.notes
    if reference.obstacle and not found.problems:
        doubts.append(f"{reference.opening} {reference.obstacle} {_USUAL_CAUSES}")
    yield replace(
        found,
        problems=[*found.problems, *([scorer.doubt] if scorer.doubt else doubts)],
        description=reader.describe(scorer.description),
        reference_score=reference.mean(reference.scores),
        reference_images=reference.done,
        notes=tuple(note for note in notes if note not in doubts),
        _opening="" if any(reference.opening in each for each in doubts) else reference.opening,
        _findings=preview_of(items, scorer),
    )
