"""Finds a module's layers and blocks by hooking into a forward pass."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from invwidgets.models.outputs import Axes, Shape, find_axes, main_tensor
from invwidgets.validation import suggest

# Gets a module's name, which of its calls this is (from 1), its arguments and its output.
Listener: TypeAlias = Callable[[str, int, tuple[Any, ...], Any], None]

# `blocks` opens containers until it has the fewest, and opens no level with more than the most.
_FEWEST_BLOCKS, _MOST_BLOCKS = 5, 40
_CONTAINERS = nn.Sequential | nn.ModuleList
_CHANNELS_FIRST = (
    nn.modules.conv._ConvNd,
    nn.modules.batchnorm._NormBase,
    nn.modules.pooling._MaxPoolNd,
    nn.modules.pooling._AvgPoolNd,
    nn.modules.pooling._AdaptiveAvgPoolNd,
    nn.modules.pooling._AdaptiveMaxPoolNd,
)
_PASS_THROUGH = nn.Identity | nn.Flatten | nn.modules.dropout._DropoutNd


class Decision(nn.Module):
    """A head that is not a linear layer: it gives a score for each class."""


@dataclass(frozen=True)
class Layer:
    """One call of one submodule."""

    name: str  # what `layer=` takes: the module's name, with "@call" if it is called repeatedly
    module: str
    call: int
    shape: tuple[int, ...]  # of its output, for one image
    linear: bool  # whether it could be a head
    axes: Axes


@dataclass(frozen=True, eq=False)
class Trace:
    """What one forward pass showed."""

    layers: list[Layer]  # those that gave a row for each image, in order
    linear_outputs: dict[Layer, Tensor]  # (n, outputs), of each that could be a head
    output: Any
    output_axes: Axes | None  # None if the output has no row for each image


def submodules(model: object) -> dict[str, nn.Module]:
    """The submodules that can be listened to, by name. TorchScript takes no hooks."""
    if not isinstance(model, nn.Module):
        return {}
    named = model.named_modules()
    return {name: part for name, part in named if not isinstance(part, torch.jit.ScriptModule)}


@contextmanager
def forward_hooks(modules: Mapping[str, nn.Module], listener: Listener) -> Iterator[None]:
    """Call `listener` after each of `modules`, for one forward pass."""
    calls: Counter[str] = Counter()

    def hook_for(name: str) -> Callable[[nn.Module, tuple[Any, ...], dict[str, Any], Any], None]:
        def hook(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
            calls[name] += 1
            listener(name, calls[name], (*args, *kwargs.values()), output)

        return hook

    with ExitStack() as hooks:
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_hook(hook_for(name), with_kwargs=True))
        yield


def trace(model: Callable[[Any], Any], inputs: Any, pick: Callable[[Any], Any]) -> Trace:
    """Run `model` on `inputs`, and note what each of its modules gives. `pick` gets its output."""
    modules, images = submodules(model), tuple(getattr(inputs, "shape", [len(inputs)]))
    seen: list[tuple[Layer, Tensor | None]] = []
    totals: dict[str, int] = {}
    first_shapes: set[Shape] = set()

    def record(name: str, call: int, _: tuple[Any, ...], output: Any) -> None:
        totals[name] = call
        with suppress(TypeError, ValueError):
            values, first = main_tensor(output)[0], isinstance(modules[name], _CHANNELS_FIRST)
            if axes := find_axes(values, images, first_shapes, first):
                shape = tuple(values.movedim(axes.batch, 0).shape[1:])
                if first:
                    first_shapes.add(shape)
                linear = isinstance(modules[name], nn.Linear | Decision)
                # Copied, because the next layer may overwrite it in place.
                logits = values.clone() if linear and len(shape) == 1 else None
                seen.append((Layer(name, name, call, shape, linear, axes), logits))

    with forward_hooks(modules, record):
        output = pick(model(inputs))
    named = {
        replace(layer, name=f"{layer.name}@{layer.call}") if totals[layer.name] > 1 else layer: kept
        for layer, kept in seen
    }
    output_axes = None
    with suppress(TypeError, ValueError):
        output_axes = find_axes(main_tensor(output)[0], images, first_shapes)
    linear_outputs = {layer: kept for layer, kept in named.items() if kept is not None}
    return Trace(list(named), linear_outputs, output, output_axes)


def check_layer_name(name: object, model: object) -> str:
    """Return a layer's `name` without its wrappers' prefixes, if `model` has such a module."""
    if not isinstance(name, str):
        raise TypeError(f"layer must be a name from model.named_modules(), not {name!r}.")
    modules = submodules(model)
    if not modules:
        raise ValueError(
            f"layer={name!r} needs a torch module, but a function or TorchScript has no layers to "
            "tap. Leave layer out, and have the model return the features."
        )
    unwrapped = name.replace("_orig_mod.", "")
    for candidate in (name, unwrapped, unwrapped.removeprefix("module.")):
        if candidate.partition("@")[0] in modules:
            return candidate
    raise ValueError(f"Unknown layer {name!r}. {suggest(name, filter(None, modules))}")


def find_layer(name: str, layers: Iterable[Layer]) -> Layer:
    """The layer called `name`, among those that ran."""
    calls = [layer for layer in layers if layer.module == name.partition("@")[0]]
    for layer in calls:
        if layer.name == name:
            return layer
    if calls:
        raise ValueError(
            f"The layer {name!r} does not name one call of that module in the forward pass. "
            f"Choose from: {', '.join(layer.name for layer in calls)}."
        )
    raise ValueError(
        f"The layer {name!r} was never called in the forward pass, or gave no tensor with a row "
        "for each image. Choose the module that contains it, or another one."
    )


def blocks(model: object, layers: list[Layer]) -> list[Layer]:
    """Those of `layers`, the calls of one forward pass, that lie at the level of blocks.

    From the top, modules are opened level by level while they hold a run of like blocks.
    """
    modules, called = submodules(model), {layer.module for layer in layers}

    def inside(name: str) -> list[str]:
        found = []
        for child, module in modules[name].named_children():
            path = f"{name}.{child}" if name else child
            if path in modules and not isinstance(module, _PASS_THROUGH):
                found += [path] if path in called else inside(path)
        return found

    level = inside("") if modules else []
    while True:
        opened = []
        for name in level:
            few = len(level) < _FEWEST_BLOCKS and isinstance(modules[name], _CONTAINERS)
            opened += (inside(name) if few or _repeats_blocks(modules[name]) else []) or [name]
        if opened == level or len(opened) > _MOST_BLOCKS:
            break
        level = opened
    found = [layer for layer in layers if layer.module in level]
    neighbors = pairwise([*(modules[layer.module] for layer in found), None])
    return [
        layer for layer, pair in zip(found, neighbors, strict=True) if not _block_continues(*pair)
    ]


def _block_continues(module: nn.Module | None, following: nn.Module | None) -> bool:
    """Whether `module` is a convolution or a batch norm whose block goes on in `following`."""
    activates = type(following).__module__ == nn.ReLU.__module__
    normalizes = isinstance(following, nn.BatchNorm2d)
    return isinstance(module, nn.Conv2d | nn.BatchNorm2d) and (activates or normalizes)


def _repeats_blocks(module: nn.Module) -> bool:
    """Whether a container somewhere in `module` holds at least two blocks of one class."""
    for part in module.modules():
        if isinstance(part, _CONTAINERS):
            kinds = Counter(type(child) for child in part.children() if _is_block(child))
            if max(kinds.values(), default=0) >= 2:
                return True
    return False


def _is_block(module: nn.Module) -> bool:
    """Whether `module` has two or more weight matrices, which a lone convolution does not."""
    return sum(parameter.ndim > 1 for parameter in module.parameters()) >= 2
