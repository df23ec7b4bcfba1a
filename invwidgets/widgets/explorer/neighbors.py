"""Which requests the explorer answers ahead, while it is idle."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from invwidgets.models.names import builtin_models
from invwidgets.transforms.builtin import Operation
from invwidgets.widgets.explorer.workspace import Request, Workspace


def neighbors(workspace: Workspace, request: Request) -> Iterator[Request]:
    """The next models on the slider, the next stops of the range, and then the other models.

    Only the built-in models and transforms run unasked. A user's code may be slow, or count calls.
    """
    is_built_in = isinstance(workspace.sweeps[request.transform].fn, Operation)
    if not is_built_in or workspace.study_options.preprocess or request.layer is not None:
        return
    names = list(workspace.models)
    distances = {name: abs(at - names.index(request.model)) for at, name in enumerate(names)}
    built_in = [
        name
        for name in sorted(names, key=distances.__getitem__)
        if isinstance(workspace.models[name], str) and workspace.models[name] in builtin_models()
    ]
    yield from (replace(request, model=name) for name in built_in if distances[name] == 1)
    if request.model in built_in:
        yield from _next_ranges(workspace, request)
    yield from (replace(request, model=name) for name in built_in if distances[name] > 1)


def _next_ranges(workspace: Workspace, request: Request) -> Iterator[Request]:
    stops = workspace.stops(request.transform, request.range)
    low, high = map(stops.index, request.range)
    for first, last in ((low, high + 1), (low, high - 1), (low - 1, high), (low + 1, high)):
        if 0 <= first < last < len(stops):
            with suppress(ValueError):  # The transform does not allow that range.
                workspace.sweep(request.transform, (stops[first], stops[last]), request.steps)
                yield replace(request, range=(stops[first], stops[last]))
