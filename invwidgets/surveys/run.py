"""The `survey` function: analyzes those of many models that have no current result."""

from __future__ import annotations

import os
import warnings
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from invwidgets.api import analyze
from invwidgets.audits.api import audit
from invwidgets.audits.suite import checked_suite
from invwidgets.checks.api import check
from invwidgets.metrics.tolerance import check_max_drop
from invwidgets.runtime.hashing import digest
from invwidgets.surveys.candidates import checked_metadata, list_candidates
from invwidgets.surveys.folder import SurveyFolder
from invwidgets.surveys.inputs import SurveyInputs
from invwidgets.surveys.keys import UNKNOWN
from invwidgets.surveys.last_run import RunState, next_run_file, write_run
from invwidgets.surveys.records import Record
from invwidgets.surveys.survey import Survey
from invwidgets.surveys.worker import Outcome, Task, run_task
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import passes_options_to, whole


@passes_options_to(analyze, audit, check)  # type: ignore[has-type]
def survey(
    models: Any,
    data: Any = None,
    sweep: Sweep | Sequence[Sweep] | Mapping[str, Sweep] | None = None,
    *,
    max_drop: float = 0.01,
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
    folder keeps its earlier result, and those of models that this run leaves out.

    Args:
        models: A list, a dict from names to models, or a folder of files. Each is what `analyze`
            takes, "FILE.py:NAME", an exported file, or with `architecture` a file of weights.
        sweep: One sweep, under which each model is analyzed. With a list or a dict of them, such
            as `camera()`, each is audited.
        max_drop: The limit for the table's column "check", and for audits.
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
    if isinstance(sweep, list | tuple | Mapping):
        suite = checked_suite(sweep, options.get("layout"))
        inputs = SurveyInputs(data, suite, options | {"max_drop": max_drop})
    else:
        inputs = SurveyInputs(data, rotation() if sweep is None else check_sweep(sweep), options)
    store = SurveyFolder(folder, inputs, candidates)

    records: dict[str, Record] = {}
    tasks: list[Task] = []
    for candidate in candidates:
        name, key = candidate.name, inputs.key_of(candidate)
        finished = store.finished(name)
        if finished and key in ("", finished.key):
            records[name] = replace(finished, metadata=metadata.get(name, finished.metadata))
            if records[name].metadata != finished.metadata:
                store.write(records[name])
        if not (key and name in records):
            finished_key = finished.key if finished else ""
            tasks.append(Task(candidate=candidate, key=key, finished_key=finished_key))

    run_file = next_run_file(store.path)
    states: dict[str, RunState] = dict.fromkeys(names, "done")
    states |= dict.fromkeys((task.candidate.name for task in tasks), "unfinished")
    write_run(run_file, states)
    if tasks:
        bar = tqdm(
            desc="survey",
            unit=" models",
            total=len(names),
            initial=len(names) - len(tasks),
            leave=False,
            smoothing=0,
            disable=not progress,
        )
        with bar, closing(_outcomes(tasks, inputs, client, workers)) as outcomes:
            for name, outcome, is_final in outcomes:
                if outcome is not None:
                    records[name] = replace(outcome.record, metadata=metadata.get(name, {}))
                    store.write(records[name], outcome.result)
                if is_final:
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
) -> Generator[tuple[str, Outcome | None, bool], None, None]:
    """The outcomes of `tasks` as they arrive: a model's name, an outcome, and if it is the last.

    A task that a killed survey left on the cluster is taken over. Unless its key was known in
    advance, its model may have changed since, so it is then run again to check the outcome.
    """
    from invwidgets.surveys.cluster import completed, connected

    code_is_known = inputs.key.code != UNKNOWN
    pending = {
        f"invwidgets-{digest(str(inputs.key), task.candidate.name, task.key)[:32]}": task
        for task in tasks
    }
    with connected(client, workers, len(tasks)) as dask:
        shared = replace(inputs.for_workers, workers=tuple(sorted(dask.nthreads())))
        while pending:
            current, pending = pending, {}
            with closing(completed(dask, run_task, current, shared)) as answers:
                for label, outcome, taken_over in answers:
                    task = current[label]
                    if isinstance(outcome, BaseException):  # It brought down its workers, say.
                        outcome = Outcome.of_error(task.candidate.name, outcome)
                    if taken_over and not (task.key and code_is_known):
                        key = outcome.record.key if outcome else task.finished_key
                        pending[label] = replace(task, finished_key=key if code_is_known else "")
                    yield task.candidate.name, outcome, label not in pending
