"""`explore`. It does not import torch, so that the controls appear first."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack, cast

from invwidgets.metrics.names import Divergence
from invwidgets.options import AnalysisKeywords, FitOptions, StudyOptions, select
from invwidgets.study import read_data
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import takes_options
from invwidgets.widgets.explorer.codegen import changed_arguments
from invwidgets.widgets.explorer.viewer import Viewer
from invwidgets.widgets.explorer.widget import Explorer
from invwidgets.widgets.explorer.workspace import Workspace

if TYPE_CHECKING:
    from invwidgets.models.adapters import Model
    from invwidgets.result import Result

# All that `explore` can use beside a finished result. The last two concern only work, so they
# cannot change what it shows.
_VIEWER_ARGUMENTS = ("model", "divergence", "state", "hide", "background", "device")


@takes_options(StudyOptions, FitOptions)
def explore(
    model: Model | Sequence[Model] | Mapping[str, Model] | Result | None = None,
    data: Any = None,
    sweep: Sweep | Sequence[Sweep] | None = None,
    *,
    divergence: Divergence = "response",
    depth: bool = False,
    state: Mapping[str, Any] | None = None,
    hide: Iterable[str] = (),
    background: bool | None = None,
    **options: Unpack[AnalysisKeywords],
) -> Explorer | Viewer:
    """Open the explorer.

    >>> explorer = iw.explore(sweep=iw.rotation(steps=3), samples=200)
    >>> explorer.model = "full-rotation"
    >>> explorer.wait().settings["model"]
    'full-rotation'

    Args:
        model: One model, a list, or a dict from names to models; None offers the built-in ones.
            A `Result` opens in the same views, with no model to run.
        data: As in `analyze`.
        sweep: The sweep to start with, or several. The built-in ones are always on offer.
        divergence: The one to start with. A function joins the four built-in ones.
        depth: Whether to start with the depth profile shown.
        state: Traits to start with, by name. An explorer's `code` spells out its own.
        hide: Controls to leave out, for a lesson: the names of traits, or "more", "image",
            "upload" and "code".
        background: Whether to work in a thread. None does, except where nothing would show its
            updates: in a headless run, Colab and marimo.
    """
    viewing = {"divergence": divergence, "depth": depth, "state": state, "hide": hide}
    arguments = {"model": model, "data": data, "sweep": sweep, **viewing, **options}
    given = changed_arguments(explore, arguments | {"background": background})
    # Importing that module takes torch, and without it there can be no Result.
    if isinstance(model, getattr(sys.modules.get("invwidgets.result"), "Result", ())):
        if needless := [name for name in given if name not in _VIEWER_ARGUMENTS]:
            raise ValueError(
                "A result has its own images, sweep and options, and no model to run. Leave out "
                f"{', '.join(needless)}, or pass the model itself."
            )
        return Viewer(cast("Result", model), divergence=divergence, state=state, hide=hide)

    settings, fitting = select(StudyOptions, options), select(FitOptions, options)
    workspace = Workspace(model, read_data(data, settings, private=True), sweep, settings, fitting)

    def repairer(source: Any, _: object, action: str) -> Any:
        from invwidgets.widgets.repair import repairer_in  # It imports torch.

        return repairer_in(explorer, source, action)

    explorer = Explorer(
        workspace,
        repairer,
        divergence=divergence,
        samples=settings.samples,
        depth=bool(depth),
        background=background,
        state=state,
        hide=hide,
        arguments={name: code for name, code in given.items() if name != "state"},
    )
    return explorer
