"""The repairs of an embedding, a segmenter or a detector, each judged by the model's own task."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from invwidgets.analysis.cures import Candidate, adapted, fitted_to, folds_of, steps_of
from invwidgets.data.sampling import first_of_groups
from invwidgets.metrics.behavior import Behavior, behavior_of_scores
from invwidgets.repairs.export import copy_of, with_map, with_threshold
from invwidgets.repairs.finetune import FineTuneOptions, fine_tune
from invwidgets.repairs.gains import Gain, gains_of, paired, worst_of
from invwidgets.repairs.inputs import PASS_THE_SAME, RepairInputs, check_enough_left, images_to_read
from invwidgets.repairs.plans import DEFAULT_MAX_DROP, LEAST_GAIN, Plan, PlanScore, Search
from invwidgets.repairs.reporting import Condition, conditions_of_report, unseen_part
from invwidgets.repairs.sweeps import border_of, with_other_border
from invwidgets.repairs.training import (
    Steps,
    loss_of_detector,
    of_a_detector,
    of_a_segmenter,
    of_an_embedding,
)
from invwidgets.runtime.progress import CancelCheck
from invwidgets.scores.table import ScoreTable
from invwidgets.tasks.base import Scorer
from invwidgets.tasks.box_scorer import DetectionScorer
from invwidgets.tasks.gallery import GalleryScorer
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.segmentation import SegmentationScorer
from invwidgets.tasks.values import STRANGERS, class_channel
from invwidgets.transforms.sweep import Untransformed
from invwidgets.validation import Array

_VALIDATION_PARTS = 4  # One of them is kept out of a first fit, to tell whether the cure helps.
_FEWEST_IN_A_CLASS = 5  # Of many smaller ones, some would lose all by luck.
_CROPPED = 'With border="crop" the untransformed images are zoomed, so no other transform is tried.'


class _Judged(NamedTuple):
    """One model's scores on the images of the report."""

    candidate: Candidate
    tables: list[ScoreTable]  # for each condition
    with_old_gallery: list[ScoreTable]  # untransformed, and for each of the repair's sweeps
    strangers: list[ScoreTable]  # for each of those sweeps, if the task scores them
    classes: dict[str, ScoreTable]  # untransformed


class TaskSearch(Search):
    """It fits on the images that the result fitted on, and reports on all others.

    The gallery of an embedding is the result's, so only the queries are unseen. With `test`, those
    images are a gallery of their own.

    Attributes:
        cure: The action of the task's cheap cure.
        check_cancelled: Called before the model runs, and may raise to cancel.
    """

    fine_tuned: list[_Judged]

    def __init__(
        self,
        inputs: RepairInputs,
        check_cancelled: CancelCheck,
        on_value: Callable[[int, int], None],
    ) -> None:
        """Score the original. `on_value` gets the work done, counted in the sweep's steps."""
        self.notes, self.fine_tuned, self.check_cancelled = (), [], check_cancelled
        findings, study, first = inputs.findings, inputs.study, inputs.sweeps[0]
        self._sweep = first if len(inputs.sweeps) == 1 else Untransformed()
        if border_of(self._sweep) == "cropped" and inputs.suite != ():
            inputs, self.notes = replace(inputs, suite=()), (_CROPPED,)
        self.inputs, self.cure = inputs, study.task.cure
        self.reader = study.reader(self._sweep, inputs.cache, suite=inputs.sweeps)
        inputs.check_width(self.reader)
        self._training = self._items(findings.indices[~findings.held_out])
        self._original = self._scorer = study.task.scorer(self._items(findings.indices))
        self._rows = self._unseen_rows() if inputs.test is None else self._take_test()
        items = self._scorer.items
        self.indices = items.index_of(self._rows)
        self.groups = first_of_groups(
            items.group_of[self.indices], items.inputs.digests(self.indices)
        )
        self._conditions = list(conditions_of_report(inputs, items.reader, len(self._rows)))
        for each in self._conditions[1:]:
            study.task.check_sweep(items.inputs, each.sweep)
        self._before, self._cured = self._judged(Candidate(), on_value), list[_Judged]()
        self._check_against_result()

    @cached_property
    def seen(self) -> Array:
        fingerprints = self.reader.inputs.fingerprints(self._training.indices)
        return np.union1d(fingerprints, self.inputs.study.model.seen)

    @property
    def is_cured(self) -> bool:
        """Whether the cheap cure has been fitted and scored."""
        return bool(self._cured)

    def fit_cure(self) -> None:
        """Fit and score the cheap cure, unless that is done."""
        if not self._cured:
            self._cured.append(self._judged(self._fitted(self._training.indices)))

    def in_words(self, plan: Plan) -> str:
        if plan.action == "threshold":
            new, old = self.threshold(plan), self.threshold(Plan())
            return f"a threshold of {new:g}" + f" in place of {old:g}" * (new != old)
        return "a last layer fitted across the sweep" if plan.action == "refit" else str(plan)

    def threshold(self, plan: Plan) -> float | None:
        if not isinstance(self._original, DetectionScorer):
            return None
        return self._of(plan).candidate.threshold or self._original.threshold

    def behavior(self, plan: Plan) -> Behavior:
        tables = self._of(plan).tables[1 : 1 + len(self.inputs.sweeps)]
        table = replace(tables[0], swept=np.concatenate([each.swept for each in tables]))
        source = "the model" if plan.changes_nothing else self.in_words(plan)
        return behavior_of_scores(source, table, self.inputs.study.task.score_name)

    def gains(self, plan: Plan) -> tuple[Gain, ...]:
        before, after, others = self._before, self._of(plan), []
        if before.with_old_gallery:
            (still, *swept), (new_still, *new_swept) = (
                before.with_old_gallery,
                after.with_old_gallery,
            )
            others.append(paired("old gallery", worst_of(swept), worst_of(new_swept), "at worst"))
            others.append(paired("old gallery", still, new_still, "untransformed"))
        if before.strangers:
            others.append(
                paired("strangers", worst_of(before.strangers), worst_of(after.strangers))
            )
        classes = {name: (old, after.classes[name]) for name, old in before.classes.items()}
        return gains_of(self._conditions, before.tables, after.tables, classes, others)

    def model(self, plan: Plan) -> tuple[nn.Module, tuple[str, ...]]:
        candidate, scorer = self._of(plan).candidate, self._original
        model = copy_of(self.reader.model.call if candidate.module is None else candidate.module)
        if isinstance(scorer, SegmentationScorer):
            return model, tuple(scorer.class_names[: scorer.maps.classes])
        if isinstance(scorer, DetectionScorer):
            if candidate.threshold is not None:
                model = with_threshold(self.reader, model, candidate.threshold, scorer.threshold)
            return model, tuple(each[0] for each in self.reader.model.output_names or ())
        return with_map(self.reader, model, candidate.mapping), ()

    def check_can_fine_tune(self) -> None:
        super().check_can_fine_tune()
        if self.cure == "threshold" and loss_of_detector(self.reader.model) is None:
            raise ValueError(
                "Fine-tuning takes the loss of a detector from torchvision or transformers. Train "
                "this one in its own way, with the transform as augmentation, or try "
                "action='threshold'."
            )

    def fine_tune(
        self, options: FineTuneOptions, check_cancelled: CancelCheck
    ) -> Iterator[tuple[int, int]]:
        self.check_can_fine_tune()
        self.check_cancelled, scorer = check_cancelled, self._original
        trained = model = copy_of(self.reader.model.call)
        rows = scorer.items.rows_of(self._training.indices)
        if isinstance(scorer, SegmentationScorer):
            training = of_a_segmenter(scorer, rows, self._training_steps)
        elif isinstance(scorer, DetectionScorer):
            training = of_a_detector(scorer, rows, self._training_steps)
        else:
            training = of_an_embedding(self._training, self._training_steps)
            trained = with_map(self.reader, model, None)
        yield from fine_tune(trained, training, options, self.inputs.precision, check_cancelled)
        self.fine_tuned.append(self._judged(Candidate(model)))

    def recommend(
        self, max_features: int | None = None, max_drop: float | None = None
    ) -> tuple[Plan, list[PlanScore]]:
        """The cheap cure, if on a quarter of the training images one fitted on the rest helps."""
        items, indices = self._original.items, self._training.indices
        parts = folds_of(self._training.group_of[indices], _VALIDATION_PARTS)
        rows = items.rows_of(indices[parts == _VALIDATION_PARTS - 1])
        if not len(rows := rows[rows >= 0]):
            raise ValueError(f"Too few images are left to choose on. Pass action={self.cure!r}.")
        steps = [None, *filter(None, self._training_steps[0])]
        tried, fitted = [], self._fitted(indices[parts < _VALIDATION_PARTS - 1])
        for plan, candidate in ((Plan(), Candidate()), (Plan(self.cure), fitted)):
            (scores,) = candidate.scores([candidate.scorer(self._original)], rows, steps)
            table = ScoreTable(reference=scores[0], swept=scores[1:], groups=np.arange(len(rows)))
            tried.append(PlanScore(plan=plan, table=table, features_used=self.features_used(plan)))
        (before, after), allowed = tried, DEFAULT_MAX_DROP if max_drop is None else max_drop
        helps = after.worst_accuracy - before.worst_accuracy >= LEAST_GAIN
        return (
            after.plan if helps and before.accuracy - after.accuracy <= allowed + 1e-9 else Plan(),
            tried,
        )

    @cached_property
    def _training_steps(self) -> tuple[Steps, Steps]:
        """The steps of all sweeps and the untransformed images, with each kind of border."""
        others = [with_other_border(each) or each for each in self.inputs.sweeps]
        own, other = (
            [at for each in sweeps for at in steps_of(each)]
            for sweeps in (self.inputs.sweeps, others)
        )
        return (own, other) if None in own else ([None, *own], [None, *other])

    def _items(self, indices: Array) -> ScoredItems:
        group_of = self.inputs.study.order.group_of
        items = ScoredItems(
            self.reader, self._sweep, indices, len(indices), group_of, self._before_read, True
        )
        list(items.spans())
        if items.notes:
            raise ValueError(f"Some of the result's images cannot be read. {' '.join(items.notes)}")
        return items

    def _before_read(self) -> None:
        self.check_cancelled()

    def _unseen_rows(self) -> Array:
        """The images that share no group with a training image, some beyond the sample too."""
        items, study, fitted = self._original.items, self.inputs.study, self._training.indices
        later = images_to_read(self.inputs).indices[len(self.inputs.findings.indices) :]
        later = self._original.spare(later[~np.isin(later, items.indices)])
        items.extras = later[~np.isin(later, items.unreadable(later))]
        rows = np.arange(len(items) + len(items.extras))
        indices = np.concatenate([fitted, items.index_of(rows)])
        groups = first_of_groups(study.order.group_of[indices], items.inputs.digests(indices))
        rows = rows[groups[len(fitted) :] >= len(fitted)]
        check_enough_left(len(rows))
        return rows

    def _take_test(self) -> Array:
        reader, order, notes = unseen_part(self.inputs, self._sweep, self.seen)
        self.inputs.study.task.check_data(reader.inputs.data, len(order))
        items = ScoredItems(
            reader, self._sweep, order.indices, len(order), order.group_of, self._before_read, True
        )
        self._scorer, self.notes = self.inputs.study.task.scorer(items), (*self.notes, *notes)
        return np.flatnonzero(~items.inputs.among(items.indices, self.seen))

    def _check_against_result(self) -> None:
        findings, scorer = self.inputs.findings, self._original
        is_told = findings.answers and isinstance(scorer, SegmentationScorer)
        if is_told and f"Task: {scorer.description}." not in findings.info.description:
            raise ValueError(f"These are not the result's masks or classes. {PASS_THE_SAME}")
        if self.inputs.test is None:
            self.inputs.check_scores(self.indices, self._before.tables[1])
        else:
            items = self._original.items
            rows, steps = np.arange(min(len(items), 64)), [None, *steps_of(self.inputs.sweeps[0])]
            (scores,) = Candidate().scores([self._original.for_another_model()], rows, steps)
            table = ScoreTable(reference=scores[0], swept=scores[1:], groups=rows)
            self.inputs.check_scores(items.index_of(rows), table)

    def _fitted(self, indices: Array) -> Candidate:
        """The cheap cure, fitted on the training images at those `indices` of the data."""
        own, other = self._training_steps
        steps = [*own, *other] if other != own else own
        if isinstance(self._original, SegmentationScorer | DetectionScorer):
            return fitted_to(self._original, self._original.items.rows_of(indices), steps)
        moving = list(filter(None, steps))

        def read(step: int | None, rows: Array) -> Tensor:
            return self._training.outputs(rows, None if step is None else moving[step])

        return adapted(self._training.rows_of(indices), len(moving), read)

    def _of(self, plan: Plan) -> _Judged:
        if plan.action == "fine_tune":
            return self.fine_tuned[plan.tuning]
        if plan.changes_nothing:
            return self._before
        self.fit_cure()
        return self._cured[0]

    def _judged(
        self, candidate: Candidate, on_value: Callable[[int, int], None] = lambda *_: None
    ) -> _Judged:
        scorer = candidate.scorer(self._scorer)
        old = [self._scorer.for_another_model()] if isinstance(scorer, GalleryScorer) else []
        judged, total = _Judged(candidate, [], [], [], {}), len(self.inputs.sweep)
        for done, each in enumerate(self._conditions, 1):
            rows, steps, is_own = self._rows[: each.count], _steps(each), each.role == "repaired"
            scores = candidate.scores(
                [scorer, *old[: is_own or each.role == "untransformed"]], rows, steps
            )
            reference = judged.tables[0].reference if judged.tables else scores[0, 0]
            table = ScoreTable(
                reference=reference[: len(rows)], swept=scores[0], groups=self.groups[: len(rows)]
            )
            judged.tables.append(table)
            judged.with_old_gallery.extend(replace(table, swept=swept) for swept in scores[1:])
            if is_own and scorer.scores_strangers:
                rejected = np.array([scorer.values.get(STRANGERS, at, rows) for at in steps])
                judged.strangers.append(replace(table, swept=rejected))
            on_value(total * done // len(self._conditions), total)
        classes = self._by_class(scorer, judged.tables[0])
        judged.classes.update(each for each in classes if len(each[1]) >= _FEWEST_IN_A_CLASS)
        return judged

    def _by_class(self, scorer: Scorer, table: ScoreTable) -> Iterator[tuple[str, ScoreTable]]:
        labels = None if scorer.scores_classes else scorer.items.data.labels
        for code, name in enumerate(scorer.class_names):
            if class_channel(code) in scorer.values.channels:
                scores = scorer.values.get(class_channel(code), None, self._rows)
                yield (
                    name,
                    replace(table, reference=scores, swept=scores[None]).part(~np.isnan(scores)),
                )
            elif labels and (members := labels.codes[self.indices] == code).any():
                yield name, table.part(members)


def _steps(condition: Condition) -> list[SweepStep | None]:
    if condition.role == "untransformed":
        return [None]
    steps, values = steps_of(condition.sweep), condition.sweep.values.tolist()
    return [steps[values.index(value)] for value in condition.values]
