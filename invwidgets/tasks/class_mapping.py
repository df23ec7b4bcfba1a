"""Which class each output of a model's head stands for."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from invwidgets.data.labels import Labels, are_indices
from invwidgets.features.decoder import Trial
from invwidgets.models.heads import ScoreOutput, are_probabilities
from invwidgets.models.preprocessing import OutputNames
from invwidgets.notes import Note
from invwidgets.tasks.chance import beats_chance
from invwidgets.validation import Array, suggest, whole

_CLASSES_NAMED = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class Head:
    """Which class each output of a head stands for."""

    codes: Array  # (outputs,): indices into `names`
    names: tuple[str, ...]  # the class names, then the outputs that match no class
    comparable: bool  # whether accuracy can be reported
    matched: str = ""  # how outputs were matched to classes, or why they were not, in words
    threshold: float = 0  # of a single score: above it, the second output wins
    notes: tuple[str, ...] = ()

    @classmethod
    def matching(
        cls, outputs: list[str], classes: tuple[str, ...], matches: dict[int, int]
    ) -> "Head":
        """A head with the named `outputs`. `matches` gives the class of each that has one."""
        others = [output for output in range(len(outputs)) if output not in matches]
        codes = matches | {output: code for code, output in enumerate(others, len(classes))}
        return cls(
            codes=np.array([codes[output] for output in range(len(outputs))]),
            names=(*classes, *(outputs[output] for output in others)),
            comparable=bool(matches),
        )

    @property
    def description(self) -> str:
        """The head's part of a model's description."""
        outputs = f"classification into {len(self.codes):,} classes"
        return f"{outputs}, {self.matched}" if self.matched else outputs

    def best(self, scores: Array, count: int) -> Array:
        """The classes (…, count) of the outputs with the highest `scores` (…, outputs)."""
        return self.codes[ranked_outputs(scores, self.threshold, count)]

    def can_predict(self, classes: Array) -> Array:
        """Which of `classes` have an output. If accuracy is unknown, all count as such."""
        return np.isin(classes, self.codes) | (not self.comparable)


class ClassMapper:
    """Works out what a model's outputs mean. Creating it refuses `head_classes` that cannot fit.

    Attributes:
        outputs: How many classes the model's head tells apart; 0 without a head.
        output_names: What they are called, if that is known.
    """

    def __init__(self, scores: ScoreOutput | None, trial: Trial) -> None:
        self._scores, self._labels = scores, trial.inputs.data.labels
        # What the user said of a model's old head does not hold for the one that replaced it.
        given: Any = None if trial.model.stated_classes else trial.options.head_classes
        self._given, self.outputs = given, self._scores.classes if self._scores else 0
        if given is not None and not self.outputs:
            raise ValueError("head_classes is given, but the model has no head. Leave it out.")
        if trial.options.task != "auto" and not self.outputs and trial.model.has_head is not False:
            raise ValueError(
                "The model's output holds no row of scores for each image, so it is no classifier. "
                "Choose another task=, or wrap it in a function that returns its scores."
            )
        self.output_names = output_names(self.outputs, trial.model.output_names, given)

    @property
    def captions(self) -> list[str]:
        """What to call each output."""
        if self.output_names:
            return [aliases[0] for aliases in self.output_names]
        return [f"output {output}" for output in range(self.outputs)]

    @property
    def needs_predictions(self) -> bool:
        """Whether the matching is a guess, which predictions for some images must bear out."""
        return self._labels is not None and self._stated_matches(self._labels) is None

    def head(self, scores: Array, indices: Array) -> Head | None:
        """The head, from its `scores` for the untransformed images at `indices`.

        None if the output only had the shape of scores, and does not predict the labels.
        """
        assert self._scores is not None
        labels, threshold = self._labels, self._threshold(scores)
        if labels is None:
            head = Head.matching(self.captions, (), {})
            return replace(head, threshold=threshold, matched="without labels")
        predicted, truth = ranked_outputs(scores, threshold)[:, 0], labels.codes[indices]
        head = self._stated_matches(labels) or self._guessed_matches(labels, predicted, truth)
        if self._scores.evidence == "shape" and not beats_chance(head.codes[predicted], truth):
            return None
        return replace(head, threshold=threshold)

    def _threshold(self, scores: Array) -> float:
        """Where a single score changes sides: at 0 for a logit, and at a half for a probability."""
        assert self._scores is not None
        if scores.shape[1] > 1 or self._scores.threshold is not None:
            return self._scores.threshold or 0
        if self._scores.evidence == "stated" and not (scores % 1).any() and scores.max() > 1:
            raise ValueError(
                "The model returns class numbers, and a head must return a score for each class. "
                "Return those, or torch.nn.functional.one_hot of the numbers."
            )
        return 0.5 if are_probabilities(torch.from_numpy(scores)) else 0

    def _matched(self, labels: Labels, matches: dict[int, int], how: str, *notes: str) -> Head:
        head = Head.matching(self.captions, labels.names, matches)
        return replace(head, matched=f"matched to the labels {how}", notes=notes)

    def _unmatched(self, labels: Labels, cause: str) -> Head:
        note = f"{cause}, so flips are reported and accuracy is not. See head_classes=."
        head = Head.matching(self.captions, labels.names, {})
        return replace(head, matched=f"not matched: {cause[0].lower()}{cause[1:]}", notes=(note,))

    def _stated_matches(self, labels: Labels) -> Head | None:
        """The head as the user or the classes' names say; None if they say nothing."""
        if isinstance(self._given, Mapping):
            return self._matched(labels, self._given_matches(labels), "by head_classes")
        if not self.output_names:
            return None
        find = NameIndex(self.output_names).find
        found = [
            find(name) or find(label)
            for name, label in zip(labels.names, labels.classes, strict=True)
        ]
        missing = [name for name, outputs in zip(labels.names, found, strict=True) if not outputs]
        if missing and self._given is not None:
            hint = suggest(missing[0], self.captions)
            raise ValueError(f"head_classes lacks the class {missing[0]!r}. {hint}")
        if missing and all(name.isdecimal() for name in labels.names):
            return None
        if 2 * len(missing) >= len(found):
            return self._unmatched(labels, f"The head has no class called {missing[0]!r}")
        matches: dict[int, int] = {}
        for code, outputs in enumerate(found):
            for output in outputs:
                if (other := matches.setdefault(output, code)) != code:
                    if labels.classes.dtype.kind == "i" and self._given is None:
                        return None  # Their numbers may still tell them apart.
                    both = f"{labels.names[other]!r} and {labels.names[code]!r}"
                    return self._unmatched(labels, f"The labels {both} name the same output")
        notes = []
        if missing:
            listed = ", ".join(map(repr, missing[:_CLASSES_NAMED]))
            if len(missing) > _CLASSES_NAMED:
                listed += f" and {len(missing) - _CLASSES_NAMED} more"
            note = f"The head has no class called {listed}, so those images are not scored."
            notes.append(Note(note, "unscored"))
        how = "by name" if self._given is None else "by head_classes"
        return self._matched(labels, matches, how, *notes)

    def _guessed_matches(self, labels: Labels, predicted: Array, truth: Array) -> Head:
        """Match outputs to classes by number or by order, if the predictions bear that out."""
        numbers, classes = _as_numbers(labels), len(labels.classes)
        in_order = {code: code for code in range(classes)}
        guesses = []
        if numbers is not None and are_indices(np.sort(numbers), self.outputs):
            by_number = {int(number): code for code, number in enumerate(numbers)}
            guesses.append(self._matched(labels, by_number, "by number"))
        elif self.outputs == len(synsets := _imagenet_outputs()):
            ids = [_synset_of(name) for name in labels.names]
            if set(ids) <= synsets.keys() and len(set(ids)) == classes:
                by_id = {synsets[each]: code for code, each in enumerate(ids)}
                guesses.append(self._matched(labels, by_id, "by ImageNet's order"))
        # ImageFolder sorts numbered folders as text: 0, 1, 10, 11, 2.
        if self.outputs == classes and not (guesses and labels.classes.dtype.kind != "U"):
            note = "The head's outputs are taken to be the classes in sorted order."
            if numbers is not None and labels.classes.dtype.kind == "U":
                note = "The head's outputs are taken to be the classes in text order: 1, 10, 2."
            guesses.append(self._matched(labels, in_order, "in sorted order", note))
        mismatch = f"The head's {self.outputs} outputs do not match the {classes} classes"
        if not guesses:
            return self._unmatched(labels, mismatch)
        guess = max(guesses, key=lambda head: np.sum(head.codes[predicted] == truth))
        right = guess.codes[predicted] == truth
        # Labels 0 to 9 also index an ImageNet head, and mean nothing there.
        informative = (
            right.mean() > 0.5 if classes == 1 else beats_chance(guess.codes[predicted], truth)
        )
        if self.outputs > classes and not informative:
            return self._unmatched(labels, mismatch)
        if _fits_another_order(predicted, truth, right):
            cause = "The head's classes seem to be in another order than the labels'"
            return self._unmatched(labels, cause)
        return guess

    def _given_matches(self, labels: Labels) -> dict[int, int]:
        """The class of each output, from the user's dict of labels to outputs."""
        given = {str(label): outputs for label, outputs in self._given.items()}
        index, matches = NameIndex(self.output_names or ()), dict[int, int]()
        for code, (name, label) in enumerate(zip(labels.names, labels.classes, strict=True)):
            outputs = given.get(name, given.get(str(label)))
            if outputs is None:
                raise ValueError(
                    f"head_classes lacks the class {name!r}. Map every class to an output."
                )
            for output in [outputs] if np.isscalar(outputs) else outputs:
                if not isinstance(output, str):
                    found = [whole(f"The output for {name!r}", output, 0, self.outputs - 1)]
                elif not (found := index.find(output)):
                    hint = (
                        suggest(output, self.captions) if self.output_names else "Give its index."
                    )
                    raise ValueError(f"The head has no class called {output!r}. {hint}")
                for each in found:
                    if (other := matches.setdefault(each, code)) != code:
                        raise ValueError(
                            f"head_classes gives the output {output!r} to {labels.names[other]!r} "
                            f"and to {name!r}. Give those images one label."
                        )
        return matches


class NameIndex:
    """Finds a head's outputs by name: exactly if possible, and else whatever the spelling."""

    def __init__(self, names: OutputNames) -> None:
        # In the order in which they are tried. Main names come before other classes' aliases.
        self._tables: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(3)]
        exact, main, aliases = self._tables
        synsets = list(_imagenet_outputs()) if _is_imagenet(names) else []
        for output, (first, *others) in enumerate(names):
            exact[first.replace("_", " ")].append(output)
            main[_normalized(first)].append(output)
            for other in {*map(_normalized, others), *synsets[output : output + 1]}:
                aliases[other].append(output)

    def find(self, name: object) -> list[int]:
        """The outputs that go by `name`."""
        exact, main, aliases = self._tables
        text = str(name)
        return (
            exact.get(text.replace("_", " "))
            or main.get(_normalized(text))
            or aliases.get(_normalized(text))
            or aliases.get(_synset_of(text), [])
        )


def ranked_outputs(scores: Array, threshold: float = 0, count: int = 1) -> Array:
    """The `count` outputs (…, count) with the highest `scores`. Of equal ones, the first wins."""
    if scores.shape[-1] == 1:
        scores = np.concatenate([np.full_like(scores, threshold), scores], -1)
    if count == 1:
        return scores.argmax(-1)[..., None]
    return np.argsort(-scores, axis=-1, kind="stable")[..., :count]


def given_head(outputs: Array, labels: Labels) -> Head:
    """The head behind predictions that the user gave. `outputs` are the labels that they hold."""
    codes = {label: code for code, label in enumerate(labels.classes.tolist())}
    matches = {at: codes[label] for at, label in enumerate(outputs.tolist()) if label in codes}
    return Head.matching([f"output {label}" for label in outputs], labels.names, matches)


def output_names(count: int, own: OutputNames | None, head_classes: Any) -> OutputNames | None:
    """The names of a head's `count` outputs: the user's, or else the model's own."""
    if head_classes is None or isinstance(head_classes, Mapping):
        return own if own and len(own) == count else None
    if len(head_classes) != count:
        raise ValueError(
            f"head_classes names {len(head_classes)} classes, but the head has {count} outputs. "
            "Name them all in order, or pass a dict from each label to its output's index."
        )
    return tuple((str(name),) for name in head_classes)


def _normalized(name: object) -> str:
    """A class name without case, spaces or punctuation. A number stays as it is."""
    text = str(name)
    return text if re.fullmatch(r"-?[\d.]+", text) else re.sub(r"[\W_]", "", text.casefold())


@cache
def _imagenet_outputs() -> dict[str, int]:
    """The output of an ImageNet head for each of the 1,000 WordNet ids of ILSVRC 2012."""
    ids = files("invwidgets.models").joinpath("imagenet-synsets.txt").read_text("ascii").split()
    return {synset: output for output, synset in enumerate(ids)}


def _is_imagenet(names: OutputNames) -> bool:
    return len(names) == 1000 and (names[0][0], names[-1][0]) == ("tench", "toilet tissue")


def _synset_of(name: str) -> str:
    """The WordNet id that a name such as "n01443537_goldfish" starts with; otherwise empty."""
    found = re.match(r"n\d{8}(?!\d)", name)
    return found[0] if found else ""


def _as_numbers(labels: Labels) -> Array | None:
    """The classes as whole numbers, also if they are folders named by numbers."""
    classes = labels.classes.astype(int if labels.classes.dtype == bool else object)
    texts = [str(label) for label in classes]
    return np.array(texts, np.int64) if all(re.fullmatch(r"\d{1,9}", t) for t in texts) else None


def _fits_another_order(predicted: Array, truth: Array, right: Array) -> bool:
    """Whether another pairing of outputs and classes is mostly right, and clearly better."""
    outputs, rows = np.unique(predicted, return_inverse=True)
    confusion = np.zeros((len(outputs), truth.max() + 1))
    np.add.at(confusion, (rows, truth), 1)
    if confusion.max(1).sum() == right.sum():
        return False
    pairs = min_weight_full_bipartite_matching(csr_array(confusion + 1), maximize=True)
    meaning = np.full(len(outputs), -1)
    meaning[pairs[0]] = pairs[1]
    # Some pairing fits any class of one image, so those count only if ours is hardly ever right.
    is_borne_out = right | (confusion[rows, truth] > 1) | (right.mean() < 0.1)
    better = (meaning[rows] == truth) & is_borne_out
    gain, disputed = better.sum() - right.sum(), (better != right).sum()
    return bool(better.mean() > 0.6 and gain > 3 * np.sqrt(disputed))
