"""The task of a classifier."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from invwidgets.data.dataset import Dataset
from invwidgets.data.sampling import FIRST_LOOK
from invwidgets.features.decoder import Decoder, Trial
from invwidgets.models.heads import (
    ScoreOutput,
    as_logits,
    check_probabilities,
    final_linear,
    find_scores,
)
from invwidgets.models.layers import Layer
from invwidgets.models.outputs import tensor_at
from invwidgets.tasks.base import ExamplePicture, Scorer, Shown, Task, refuse_detector, refuse_masks
from invwidgets.tasks.chance import ALL_THE_SAME, AT_CHANCE, beats_chance, clearly_above
from invwidgets.tasks.class_mapping import ClassMapper
from invwidgets.tasks.items import ScoredItems, SweepStep
from invwidgets.tasks.values import ANSWER
from invwidgets.validation import Array, whole
from invwidgets.wording import percent

WITHOUT_LABELS = "Scores 100 % untransformed by definition, and all flips count as losses."

# In a check, a guess at which output is which class is tried on this many images.
_IMAGES_FOR_A_GUESS = 256
_CLASSES_SHOWN = 5
_FIRST_CHOICE = "first choice"
# A class number or a WordNet id, in whose place a picture's caption has the head's own name.
_ID = re.compile(r"\d+|n\d{8}")
_UNKNOWN = (
    "It is not known what this model's outputs are.{} Say so with "
    'task="classification", "multilabel", "regression", "retrieval", "embedding", '
    '"verification", "segmentation" or "detection", name a '
    "classifier's classes with head_classes=, or pass your own score=. A classifier "
    "also goes unrecognized if it lacks the size= or preprocess= of its training."
)


class NoHeadError(ValueError):
    """No task was named, and nothing in the model's output is a classifier's scores."""


@dataclass(frozen=True)
class Classification(Task):
    """An image scores 1 if its label is among the model's best classes.

    Without labels that match the head, its untransformed prediction is its label.

    Args:
        top_k: How many of the best classes count as right.
        output: The index, key or function that picks the scores from what the model returns.
    """

    cure, takes_head_classes = "refit", True

    top_k: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["top_k"] = whole("top_k", self.top_k, 1)

    @property
    def score_name(self) -> str:
        return "accuracy" if self.top_k == 1 else f"top-{self.top_k} accuracy"

    @staticmethod
    def answers(best: Array, truth: Array) -> Array:
        """The class (…, n) that counts of the `best` (…, n, k): the true one, or the first."""
        return np.where((best == truth[:, None]).any(-1), truth, best[..., 0])

    @staticmethod
    def scores(answers: Array, truth: Array) -> Array:
        """The scores of `answers` (…, n), where −1 is one that is not yet known."""
        return np.where(answers < 0, np.nan, answers == truth)

    def check_data(self, data: Dataset, count: int) -> None:
        refuse_masks(data)

    def decoder(self, trial: Trial) -> Decoder:
        refuse_detector(trial)
        found = _find_scores(trial)
        mapper = ClassMapper(found, trial)
        if found and self.top_k >= mapper.outputs:
            raise ValueError(
                f"top_k is {self.top_k}, and the head has {mapper.outputs} classes, so no image "
                "could be wrong. Lower top_k."
            )
        return ClassDecoder(found, mapper)

    def scorer(self, items: ScoredItems) -> "ClassScorer":
        return ClassScorer(self, items)


@dataclass(frozen=True)
class ClassDecoder(Decoder):
    """Takes the head's scores (n, outputs), if the trial found any."""

    found: ScoreOutput | None
    mapper: ClassMapper = field(repr=False)

    def select(self, output: Any) -> Any:
        return self.found and tensor_at(output, self.found.field)

    def head(self, trial: Trial) -> Layer | None:
        return final_linear(trial.trace) if self.found else None

    def decode(self, selected: Any, shape: tuple[int, ...]) -> Any:
        if selected is None:
            return None
        scores = selected.reshape(len(selected), -1)
        return scores if scores.dtype == torch.float64 else scores.float()


class ClassScorer(Scorer):
    """It leaves out the images of classes that the head lacks.

    Attributes:
        head: Which class each output stands for.
    """

    task: Classification

    def __init__(self, task: Classification, items: ScoredItems) -> None:
        super().__init__(task, items)
        decoder, labels, head = items.reader.extractor.decoder, items.data.labels, None
        assert isinstance(decoder, ClassDecoder)
        found, mapper = decoder.found, decoder.mapper
        if found:
            count = _IMAGES_FOR_A_GUESS if mapper.needs_predictions else FIRST_LOOK
            spans = items.spans(None if items.is_exhaustive else count)
            scores = np.concatenate([items.outputs(rows, None).numpy() for rows in spans])
            head = mapper.head(scores, items.indices[: len(scores)])
        if found is None and items.reader.model.has_head is False:
            raise NoHeadError(
                'The model has no head, so it names no class. Pass task="retrieval", "embedding" '
                'or "verification".'
            )
        if found is None or head is None:
            raise NoHeadError(_UNKNOWN.format(""))
        if not (head.comparable or found.evidence == "stated"):
            self.doubt = _UNKNOWN.format(f" Its outputs are {head.matched}." if labels else "")
        self.head, self.has_targets, self.notes = head, head.comparable, head.notes
        self._is_guessed_probability = head.threshold == 0.5 and found.threshold is None
        self.description = head.description
        if labels and head.comparable:
            outputs = zip(head.codes.tolist(), mapper.captions, strict=True)
            self.mapping = [
                (labels.names[code], name) for code, name in outputs if code < len(labels.names)
            ]
        self.answer_names = captions = list(head.names)
        for aliases, code in zip(mapper.output_names or (), head.codes, strict=False):
            if _ID.fullmatch(head.names[code]):
                captions[code] = aliases[0]
        self.class_names = captions[: len(labels.names)] if labels else captions
        if task.top_k > 1:
            self.description += f"; the best {task.top_k} count"
        if labels:
            known = items.indices[head.can_predict(labels.codes[items.indices])]
            if len(known) < len(items):
                items.take(known, len(known))
        self._reference = np.full((len(items), task.top_k), -1, np.int32)  # the best, untransformed
        self._first_choices = set[int]()  # of any image at any step

    def score(self, rows: Array, outputs: Any, at: SweepStep | None) -> Array:
        if self._is_guessed_probability:
            check_probabilities(outputs)
        best = self.head.best(outputs.numpy(), self.task.top_k)
        if at is None:
            is_sampled = rows < len(self._reference)
            self._reference[rows[is_sampled]] = best[is_sampled]
            self.values.put(_FIRST_CHOICE, None, rows, best[:, 0])
        self._first_choices.update(best[:, 0].tolist())
        answers = self.task.answers(best, truth := self._truth(rows))
        self.values.put(ANSWER, at, rows, answers)
        return self.task.scores(answers, truth)

    def on(self, items: ScoredItems) -> Self:
        other = super().on(items)
        other._reference, other._first_choices = self._reference[:0], set()
        return other

    def without_targets(self, items: ScoredItems) -> Scorer:
        other = self.on(items)
        other.has_targets = False
        return other

    def shown(self, row: int, at: SweepStep | None, outputs: Any, side: int) -> Shown:
        scores, truth = outputs.double(), int(self._truth(np.array([row]))[0])
        is_normalized = scores.min() >= 0 and abs(float(scores.sum()) - 1) < 1e-3
        if scores.shape[1] == 1 or not is_normalized:
            scores = as_logits(scores, self.head.threshold).softmax(1)
        shares = np.bincount(self.head.codes, scores[0].numpy(), len(self.answer_names))
        best = np.argsort(-shares, kind="stable")[: min(_CLASSES_SHOWN, len(self.head.codes))]
        bars = [
            (f"{'✓ ' * (at == truth and self.has_targets)}{self.answer_names[at]}", shares[at])
            for at in best.tolist()
        ]
        answer = int(self.answers(np.array([row]), at)[0])
        caption = self.answer_names[answer] + f", not {self.answer_names[truth]}" * (
            answer != truth
        )
        picture = ExamplePicture(self.items.picture(row, at, side), caption, answer != truth)
        return Shown(
            picture, bars, strength=(f"probability of {self.answer_names[truth]}", shares[truth])
        )

    def answers(self, rows: Array, at: SweepStep | None) -> Array:
        """The class that counts for each of the `rows` at one step; −1 where not yet known."""
        return np.nan_to_num(self.values.get(ANSWER, at, rows), nan=-1).astype(np.int32)

    @property
    def predicts_classes(self) -> bool:
        return self.items.data.labels is None

    def classes_of(self, indices: Array) -> tuple[Array, Array]:
        if not self.predicts_classes:
            return super().classes_of(indices)
        rows = np.arange(min(len(indices), len(self.items)))
        return rows, self._truth(rows)

    def spare(self, indices: Array) -> Array:
        labels = self.items.data.labels
        return indices[self.head.can_predict(labels.codes[indices])] if labels else indices

    def opening(self, score: float, images: str) -> str:
        if not self.has_targets:
            return WITHOUT_LABELS
        among = f", among its best {self.task.top_k}" if self.task.top_k > 1 else ""
        return f"Right on {percent(score)} of {images}{among}."

    def obstacle(self, reference: Array) -> str | None:
        best, truth = self._reference[: len(reference)], self._truth(np.arange(len(reference)))
        if len(self._first_choices) == 1:
            return ALL_THE_SAME
        if not self.has_targets:
            return None
        if (truth == truth[0]).all():
            chance = best.shape[1] / len(self.head.codes)
        elif best.shape[1] == 1:
            return None if beats_chance(best[:, 0], truth) else AT_CHANCE
        else:  # The score if the labels were shuffled.
            shares = np.bincount(truth, minlength=len(self.head.names)) / len(truth)
            chance = float(np.mean([shares[np.unique(row)].sum() for row in best]))
        variance = chance * (1 - chance) / len(truth)
        return None if clearly_above(float(reference.mean()), chance, variance) else AT_CHANCE

    def example(self, row: int, at: SweepStep | None, scores: Array) -> list[ExamplePicture]:
        names, items, rows = self.answer_names, self.items, np.array([row])
        return [
            ExamplePicture(items.picture(row, None), names[self._truth(rows)[0]]),
            ExamplePicture(items.picture(row, at), names[self.answers(rows, at)[0]], True),
        ]

    def preview(self, row: int) -> tuple[str, dict[str, ExamplePicture]]:
        rows, labels = np.array([row]), self.items.data.labels
        answer, truth = self.answers(rows, None)[0], self._truth(rows)[0]
        label = self.class_names[labels.codes[self.items.indices[row]]] if labels else ""
        shown = ExamplePicture(
            self.items.picture(row, None), self.answer_names[answer], bool(answer != truth)
        )
        return label, {"answer": shown}

    def _truth(self, rows: Array) -> Array:
        labels = self.items.data.labels
        if labels and self.has_targets:
            return labels.codes[self.items.index_of(rows)]
        return self.values.get(_FIRST_CHOICE, None, rows).astype(np.int64)


def _find_scores(trial: Trial) -> ScoreOutput | None:
    trace, count, model, options = trial.trace, trial.count, trial.model, trial.options
    given, labels = options.head_classes, trial.inputs.data.labels
    stated = options.task != "auto" or given is not None
    if model.has_head is False and not stated:
        return None
    classes = len(labels.names) if labels else 0
    expected = classes if given is None or isinstance(given, Mapping) else len(given)
    found = find_scores(trace, count, expected, stated or model.has_head is True)
    if model.has_head is False and labels and given is None and found and found.classes != classes:
        return None  # It returns features, on which an analysis fits a stand-in.
    if (found is None or found.evidence != "stated") and model.output_names:
        named = find_scores(trace, count, len(model.output_names), stated=True)
        return named if named and model.names_classes(named.width) else found
    return found
