"""The `survey` function: analyzes those of many models that have no current result."""

from __future__ import annotations

import os
import warnings
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from invwidgets.options import CheckOptions, FitOptions, StudyOptions, check_max_drop
from invwidgets.runtime.bars import progress_bar
from invwidgets.runtime.hashing import digest
from invwidgets.surveys.candidates import checked_metadata, list_candidates
from invwidgets.surveys.folder import SurveyFolder
from invwidgets.surveys.inputs import SurveyInputs
from invwidgets.surveys.last_run import RunState, next_run_file, write_run
from invwidgets.surveys.records import Record
from invwidgets.surveys.survey import Survey
from invwidgets.surveys.worker import Outcome, Task, run_task
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import takes_options, whole


@takes_options(StudyOptions, FitOptions, CheckOptions)
def survey(
    models: Any,
    data: Any = None,
    sweep: Sweep | Sequence[Sweep] | Mapping[str, Sweep] | None = None,
    *,
    max_drop: float = 0.01,
    baseline: Any = None,
    architecture: Any = None,
    metadata: Any = None,
    folder: str | os.PathLike[str] | None = None,
    client: Any = None,
    workers: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Survey:
    """Analyze or audit many models on Dask. The other options are those of `analyze` or `audit`.

    Each result is written as it arrives. Run again, the survey analyzes only the models that are
    new, have changed or had failed. A model that fails is recorded, and the rest go on. The
    folder keeps its earlier result, and those of models that this run leaves out. With code of your
    own, results are reused only under a `cache_key`.

    >>> models, turn = ["no-augmentation"], iw.rotation(steps=2)
    >>> iw.survey(models, sweep=turn, samples=100, workers=1, folder="survey").failures
    {}

    Args:
        models: A list, a dict from names to models, or a folder of files. Each is what `analyze`
            takes, "FILE.py:NAME", an exported file, or with `architecture` a file of weights.
        sweep: One sweep, under which each model is analyzed. With a list or a dict of them, such
            as `camera()`, each is audited.
        max_drop: The limit for the table's column "check", and for audits.
        baseline: For audits, as in `audit`.
        architecture: What files of weights are loaded into: a name such as "timm:resnet18",
            "FILE.py:NAME", a module, or a function that builds one.
        metadata: A dict of values for each name, or a data frame with a row for each.
        folder: Where to keep the results. None takes one in the cache.
        client: A Dask client or cluster, or a scheduler's address. Its workers need invwidgets,
            and must see any files by the same paths. None starts workers here.
        workers: How many to start here. None takes one for each core.
    """
    candidates = list_candidates(models, architecture)
    names = [candidate.name for candidate in candidates]
    metadata = checked_metadata({} if metadata is None else metadata, names)
    if workers is not None and whole("workers", workers, 1) and client is not None:
        raise ValueError("workers= starts workers here, and client= has its own. Give only one.")
    max_drop = check_max_drop(max_drop)
    if not isinstance(sweep, list | tuple | Mapping):
        sweep = rotation() if sweep is None else check_sweep(sweep)
    options |= {} if baseline is None else {"baseline": baseline}
    inputs = SurveyInputs(data, sweep, options, max_drop)
    store = SurveyFolder(folder, inputs)

    records: dict[str, Record] = {}
    tasks: list[Task] = []
    repeated = 0
    for candidate in candidates:
        name, key = candidate.name, inputs.key_of(candidate)
        if (finished := store.finished(name)) and key and key == finished.key:
            records[name] = replace(finished, metadata=metadata.get(name, finished.metadata))
            if records[name].metadata != finished.metadata:
                store.write(records[name])
        else:
            tasks.append(Task(candidate=candidate, key=key))
            repeated += bool(finished and not key)
    if repeated:
        warnings.warn(
            f"{repeated} finished results are computed again, since your own code may have changed "
            'unseen. To reuse them, pass cache_key="1", and change that whenever the code changes.',
            stacklevel=3,
        )

    run_file = next_run_file(store.path)
    states: dict[str, RunState] = dict.fromkeys(names, "done")
    states |= dict.fromkeys((task.candidate.name for task in tasks), "unfinished")
    write_run(run_file, states)
    if tasks:
        bar = progress_bar(
            desc="survey",
            unit=" models",
            total=len(names),
            initial=len(names) - len(tasks),
            smoothing=0,
            shown=progress,
        )
        with bar, closing(_outcomes(tasks, inputs, client, workers)) as outcomes:
            for name, outcome in outcomes:
                records[name] = replace(outcome.record, metadata=metadata.get(name, {}))
                store.write(records[name], outcome.result)
                states[name] = "failed" if records[name].error else "done"
                write_run(run_file, states)
                bar.update()

    this_run = (replace(records[name], last_run=states[name]) for name in names)
    result = Survey(this_run, store.path, max_drop)
    if failures := result.failures:
        name, error = next(iter(failures.items()))
        message = f"{len(failures)} of {len(names)} models failed. The first is {name}: {error}"
        if kept := sum(map(store.has_result, failures)):
            message += f"\nThe folder keeps an earlier result for {kept} of them."
        warnings.warn(message, stacklevel=3)
    return result


def _outcomes(
    tasks: list[Task], inputs: SurveyInputs, client: Any, workers: int | None
) -> Generator[tuple[str, Outcome], None, None]:
    """Each model's name and outcome, as they arrive.

    A task that a killed survey left on the cluster is taken over, if its model's key is known.
    """
    from invwidgets.surveys.cluster import completed, connected

    labelled = {
        f"invwidgets-{digest(inputs.key, task.candidate.name, task.key)[:32]}": task
        for task in tasks
    }
    unknown = {label for label, task in labelled.items() if not task.key}
    with connected(client, workers, len(tasks)) as dask:
        shared = replace(inputs.for_workers, workers=tuple(sorted(dask.nthreads())))
        with closing(completed(dask, run_task, labelled, shared, unknown)) as answers:
            for label, outcome in answers:
                name = labelled[label].candidate.name
                if isinstance(outcome, BaseException):  # It brought down its workers, say.
                    outcome = Outcome.of_error(name, outcome)
                yield name, outcome
