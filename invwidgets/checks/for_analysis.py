"""Scores the images of an analysis by the model's own task, where that is not classification."""

from dataclasses import replace

import numpy as np

from invwidgets.analysis.findings import Findings, TaskScores
from invwidgets.analysis.sources import ModelSweep
from invwidgets.checks.images import CheckedImages, SweepStep
from invwidgets.checks.inputs import task_for
from invwidgets.checks.scores import Reference, SweepScores
from invwidgets.checks.task import TaskOptions
from invwidgets.features.cache import FeatureCache
from invwidgets.features.reader import FeatureReader
from invwidgets.runtime.progress import CancelCheck


def with_task_scores(
    findings: Findings, swept: ModelSweep, check_cancelled: CancelCheck
) -> Findings:
    """Complete `findings`, with every image's score at every value if the model is no classifier.

    Embeddings come from the reader's cache while they fit there. A segmenter runs once more.
    """
    if swept.task == "classification":
        return findings
    try:
        scores, notes = _scores(findings, swept, check_cancelled)
    except ValueError as error:  # The analysis itself stands.
        note = f"The task {swept.task!r} could not be scored, so a sparse layer answers. {error}"
        return replace(findings, notes=(note, *findings.notes))
    return replace(findings, task_scores=scores, notes=(*findings.notes, *notes))


def _scores(
    findings: Findings, swept: ModelSweep, check_cancelled: CancelCheck
) -> tuple[TaskScores, tuple[str, ...]]:
    reader, sweep, order = swept.reader, swept.sweep, swept.order
    data, options = reader.inputs.data, TaskOptions(seed=swept.options.seed)
    kind = task_for(swept.task, data, len(findings.indices), options)
    if kind.wanted.kind != "features":
        reader = FeatureReader(
            reader.model,
            data,
            reader.options,
            FeatureCache(),
            order=findings.indices,
            trial_sweep=sweep,
            wanted=kind.wanted,
        )
    group_of = order.groups[np.argsort(order.indices)]
    images = CheckedImages(
        reader, sweep, findings.indices, len(findings.indices), group_of, check_cancelled
    )
    images.stops_at_looks = False
    task = kind(images, options)
    notes, reference = task.accept(sweep), Reference(task)
    scores = SweepScores(reference, sweep)
    scores.fill(range(len(sweep)), len(images))
    cosine = None
    if task.cosines is not None:
        cosine = np.array(
            [
                np.mean(task.cosines.get(SweepStep(sweep, step), 1.0), dtype=np.float64)
                for step in range(len(sweep))
            ]
        )
    found = TaskScores(
        task=task.name,
        opening=task.opening(reference.mean),
        obstacle=scores.obstacle(),
        groups=reference.groups,
        reference=reference.scores,
        swept=scores.swept,
        cosine=cosine,
    )
    return found, (f"The answer is that of the task: {task.description}.", *task.notes, *notes)
