"""Runs a model on batches of preprocessed items, and takes its features and outputs."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from invwidgets.features.decoder import Decoding, FeaturesOnly, Trial
from invwidgets.features.placing import HALF, first_weight, place
from invwidgets.modalities.base import Batch, Modality
from invwidgets.models.adapters.base import Adapter
from invwidgets.models.adapters.functions import FunctionModel, refusing_to_train
from invwidgets.models.fusion import fuse_conv_bn
from invwidgets.models.heads import is_detection
from invwidgets.models.layers import (
    Layer,
    Trace,
    blocks,
    check_layer_name,
    find_layer,
    forward_hooks,
    submodules,
    trace,
)
from invwidgets.models.outputs import (
    Axes,
    all_tensors,
    as_maps,
    at_points,
    has_channels_last,
    joined_rows,
    main_tensor,
    picked,
    pooled,
)
from invwidgets.models.wrapper import FixedBatch
from invwidgets.options import StudyOptions
from invwidgets.runtime.devices import CPU, computing_in, is_out_of_memory
from invwidgets.runtime.hashing import digest

# A network counts as large if its layers put out this many values for one image.
LARGE_NETWORK_VALUES = 200_000


class NotFiniteError(ValueError):
    """A model gave NaN. It holds a sentence with a gap for the item, and that item's row."""


class FeatureBatch(NamedTuple):
    """What a model gives for n items."""

    features: Tensor  # (n, d), or (n, points, d); d is 0 if none were asked for
    outputs: Any  # as the task has decoded them, on the CPU
    # On the CPU, what a classifier's head reads, if the features are another layer's. At points,
    # what a segmenter's head reads and then what it gives.
    at_head: Tensor | None = None

    @classmethod
    def joined(cls, parts: Sequence["FeatureBatch"]) -> "FeatureBatch":
        """One batch of the items of all `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        features, outputs, at_head = zip(*parts, strict=True)
        head = None if at_head[0] is None else torch.cat(at_head)
        return cls(torch.cat(features), joined_rows(outputs, list(map(len, features))), head)

    def part(self, rows: slice) -> "FeatureBatch":
        """Some of the items, as copies."""
        parts = (each if each is None else each[rows] for each in self)
        return FeatureBatch(*(e.clone() if isinstance(e, Tensor) else e for e in parts))  # type: ignore[arg-type]

    def to(self, device: torch.device) -> "FeatureBatch":
        """This batch with its features on `device`."""
        return self._replace(features=self.features.to(device))


class _LayerFeatures(NamedTuple):
    """One layer's features, and how they were got from what it returned."""

    values: Tensor  # (n, d)
    field: str  # which part of a tuple or dict they are, in words; empty for a plain tensor
    pooling: str  # how maps or tokens were reduced, in words; empty if they were not


class _Pass(NamedTuple):
    """All that one forward pass gave."""

    layers: list[_LayerFeatures]
    returned: Any
    at_head: Tensor | None


class Extractor:
    """Runs one model, and takes features and what a `task` scores from each forward pass.

    Creating it runs the model on `trial`, the inputs for a few items, to learn what it is. A model
    whose answers are random is refused.

    Args:
        layers: The names of several layers, whose features then lie side by side, and nothing is
            scored. An empty sequence takes the model's blocks.
        with_features: Whether to take features also if the task does not score them.

    Attributes:
        layers: All layers of the model that give a row for each item.
        decoder: The task's, for this model.
        head: The last layer of the model's own head, wherever the features are taken; or None.
        names, widths: Of the layers whose features are taken.
        description: Where the features are taken, in words.
        is_large: Whether the model is a backbone, as against a small network.
        passes: How many items have gone through the model, trials included.
        depends_on_batch: Whether an item's answer changes with the others in its batch.
        notes: What the trials showed that the user should beware of.
    """

    def __init__(
        self,
        model: Adapter,
        inputs: Modality,
        trial: Batch,
        task: Decoding,
        options: StudyOptions,
        *,
        layers: Sequence[str] | None = None,
        with_features: bool = True,
    ) -> None:
        self._model, self._call, self._output = model, model.call, task.output
        self._pool, self._precision, self.passes = options.pool, "float32", 0
        self._dtype = inputs.dtype
        self._device = place(model, options.precision, partial(self._try_on, trial))
        if (weight := first_weight(model.module)) is not None:
            self._device, self._dtype = weight.device, weight.dtype
        names = [options.layer] if layers is None and options.layer is not None else layers or []
        names = [check_layer_name(name, model.call) for name in names]

        traced = self._trace(trial)
        tried = Trial(traced, len(trial), model, inputs, options)
        self.layers = [layer for layer in traced.layers if layer.name]
        self.is_large = sum(math.prod(each.shape) for each in self.layers) >= LARGE_NETWORK_VALUES
        self.decoder = task.decoder(tried) if layers is None else FeaturesOnly()
        self.head = self.decoder.head(tried)

        self._has_features = with_features or self.decoder.scores_features
        if self._has_features and not names and (chosen := self.decoder.feature_layer()):
            names = [chosen]
        self._takes_input = self._has_features and layers is None and not names
        # With no layer taken, the features are the model's output, or one field of it.
        self._taken, self._field, self._output_axes = list[Layer](), "", traced.output_axes
        source = self.decoder.feature_source(tried) if self._takes_input else None
        if isinstance(source, str):
            self._field, self._output_axes = source, Axes()
        elif source:
            self._taken = [source]
        elif self._has_features and not self._takes_input:
            self._taken = [find_layer(name, traced.layers) for name in dict.fromkeys(names)]
            self._taken = self._taken or blocks(model.call, self.layers)

        self._trial = self._run(_copied(trial))
        self.notes = self._test_independence(trial, traced.output)
        self.depends_on_batch = bool(self.notes)
        if self._dtype in HALF and (own := str(self._dtype)[6:]) != options.precision:
            self.notes += (f"The model runs in {own}, since its weights cannot be converted.",)
        if with_features and not self._taken and _is_sealed(model.module):
            self.notes += (
                "TorchScript and exports show no layers, so the features are the model's output, "
                "on which a new head can do little. Its original module shows more.",
            )
        self._is_fused = self._try_fusion(trial)
        if options.precision != self._precision:
            self._precision = options.precision
            self._trial = self._run(_copied(trial))
        self.names = tuple(layer.name for layer in self._taken) or ("output",)
        self.widths = [layer.values.shape[1] for layer in self._trial.layers]
        first = self._trial.layers[0][1:] if self._trial.layers else ()
        self.description = ", ".join(filter(None, [self._place(self._taken), *first]))

    def __call__(self, inputs: Batch, points: Tensor | None = None) -> FeatureBatch:
        """With `points` (n, p, 2), x and y from −1 to 1, maps are read there, and not pooled."""
        count, (layers, returned, at_head) = len(inputs), self._run(inputs, points)
        parts = [layer.values for layer in layers] or [torch.empty(count, 0)]
        features = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        selected = self.decoder.select(returned)
        if (row := first_non_finite_row(features.flatten(1))) is not None:
            raise NotFiniteError("The features of {} are NaN or infinite", row)
        # A score of minus infinity only rules a class out.
        if (row := _first_row_with_nan(selected, count)) is not None:
            raise NotFiniteError("The outputs of {} are NaN", row)
        # Copied, since a model may write its next output into the same memory.
        decoded = self.decoder.decode(selected, getattr(inputs, "shape", ()))
        return FeatureBatch(features, *pytree.tree_map(_own_copy, (decoded, at_head)))

    @property
    def device(self) -> torch.device:
        """Where the model takes its inputs."""
        return self._device

    @property
    def runs_on_gpu(self) -> bool:
        """Whether the model's passes leave the cores free."""
        return self._device != CPU or self._model.has_own_gpu

    @property
    def width(self) -> int:
        """d, the number of features of one image."""
        return sum(self.widths)

    @property
    def axes(self) -> Axes | None:
        """The axes of what the first layer's features are pooled from."""
        return self._taken[0].axes if self._taken else self._output_axes

    @property
    def field(self) -> str:
        """The key of the model's output that holds the features; empty if it is the main one."""
        return self._field

    @property
    def is_output(self) -> bool:
        """Whether the features are the model's main output, as it is."""
        return not (self._taken or self._field or self._trial.layers[0].pooling)

    @property
    def gives_maps(self) -> bool:
        """Whether the features are pooled from a map that the model returns."""
        is_output = not (self._taken or self._field)
        return is_output and main_tensor(self._trial.returned)[0].ndim == 4

    @property
    def head_layer(self) -> Layer | None:
        """The final linear layer, if the features are its input."""
        return self._taken[0] if self._taken and self._takes_input else None

    @property
    def key(self) -> str:
        """Stands for how features are taken from the model, and for what it gave on the trial.

        The latter catches a change to the model that a hash of its content cannot see.
        """
        taken = [(layer.module, layer.call, layer.axes) for layer in self._taken]
        how = (self._has_features, self._takes_input, self._pool, self._precision, self._is_fused)
        output = (callable(self._output) or self._output, self._field, self._output_axes)
        return digest(taken, how, output, self.decoder, self.head, *_tensors_of(self._trial))

    def repeats_trial(self, trial: Batch) -> bool:
        """Whether the model still gives what it first gave for `trial`, up to rounding."""
        return are_alike(_tensors_of(self._run(_copied(trial))), _tensors_of(self._trial))

    def _test_independence(self, trial: Batch, first_output: Any) -> tuple[str, ...]:
        """Refuse a random model. Returns a note if an image's answer depends on its batch."""
        expected = all_tensors(self._trial.returned)
        if not are_alike(all_tensors(first_output), expected):
            raise ValueError(
                "The model is random: it gave two different answers for the same images, and that "
                "would be blamed on the transform. Switch off its dropout, sampling or "
                "augmentation; a function must call eval() on the modules that it uses."
            )
        if is_detection(self._trial.returned) and isinstance(self._trial.returned, list):
            return ()  # Its rows are boxes, even if there are as many as images.
        if len(trial) < 2 or not expected or any(e.shape[:1] != (len(trial),) for e in expected):
            return ()
        first = trial[[0] * len(trial)] if isinstance(trial, Tensor) else trial[:1] * len(trial)
        twins = all_tensors(self._run(_copied(first)).returned)
        if are_alike([each[:1] for each in twins], [each[:1] for each in expected], 1e-3):
            return ()
        return (
            "The model's answer for an image depends on the others in its batch, as with batch "
            "statistics. Its numbers here hold only for batches like ours.",
        )

    def _try_fusion(self, trial: Batch) -> bool:
        """Switch to a faster form of a large CNN, if it gives the same on the trial."""
        model = self._model
        convolves = any(type(part) is nn.Conv2d for part in submodules(model.call).values())
        if not (self.is_large and convolves and self._dtype == torch.float32) or model.shared:
            return False
        assert isinstance(model.call, nn.Module)
        with suppress(Exception):  # A model may depend on its layout or its parts in any way.
            taken = {layer.module for layer in (*self._taken, self.head) if layer}
            self._call = fuse_conv_bn(model.call, self._sent(trial), taken)
            if self.repeats_trial(trial):
                return True
        self._call = model.call
        return False

    def _place(self, layers: list[Layer]) -> str:
        if not layers:
            return "the model's output"
        names = ", ".join(repr(layer.name) for layer in layers)
        return f"the {'input' if self._takes_input else 'output'} of {names}"

    def _sent(self, inputs: Batch) -> Batch:
        """`inputs` as the model needs them. They count as passes."""
        self.passes += len(inputs)
        return _cast(inputs, self._device, self._dtype)

    @contextmanager
    def _first_passes(self) -> Iterator[None]:
        guard = nullcontext() if self._model.is_known else refusing_to_train(self._model)
        with self._model.evaluating(), guard:
            yield

    def _try_on(self, trial: Batch, device: torch.device) -> None:
        weight = first_weight(self._model.module)
        inputs = _cast(_copied(trial), device, self._dtype if weight is None else weight.dtype)
        with self._first_passes():
            self._call(inputs)

    def _picked(self, output: Any) -> Any:
        return self._fetched(picked(output, self._output))

    def _fetched(self, output: Any) -> Any:
        """If our own work is on the CPU, all that a model gives must come there."""
        if self._model.device != CPU or all(each.is_cpu for each in all_tensors(output)):
            return output
        return pytree.tree_map_only(Tensor, Tensor.cpu, output)

    def _trace(self, trial: Batch) -> Trace:
        try:
            with self._first_passes():
                traced = trace(self._call, self._sent(_copied(trial)), self._picked)
            logits = {layer: self._fetched(each) for layer, each in traced.linear_outputs.items()}
            return replace(traced, linear_outputs=logits)
        except Exception as error:  # A model may raise anything.
            if is_out_of_memory(error):
                raise
            if isinstance(self._model, FunctionModel) and isinstance(trial, Tensor):
                error.add_note("It got a tensor. If it takes NumPy arrays, pass from_numpy(model).")
            if type(error) not in (RuntimeError, AssertionError) or not isinstance(trial, Tensor):
                raise
            raise ValueError(
                f"The model failed on images of shape {tuple(trial.shape[1:])}: {error}\n"
                "If it needs another size, set size=. If it needs other channels, choose among the "
                "images' bands with a preprocess= such as lambda x: x[:, :3]."
            ) from error

    def _run(self, inputs: Batch, points: Tensor | None = None) -> _Pass:
        features: dict[Layer, _LayerFeatures] = {}
        count, at_head = len(inputs), list[Tensor]()
        wanted = {(layer.module, layer.call): layer for layer in self._taken}
        is_elsewhere = bool(self._taken) and not (self._takes_input or self.decoder.has_maps)
        head = self.head if is_elsewhere or points is not None else None

        def on_layer(name: str, call: int, arguments: tuple[Any, ...], output: Any) -> None:
            if layer := wanted.get((name, call)):
                returned = arguments[0] if self._takes_input else output
                features[layer] = self._pooled(returned, count, [layer], layer.axes, points)
            if head and (name, call) == (head.module, head.call):
                if points is None:
                    at_head.append(arguments[0].flatten(1).float().clone())
                else:
                    at_head.extend(at_points(each, points) for each in (arguments[0], output))

        listened = [*self._taken, *filter(None, [head])]
        modules = submodules(self._call) if listened else {}
        hooked = {layer.module: modules[layer.module] for layer in listened}
        with (
            self._model.evaluating(),
            computing_in(self._precision, self._device),
            forward_hooks(hooked, on_layer),
        ):
            output = self._picked(self._call(self._sent(inputs)))
        if skipped := [layer for layer in self._taken if layer not in features]:
            raise ValueError(
                f"The model skipped {self._place(skipped)} for some images. Choose a layer that "
                "always runs."
            )
        layers = [self._fetched(features[layer]) for layer in self._taken]
        if self._has_features and not layers:
            main = {self._field: output[self._field]} if self._field else output
            own = self.decoder.features_of(output, getattr(inputs, "shape", ()), points)
            layers = [
                self._pooled(main, count, [], self._output_axes, points)
                if own is None
                else _LayerFeatures(own, "", self.decoder.pooling)
            ]
        return _Pass(layers, output, self._fetched(torch.cat(at_head, -1)) if at_head else None)

    def _pooled(
        self,
        returned: Any,
        count: int,
        layers: list[Layer],
        axes: Axes | None,
        points: Tensor | None,
    ) -> _LayerFeatures:
        tensor, field = main_tensor(returned)
        if axes is None or tensor.shape[axes.batch : axes.batch + 1] != (count,):
            raise ValueError(
                f"For {count} images, {self._place(layers)} has shape {tuple(tensor.shape)}. It "
                "must have one row for each image."
            )
        if self.decoder.has_maps:
            if layers and tensor.ndim != 4:
                raise ValueError(
                    f"This task takes features from a map, and {self._place(layers)} is "
                    f"none: it has shape {tuple(tensor.shape)}. Choose another layer=."
                )
            maps = as_maps(tensor, has_channels_last(self._pool, axes)).detach()
            values = maps.float().mean((2, 3)) if points is None else at_points(maps, points)
            return _LayerFeatures(values, field, self.decoder.pooling)
        values, pooling = pooled(tensor, self._pool, axes)
        return _LayerFeatures(values.detach(), field, pooling)


def _is_sealed(module: nn.Module | None) -> bool:
    return isinstance(module, torch.jit.ScriptModule | torch.fx.GraphModule | FixedBatch)


def first_non_finite_row(features: Tensor) -> int | None:
    """The first row of `features` (n, d) with NaN or infinity in it; None if there is none."""
    if features.sum().isfinite():
        return None
    broken = ~features.isfinite().all(1)
    return int(broken.nonzero()[0]) if broken.any() else None


def _first_row_with_nan(output: Any, count: int) -> int | None:
    """The first of `count` items whose `output` holds NaN, or 0 if it has no rows; else None."""
    has_items = isinstance(output, list) and len(output) == count
    for row, part in enumerate(output if has_items else [output]):
        if any(isinstance(leaf, float) and math.isnan(leaf) for leaf in pytree.tree_leaves(part)):
            return row
        # The sum is NaN also where both infinities meet, but it takes no memory.
        for tensor in (each for each in all_tensors(part) if each.sum().isnan()):
            if len(places := tensor.isnan().nonzero()):
                return int(places[0, 0]) if not has_items and tensor.shape[:1] == (count,) else row
    return None


def _cast(batch: Batch, device: torch.device, dtype: torch.dtype | None) -> Batch:
    if not isinstance(batch, Tensor):
        return batch
    return batch.to(device, dtype if batch.is_floating_point() else None)


def _copied(batch: Batch) -> Batch:
    """A copy for a model, which may change its inputs."""
    return batch.clone() if isinstance(batch, Tensor) else list(map(copy.deepcopy, batch))


def _own_copy(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    return value.copy() if isinstance(value, np.ndarray) else value


def _tensors_of(forward: _Pass) -> list[Tensor]:
    return [*(layer.values for layer in forward.layers), *all_tensors(forward.returned)]


def are_alike(found: list[Tensor], expected: list[Tensor], share: float = 1e-4) -> bool:
    """Whether each tensor is the expected one, to a `share` of that one's largest finite number."""
    if [each.shape for each in found] != [each.shape for each in expected]:
        return False
    for first, second in zip(found, expected, strict=True):
        rounding = torch.finfo(second.dtype).eps if second.is_floating_point() else 0
        first, second = (
            each.detach().cpu().double().nan_to_num(0, 0, 0) for each in (first, second)
        )
        allowed = max(share, 4 * rounding)
        if second.numel() and (first - second).abs().max() > allowed * second.abs().max():
            return False
    return True
