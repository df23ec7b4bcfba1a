"""The part of a survey that runs on a Dask worker: loading one model and testing it."""

import importlib
import io
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from distributed import get_worker
from distributed.comm.addressing import get_address_host

from invwidgets.analysis.storage import save_findings
from invwidgets.api import analyze
from invwidgets.audits.api import audit
from invwidgets.audits.storage import save_audit
from invwidgets.data.dataset import Dataset
from invwidgets.options import StudyOptions, select
from invwidgets.result import findings_of
from invwidgets.runtime.lru import LRUCache
from invwidgets.study import read_data
from invwidgets.surveys.candidates import Candidate
from invwidgets.surveys.records import Record
from invwidgets.surveys.summaries import drops_of_analysis, drops_of_audit, summarize
from invwidgets.transforms.sweep import Sweep

# For each module that a FILE.py:NAME brought into this process, the run that imported it.
_run_of_module: dict[str, str] = {}
_importing = threading.Lock()
_data_of_run: LRUCache[Dataset] = LRUCache(1)


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedInputs:
    """What is sent to the workers once, for all models."""

    run: str  # differs for each call of `survey`, since a worker may outlive the files it has read
    data: Dataset | Path  # a path is read by each worker
    sweep: Sweep | list[Sweep]  # a list is a suite for `audit`
    options: dict[str, Any]  # for `analyze` or `audit`
    workers: tuple[str, ...] = ()  # the addresses of all, when the survey began


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """One model to analyze."""

    candidate: Candidate
    key: str  # empty if it is not known what the result rests on, so that it is never reused


@dataclass(frozen=True, eq=False)
class Outcome:
    """What came of analyzing one model."""

    record: Record
    result: bytes | None = None  # the content of its result file, unless it failed

    @classmethod
    def of_error(cls, name: str, error: BaseException) -> "Outcome":
        """The outcome for a model that could not be analyzed."""
        return cls(Record(name, None, f"{type(error).__name__}: {error}"))


def run_task(task: Task, shared: SharedInputs) -> Outcome:
    """Analyze one model. It never raises."""
    with _own_gpu(shared):
        return _run(task, shared)


def _own_gpu(shared: SharedInputs) -> AbstractContextManager[object]:
    """Makes one GPU the current one, so that the workers of a machine take its GPUs in turn."""
    if (
        shared.options.get("device", "auto") not in ("auto", "cuda")
        or torch.cuda.device_count() < 2
    ):
        return nullcontext()
    worker = get_worker()
    neighbors = [each for each in shared.workers if get_address_host(each) == worker.ip]
    rank = neighbors.index(worker.address) if worker.address in neighbors else worker.port
    return torch.cuda.device(rank % torch.cuda.device_count())


def _run(task: Task, shared: SharedInputs) -> Outcome:
    name, key = task.candidate.name, task.key
    try:
        with _fresh_imports(task.candidate.python_file, shared.run):
            model = task.candidate.load()
        data = _read(shared) if isinstance(shared.data, Path) else shared.data
        result = io.BytesIO()
        if isinstance(shared.sweep, list):
            answer = audit(model, data, shared.sweep, name=name, **shared.options)
            audited = answer._findings
            save_audit(audited, result)
            drops, score = drops_of_audit(audited), answer.reference_score
            record = Record(name, None, key=key, drops=drops, audit_score=score)
            return Outcome(record, result.getvalue())
        findings = findings_of(analyze(model, data, shared.sweep, **shared.options))
        findings = replace(
            findings,
            info=replace(findings.info, model=name),
            settings=findings.settings | {"model": name},
        )
        save_findings(findings, result)
        record = Record(name, summarize(findings), key=key, drops=drops_of_analysis(findings))
        return Outcome(record, result.getvalue())
    except (Exception, SystemExit) as error:
        return Outcome.of_error(name, error)


@contextmanager
def _fresh_imports(file: Path | None, run: str) -> Iterator[None]:
    """Forget what earlier runs imported from the folder of `file`, which may have been edited."""
    if file is None:
        yield
        return
    with _importing:
        for name in [name for name, its_run in _run_of_module.items() if its_run != run]:
            sys.modules.pop(name, None)
            del _run_of_module[name]
        importlib.invalidate_caches()
        before = set(sys.modules)
        try:
            yield
        finally:
            for name in set(sys.modules) - before:
                source = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
                if source.is_relative_to(file.parent) and "site-packages" not in source.parts:
                    _run_of_module[name] = run


def _read(shared: SharedInputs) -> Dataset:
    """The images at the survey's path, which are decoded once for all the models of a run."""
    if (dataset := _data_of_run.get(shared.run)) is None:
        dataset = read_data(shared.data, select(StudyOptions, shared.options))
        _data_of_run.put(shared.run, dataset, 1)
    return dataset
