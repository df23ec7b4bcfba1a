"""The task of a classifier: an image's label is among the head's best `top_k`."""

import re

import numpy as np

from invwidgets.analysis.class_mapping import ClassMapper
from invwidgets.checks.images import CheckedImages, SweepStep
from invwidgets.checks.sequential import FIRST_LOOK
from invwidgets.checks.task import Shown, Task, TaskOptions
from invwidgets.metrics.behavior import beats_chance, clearly_above
from invwidgets.metrics.tolerance import ALL_THE_SAME, AT_CHANCE, WITHOUT_LABELS, percent
from invwidgets.models.extractor import Wanted
from invwidgets.validation import Array

# A guess at which output is which class is tried on this many images.
_IMAGES_FOR_A_GUESS = 256
# A class number or a WordNet id, in whose place a picture's caption has the head's own name.
_ID = re.compile(r"\d+|n\d{8}")


class Classification(Task):
    """Without labels that match the head, an image's untransformed prediction is its label."""

    name, wanted = "classification", Wanted(kind="scores")

    def __init__(self, images: CheckedImages, options: TaskOptions) -> None:
        super().__init__(images, options)
        mapper, found = ClassMapper(images.reader), images.reader.extractor.scores
        head = None
        if found:
            if options.top_k >= mapper.outputs:
                raise ValueError(
                    f"top_k is {options.top_k}, and the head has {mapper.outputs} classes, so no "
                    "image could be wrong. Lower top_k."
                )
            spans = list(
                images.spans(_IMAGES_FOR_A_GUESS if mapper.needs_predictions else FIRST_LOOK)
            )
            scores = np.concatenate([self._scores(span, None) for span in spans])
            head = mapper.head(scores, images.indices[: len(scores)])
        if found is None or head is None or not (head.comparable or found.evidence == "stated"):
            cause = f" Its outputs are {head.matched}." if head and images.data.labels else ""
            raise ValueError(
                f"It is not known what this model's outputs are.{cause} Say so with "
                'task="classification", "embedding", "verification" or "segmentation", name a '
                "classifier's classes with head_classes=, or pass your own score=. A classifier "
                "also goes unrecognized if it lacks the size= or preprocess= of its training."
            )
        self._head, self.has_targets, self.notes = head, head.comparable, head.notes
        self.description = head.description
        self._captions = list(head.names)
        for aliases, code in zip(mapper.output_names or (), head.codes, strict=False):
            if _ID.fullmatch(head.names[code]):
                self._captions[code] = aliases[0]
        if options.top_k > 1:
            self.description += f"; the best {options.top_k} count"
        if labels := images.data.labels:
            known = images.indices[head.can_predict(labels.codes[images.indices])]
            if len(known) < len(images):
                images.take(known, len(known))
        # The head's first choices at each step, and its best `top_k` for the reference.
        self._first = self._by_step(np.int32(-1))
        self._reference = np.full((len(images), options.top_k), -1, np.int32)

    def score(self, span: slice, at: SweepStep | None) -> Array:
        best = self._head.codes[self._head.ranked(self._scores(span, at), self.options.top_k)]
        if at is None:
            self._reference[span] = best
        self._first[at][span] = best[:, 0]
        return (best == self._truth(span)[:, None]).any(1)

    def opening(self, score: float) -> str:
        if not self.has_targets:
            return WITHOUT_LABELS
        among = f", among its best {self.options.top_k}" if self.options.top_k > 1 else ""
        return f"Right on {percent(score)}{among}."

    def obstacle(self, reference: Array) -> str | None:
        best, truth = self._reference[: len(reference)], self._truth(slice(len(reference)))
        if all(np.isin(each, (-1, best[0, 0])).all() for each in self._first.values()):
            return ALL_THE_SAME
        if not self.has_targets:
            return None
        if (truth == truth[0]).all():
            chance = best.shape[1] / len(self._head.codes)
        elif best.shape[1] == 1:
            return None if beats_chance(best[:, 0], truth) else AT_CHANCE
        else:  # The score if the labels were shuffled.
            shares = np.bincount(truth, minlength=len(self._head.names)) / len(truth)
            chance = float(np.mean([shares[np.unique(row)].sum() for row in best]))
        variance = chance * (1 - chance) / len(truth)
        return None if clearly_above(float(reference.mean()), chance, variance) else AT_CHANCE

    def example(self, row: int, at: SweepStep | None, scores: tuple[float, float]) -> list[Shown]:
        names, images = self._captions, self.images
        return [
            Shown(images.picture(row, None), names[self._truth(slice(row, row + 1))[0]]),
            Shown(images.picture(row, at), names[self._first[at][row]], True),
        ]

    def _scores(self, span: slice, at: SweepStep | None) -> Array:
        def read() -> Array:
            outputs = self.images.read(span, at).outputs
            assert outputs is not None
            return outputs.cpu().numpy()

        return self.images.kept("scores", span, read) if at is None else read()

    def _truth(self, span: slice) -> Array:
        labels = self.images.data.labels
        if labels and self.has_targets:
            return labels.codes[self.images.indices[span]]
        return self._reference[span, 0]
