"""`audit`: the check over a suite of sweeps."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm.auto import tqdm

from invwidgets.audits.result import Audit
from invwidgets.audits.run import AuditRun
from invwidgets.checks.api import check
from invwidgets.models.wrapper import Model
from invwidgets.notes import warn_of_misleading_scores
from invwidgets.runtime.devices import within_cores
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import passes_options_to


@passes_options_to(check)
def audit(
    model: Model,
    data: Any = None,
    sweeps: Sweep | Sequence[Sweep] | Mapping[str, Sweep] | None = None,
    baseline: Model | Audit | None = None,
    **options: Any,
) -> Audit:
    """Check a model under every sweep of a suite. The other options are those of `check`.

    The overall label keeps the error rates of one check. A transform that raises is reported in
    its row, and the others go on.

    Args:
        sweeps: A list, or a dict from names to sweeps. None is `camera()`.
        baseline: A model; or its audit of the same images and sweeps with `stop_early=False`, or
            that audit's file. The question then is whether `model` scores more than `max_drop`
            below it at any value, untransformed included.
    """
    arguments = audit_arguments(model, data, sweeps, baseline, options)
    run = AuditRun(arguments)
    hidden = not arguments["progress"]
    with within_cores(), tqdm(desc="audit", unit=" passes", leave=False, disable=hidden) as bar:

        def show_progress() -> None:
            bar.update(run.passes - bar.n)

        for _ in run.steps(run.inputs.max_drop, show_progress):
            pass
        found = Audit(run.findings())
    warn_of_misleading_scores(found.notes)
    return found


def audit_arguments(
    model: Model, data: Any, sweeps: Any, baseline: Any, options: Mapping[str, Any]
) -> dict[str, Any]:
    """All arguments of an audit by name, with the defaults of `check` for the `options`."""
    if "sweep" in options:
        raise TypeError("An audit takes sweeps=, which is a list, and not sweep=.")
    if isinstance(baseline, int | float):
        raise TypeError(
            f"baseline must be a model or an audit. For a limit, pass max_drop={baseline}."
        )
    bound = inspect.signature(check).bind(model, data, **options)
    bound.apply_defaults()
    return bound.arguments | {"sweeps": sweeps, "baseline": baseline}
