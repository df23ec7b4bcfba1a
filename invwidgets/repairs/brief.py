"""What is to be repaired: a result, with the model, images and sweep that it came from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from invwidgets.analysis.findings import Findings
from invwidgets.analysis.options import Fitting, Tap
from invwidgets.data.frame import check_size
from invwidgets.data.images import ImageSet
from invwidgets.data.loading import load_images
from invwidgets.data.sampling import Sample, order_of
from invwidgets.models.custody import HeldModel, Model, hold
from invwidgets.models.devices import resolve_device
from invwidgets.models.names import is_estimator, model_name
from invwidgets.result import Result, findings_of
from invwidgets.transforms.operation import Operation
from invwidgets.transforms.sweep import Sweep, check_sweep

SAME = "Pass the model, data and options that the result was made with."


@dataclass(frozen=True, eq=False)
class Brief:
    """The model is a private copy, taken when the brief is made."""

    findings: Findings
    model: HeldModel
    home: torch.device  # where the user keeps theirs
    images: ImageSet
    order: Sample
    tap: Tap
    sweep: Sweep
    device: torch.device

    @property
    def fitting(self) -> Fitting:
        """The result's settings."""
        return _fitting(self.findings)


def brief(
    result: Result,
    model: Model,
    data: Any,
    sweep: Sweep | None,
    /,
    *,
    preprocess: Callable[[torch.Tensor], torch.Tensor] | None = None,
    head_classes: Any = None,
    layout: str | None = None,
    groups: Any = None,
    cache: bool = True,
    cache_key: str | None = None,
    device: str | torch.device = "auto",
) -> Brief:
    """The options are those of `analyze` that a result cannot hold. The rest come from it."""
    if not isinstance(result, Result):
        raise TypeError(f"result must be what analyze returned, not a {type(result).__name__}.")
    model_name(model)
    findings = findings_of(result)
    settings, fitting = findings.settings, _fitting(findings)
    if settings.get("preprocess") and preprocess is None:
        raise ValueError("The result was made with preprocess=. Pass the same here.")
    reading = (preprocess, check_size(settings.get("size")), head_classes, True, "float32")
    tap = Tap(settings.get("layer"), settings.get("pool", "auto"), *reading, cache, cache_key)
    images = load_images(data, layout, private=True)
    order = order_of(images, groups, fitting.holdout, fitting.seed)
    return briefed(findings, model, images, order, tap, _sweep(findings, sweep), device)


def briefed(
    findings: Findings,
    model: Model,
    images: ImageSet,
    order: Sample,
    tap: Tap,
    sweep: Sweep,
    device: object,
) -> Brief:
    """Copy the model, if it is one that can be repaired."""
    if is_estimator(model):
        raise TypeError(
            "A scikit-learn estimator cannot become a torch module. Refit its last step, say as a "
            "SparseLinearClassifier, on transformed images."
        )
    if images.labels is None:
        raise ValueError("A repair needs labels, to tell better from worse. Give labelled images.")
    where = resolve_device(device)
    held = hold(model, where)
    if held.borrowed:
        raise ValueError(
            "The model cannot be copied, and a repair never changes the original. Remove what "
            "copy.deepcopy refuses, such as a lock or an open file."
        )
    parameters = model.parameters() if isinstance(model, torch.nn.Module) else ()
    home = next((parameter.device for parameter in parameters), torch.device("cpu"))
    # Broken images are skipped, since a repair reads some that the analysis never did.
    tap = replace(tap, skip_broken=True, precision="float32")
    return Brief(findings, held, home, images, order, tap, sweep, where)


def _fitting(findings: Findings) -> Fitting:
    settings = findings.settings
    rest = (settings[name] for name in ("scale", "holdout", "seed"))
    return Fitting.checked(settings["l1_ratio"], len(findings.lambdas), *rest)


def _sweep(findings: Findings, given: Sweep | None) -> Sweep:
    subject, options = findings.subject, findings.settings.get("transform_options")
    if given is not None:
        if not np.array_equal(check_sweep(given).values, subject.values):
            raise ValueError("The sweep has other values than the result. Pass the result's sweep.")
        return given
    if not options:
        raise ValueError(
            f"The transform {subject.transform!r} is your own, and a result holds no functions. "
            "Pass its sweep too."
        )
    operation = Operation(**options | {"span": options["span"] and tuple(options["span"])})
    return Sweep(operation, subject.values, subject.transform, subject.unit, subject.identity)
