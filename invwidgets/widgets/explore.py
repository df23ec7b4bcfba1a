"""`explore`. It does not import torch, so that the controls appear first."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from invwidgets.data.loading import expected_for, load_images
from invwidgets.metrics.names import Divergence
from invwidgets.options import ExtractionOptions, FitOptions, select
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import known_keywords
from invwidgets.widgets.explorer.codegen import changed_arguments
from invwidgets.widgets.explorer.viewer import Viewer
from invwidgets.widgets.explorer.widget import Explorer
from invwidgets.widgets.explorer.workspace import Workspace

if TYPE_CHECKING:
    import torch

    from invwidgets.models.wrapper import Model
    from invwidgets.result import Result

# All that `explore` can use beside a finished result. The last two concern only work, so they
# cannot change what it shows.
_VIEWER_ARGUMENTS = ("model", "divergence", "state", "hide", "background", "device")


@known_keywords
def explore(
    model: Model | Sequence[Model] | Mapping[str, Model] | Result | None = None,
    data: Any = None,
    sweep: Sweep | Sequence[Sweep] | None = None,
    *,
    divergence: Divergence = "response",
    depth: bool = False,
    state: Mapping[str, Any] | None = None,
    hide: Iterable[str] = (),
    task: str = "auto",
    layer: str | None = None,
    pool: str = "auto",
    preprocess: Callable[[torch.Tensor], torch.Tensor] | None = None,
    size: int | tuple[int, int] | None = None,
    head_classes: Sequence[Any] | Mapping[Any, Any] | None = None,
    layout: str | None = None,
    value_range: tuple[float, float] | None = None,
    skip_broken: bool = False,
    precision: str = "float32",
    cache: bool = True,
    cache_key: str | None = None,
    samples: int | None = None,
    groups: Any = None,
    l1_ratio: float = 0.1,
    lambdas: Any = 20,
    scale: str = "global",
    gain: str = "auto",
    holdout: float = 0.25,
    measure: str = "cka",
    device: str | torch.device = "auto",
    seed: int = 0,
    background: bool | None = None,
) -> Explorer | Viewer:
    """Open the explorer. The other options are those of `analyze`.

    Args:
        model: One model, a list, or a dict from names to models; None offers the built-in ones.
            A `Result` opens in the same views, with no model to run.
        sweep: The sweep to start with, or several. The built-in ones are always on offer.
        divergence: The one to start with. A function joins the four built-in ones.
        depth: Whether to start with the depth profile shown.
        state: Traits to start with, by name. An explorer's `code` spells out its own.
        hide: Controls to leave out, for a lesson: the names of traits, or "more", "upload" and
            "code".
        background: Whether to work in a thread. None does, except where nothing would show its
            updates: in a headless run, Colab and marimo.
    """
    arguments = dict(locals())
    given = changed_arguments(explore, arguments)
    # Importing that module takes torch, and without it there can be no Result.
    if isinstance(model, getattr(sys.modules.get("invwidgets.result"), "Result", ())):
        if needless := [name for name in given if name not in _VIEWER_ARGUMENTS]:
            raise ValueError(
                "A result has its own images, sweep and options, and no model to run. Leave out "
                f"{', '.join(needless)}, or pass the model itself."
            )
        return Viewer(cast("Result", model), divergence=divergence, state=state, hide=hide)

    extraction, options = select(ExtractionOptions, arguments), select(FitOptions, arguments)
    workspace = Workspace(model, sweep, extraction, options, device)
    images = load_images(data, layout, value_range, private=True, expects=expected_for(task))
    workspace.add_data(images, groups, skip_broken)
    return Explorer(
        workspace,
        _repairer,
        divergence=divergence,
        samples=samples,
        depth=bool(depth),
        background=background,
        state=state,
        hide=hide,
        arguments={name: code for name, code in given.items() if name != "state"},
    )


def _repairer(*arguments: Any) -> Any:
    """The repair widget, which imports torch and can itself open an explorer."""
    from invwidgets.widgets.repair import Repairer

    return Repairer(*arguments)
