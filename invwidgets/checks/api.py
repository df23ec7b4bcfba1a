"""`check`: from its arguments to a study, through the sequential test, to the answer."""

from typing import Any, Unpack

from invwidgets.checks.progress import Reporter
from invwidgets.checks.result import ModelCheck, judge
from invwidgets.checks.run import CheckRun
from invwidgets.models.adapters import Model
from invwidgets.notes import warn_of_misleading_scores
from invwidgets.options import (
    CheckKeywords,
    CheckOptions,
    StudyOptions,
    check_name,
    deadline_of,
    select,
)
from invwidgets.runtime.devices import within_cores
from invwidgets.scores.check import check_size
from invwidgets.scores.pausing import answer_by, resumed
from invwidgets.study import open_study, read_data, sample_size
from invwidgets.transforms.builtin import rotation
from invwidgets.transforms.sweep import Sweep, check_sweep
from invwidgets.validation import takes_options

_DECODED_BYTES = 48 * 2**20  # Images beyond these are decoded again when they are next needed.


@takes_options(CheckOptions, StudyOptions)
def check(
    model: Model,
    data: Any = None,
    sweep: Sweep | None = None,
    max_drop: float = 0.01,
    confidence: float = 0.95,
    *,
    time_limit: float | None = None,
    name: str | None = None,
    progress: bool = True,
    **options: Unpack[CheckKeywords],
) -> ModelCheck:
    """Whether a model's score falls by at most `max_drop` at every value of a sweep.

    It fits nothing, and stops as soon as its label is settled.

    >>> iw.check("no-augmentation", sweep=iw.rotation(-15, 15, steps=3)).label
    'outside'

    Args:
        model: A torch module, a function of a batch, a fitted scikit-learn estimator, an ONNX
            session, a .onnx, .pt2 or TorchScript file, a built-in name, or "timm:NAME",
            "torchvision:NAME" or "hf:REPOSITORY".
        data: `(images, labels)`, `(images, masks)`, images alone, a dataset, a loader, a data
            frame, or the path of a folder, ZIP file or table. With `score`, the targets may be
            anything. None is the built-in sample.
        sweep: The transform and its values; None is `rotation()`. It may be a joint one, such as
            `rotation(steps=7) * scaling(steps=5)`.
        max_drop: The loss that is allowed; 0.01 is one point.
        confidence: A wrong "within" and a wrong "outside" each have at most half of the rest.
        time_limit: In seconds. It then returns what is known, with valid labels, and the same call
            goes on from there. Ctrl-C prints that too.
        name: What to call the model.
        progress: Whether to show a progress bar, and early news of slow work.
    """
    deadline, name = deadline_of(time_limit), check_name("name", name)
    sweep = rotation() if sweep is None else check_sweep(sweep, joint=True)
    asked = select(CheckOptions, {"max_drop": max_drop, "confidence": confidence, **options})
    settings = select(StudyOptions, options)
    dataset = read_data(data, settings).unread(_DECODED_BYTES)
    check_size(sample_size(model, dataset, settings), len(sweep))
    fresh = CheckRun(open_study(model, dataset, settings, name), sweep, asked)
    with within_cores():
        run = resumed(fresh)
        with Reporter(run, sweep.name, deadline, not progress) as reporter:

            def on_look() -> None:
                if reporter.wants_forecast and (found := run.findings()).drops.images.any():
                    reporter.foretell([found])

            answer = answer_by(deadline, run, judge, reporter.update, on_look)
    warn_of_misleading_scores(answer.notes)
    return answer
