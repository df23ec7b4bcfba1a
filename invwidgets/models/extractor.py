"""Runs a model on batches of preprocessed images, and takes its features and outputs."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from invwidgets.models.fusion import fuse_conv_bn
from invwidgets.models.heads import (
    DETECTOR_REFUSAL,
    ScoreOutput,
    final_linear,
    find_scores,
    is_detection,
)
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
    embedding_field,
    has_channels_last,
    main_tensor,
    pooled,
    tensor_at,
)
from invwidgets.models.wrapper import PreparedModel, move
from invwidgets.options import EMBEDDING_TASKS, ExtractionOptions
from invwidgets.runtime.devices import computing_in, refuse_if_demanded
from invwidgets.runtime.hashing import digest

# A network counts as large if its layers put out this many values for one image.
LARGE_NETWORK_VALUES = 200_000
# A label map holds this where the model's scores are NaN.
NAN_PIXEL = -(2**15)


class ForwardError(ValueError, RuntimeError):
    """torch refused to run the model on these images. Code that expects torch's error sees it."""


class FeatureBatch(NamedTuple):
    """What a model gives for n images."""

    features: Tensor  # (n, d)
    # The head's scores (n, outputs), or a segmenter's label maps (n, height, width); else None.
    outputs: Tensor | None

    @classmethod
    def joined(cls, parts: Sequence["FeatureBatch"]) -> "FeatureBatch":
        """One batch of the images of all `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        outputs = [part.outputs for part in parts if part.outputs is not None]
        features = torch.cat([part.features for part in parts])
        return cls(features, torch.cat(outputs) if outputs else None)

    def to(self, device: torch.device) -> "FeatureBatch":
        """This batch on `device`."""
        outputs = None if self.outputs is None else self.outputs.to(device)
        return FeatureBatch(self.features.to(device), outputs)


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """What is to be taken from each forward pass."""

    # "features" come with the head's scores, if there is a head. The others come without features,
    # and "anything" leaves the output to `Extractor.output`.
    kind: Literal["features", "scores", "label maps", "anything"] = "features"
    # The names of several layers, whose features then lie side by side. An empty sequence takes the
    # model's blocks. None takes the one layer that the options name.
    layers: Sequence[str] | None = None


FEATURES = Wanted()


class _LayerFeatures(NamedTuple):
    """One layer's features, and how they were got from what it returned."""

    values: Tensor  # (n, d)
    field: str  # which part of a tuple or dict they are, in words; empty for a plain tensor
    pooling: str  # how maps or tokens were reduced, in words; empty if they were not


class _Pass(NamedTuple):
    """All that one forward pass gave."""

    layers: list[_LayerFeatures]
    returned: Any


class Extractor:
    """Runs one model, and takes what is `wanted` from each forward pass.

    Creating it runs the model on `trial`, the inputs for a few images, to learn what it is. A model
    whose answers are random is refused.

    Args:
        classes: How many classes the labels hold; 0 without labels.
        raw: Whether the inputs are no images, and so keep their type unless weights need another.

    Attributes:
        layers: All layers of the model that give a row for each image.
        names, widths: Of the layers whose features are taken.
        description: Where the features are taken, in words.
        scores: Where the output holds the head's scores; None without a head.
        map_classes: How many classes a segmenter scores; 0 if it returns labels.
        is_large: Whether the model is a backbone, as against a small network.
        passes: How many images have gone through the model, trials included.
        notes: What the trials showed that the user should beware of.
    """

    def __init__(
        self,
        model: PreparedModel,
        trial: Tensor,
        options: ExtractionOptions,
        wanted: Wanted = FEATURES,
        *,
        classes: int = 0,
        raw: bool = False,
    ) -> None:
        self._model, self._pool, self._precision = model, options.pool, "float32"
        self._kind, self.passes = wanted.kind, 0
        self._device, self._dtype = _first_parameter(model.module, trial.device)
        self._dtype = self._dtype or (None if raw else torch.float32)
        names = [options.layer] if options.layer is not None else []
        names = [check_layer_name(name, model.call) for name in wanted.layers or names]

        traced = self._trace(trial)
        if self._kind != "anything" and not names and is_detection(traced.output):
            raise ValueError(DETECTOR_REFUSAL)
        self.layers = [layer for layer in traced.layers if layer.name]
        self.is_large = sum(math.prod(each.shape) for each in self.layers) >= LARGE_NETWORK_VALUES
        self._output_axes = traced.output_axes
        self.scores: ScoreOutput | None = None
        is_embedding = options.task in EMBEDDING_TASKS
        self._embedding_field = embedding_field(traced.output) if is_embedding else None
        if self._kind in ("features", "scores") and wanted.layers is None and not is_embedding:
            self.scores = self._find_scores(traced, len(trial), options, classes)

        self._taken: list[Layer] = []  # With no layer here, the features are the model's output.
        self._takes_input = self._kind == "features" and wanted.layers is None and not names
        if self._takes_input and self._embedding_field:
            self._output_axes = Axes()
        elif self._takes_input:
            head = final_linear(traced)
            # An embedding's last linear layer is its projection, unless it is known to be a head.
            if head and (not is_embedding or model.names_classes(head.shape[0])):
                self._taken = [head]
        elif self._kind == "features":
            self._taken = [find_layer(name, traced.layers) for name in dict.fromkeys(names)]
            self._taken = self._taken or blocks(model.call, self.layers)

        self._trial = self._run(trial.clone())
        self.notes = self._test_independence(trial, traced.output)
        self._is_fused = self._try_fusion(trial)
        if options.precision != self._precision:
            self._precision = options.precision
            self._trial = self._run(trial.clone())
        self.names = tuple(layer.name for layer in self._taken) or ("output",)
        self.widths = [layer.values.shape[1] for layer in self._trial.layers]
        first = self._trial.layers[0][1:] if self._trial.layers else ()
        self.description = ", ".join(filter(None, [self._place(self._taken), *first]))
        self.map_classes, self._map_threshold = 0, 0.0
        if self._kind == "label maps":
            self._read_trial_maps(len(trial))

    def __call__(self, inputs: Tensor) -> FeatureBatch:
        layers, returned = self._run(inputs)
        parts = [layer.values for layer in layers] or [torch.empty(len(inputs), 0)]
        features, outputs = parts[0] if len(parts) == 1 else torch.cat(parts, 1), None
        if self.scores:
            scores = tensor_at(returned, self.scores.field).detach()
            outputs = scores.reshape(len(inputs), -1).to(_widened(scores.dtype), copy=True)
        elif self._kind == "label maps":
            maps = self._maps(returned)
            outputs = torch.stack([self._label_map(each, inputs.shape[2:]) for each in maps])
        return FeatureBatch(features, outputs)

    def output(self, inputs: Tensor) -> Any:
        """What the model returns for `inputs`, as it is."""
        return self._run(inputs).returned

    @property
    def runs_on_cpu(self) -> bool:
        """Whether the model runs on the CPU, whatever device it was meant for."""
        return self._device.type == "cpu"

    @property
    def width(self) -> int:
        """d, the number of features of one image."""
        return sum(self.widths)

    @property
    def axes(self) -> Axes | None:
        """The axes of what the first layer's features are pooled from."""
        return self._taken[0].axes if self._taken else self._output_axes

    @property
    def gives_maps(self) -> bool:
        """Whether the features are pooled from a map that the model returns."""
        is_output = not (self._taken or self._embedding_field)
        return is_output and main_tensor(self._trial.returned)[0].ndim == 4

    @property
    def head_module(self) -> str | None:
        """The name of the final linear layer, if the features are its input."""
        return self._taken[0].module if self._taken and self._takes_input else None

    @property
    def head_gives_scores(self) -> bool:
        """Whether `head_module` alone produces the scores, as against an ensemble's last member."""
        producer = self.scores.producer if self.scores else None
        return self.head_module is not None and producer == self._taken[0]

    @property
    def key(self) -> str:
        """Stands for how features are taken from the model, and for what it gave on the trial.

        The latter catches a change to the model that a hash of its content cannot see.
        """
        taken = [(layer.module, layer.call, layer.axes) for layer in self._taken]
        field = self.scores and (self.scores.field,)
        how = (self._kind, self._takes_input, self._pool, self._precision, self._is_fused, field)
        return digest(taken, how, self._output_axes, *_tensors_of(self._trial))

    def repeats_trial(self, trial: Tensor) -> bool:
        """Whether the model still gives what it first gave for `trial`, up to rounding."""
        return _close(_tensors_of(self._run(trial.clone())), _tensors_of(self._trial))

    def _find_scores(
        self, traced: Trace, count: int, options: ExtractionOptions, classes: int
    ) -> ScoreOutput | None:
        model, given = self._model, options.head_classes
        stated = options.task == "classification" or given is not None
        if model.has_head is False and not stated:
            return None
        expected = classes if given is None or isinstance(given, Mapping) else len(given)
        found = find_scores(traced, count, expected, stated or model.has_head is True)
        if (found is None or found.evidence != "stated") and model.output_names:
            named = find_scores(traced, count, len(model.output_names), stated=True)
            return named if named and model.names_classes(named.width) else found
        return found

    def _test_independence(self, trial: Tensor, first_output: Any) -> tuple[str, ...]:
        """Refuse a random model. Returns a note if an image's answer depends on its batch."""
        expected = all_tensors(self._trial.returned)
        if not _close(all_tensors(first_output), expected):
            raise ValueError(
                "The model is random: it gave two different answers for the same images, and that "
                "would be blamed on the transform. Switch off its dropout, sampling or "
                "augmentation; a function must call eval() on the modules that it uses."
            )
        if len(trial) < 2 or not expected or any(e.shape[:1] != (len(trial),) for e in expected):
            return ()
        twins = all_tensors(self.output(trial[[0] * len(trial)]))
        if _close([each[:1] for each in twins], [each[:1] for each in expected], 1e-3):
            return ()
        return (
            "The model's answer for an image depends on the others in its batch, as with batch "
            "statistics. Its numbers here hold only for batches like ours.",
        )

    def _try_fusion(self, trial: Tensor) -> bool:
        """Switch to a faster form of a large CNN, if it gives the same on the trial."""
        model = self._model
        convolves = any(type(part) is nn.Conv2d for part in submodules(model.call).values())
        if not (self.is_large and convolves and self._dtype == torch.float32) or model.shared:
            return False
        assert isinstance(model.call, nn.Module)
        with suppress(Exception):  # A model may depend on its layout or its parts in any way.
            taken = {layer.module for layer in self._taken}
            self._model = replace(model, call=fuse_conv_bn(model.call, self._sent(trial), taken))
            if self.repeats_trial(trial):
                return True
        self._model = model
        return False

    def _place(self, layers: list[Layer]) -> str:
        if not layers:
            return "the model's output"
        names = ", ".join(repr(layer.name) for layer in layers)
        return f"the {'input' if self._takes_input else 'output'} of {names}"

    def _sent(self, inputs: Tensor) -> Tensor:
        """`inputs` as the model needs them. They count as passes."""
        self.passes += len(inputs)
        return inputs.to(self._device, self._dtype if inputs.is_floating_point() else None)

    def _trace(self, trial: Tensor) -> Trace:
        try:
            with self._model.evaluating():
                return trace(self._model.call, self._sent(trial.clone()))
        except Exception as error:  # A model may raise anything.
            if self._device.type == "cuda" and not (self._model.shared and self._model.module):
                return self._trace_on_cpu(trial, error)
            if type(error) not in (RuntimeError, AssertionError):
                raise
            raise ForwardError(
                f"The model failed on images of shape {tuple(trial.shape[1:])}: {error}\n"
                "If it needs another size, set size=. If it needs other channels, choose among the "
                "images' bands with a preprocess= such as lambda x: x[:, :3]."
            ) from error

    def _trace_on_cpu(self, trial: Tensor, error_on_gpu: Exception) -> Trace:
        """Keep the model on the CPU from now on. If it fails there too, that error is raised."""
        self._device, module = torch.device("cpu"), self._model.module
        if module is not None:
            move(module, self._device)
        traced = self._trace(trial)
        if module is not None:  # A function cannot be moved, so nobody expects that of it.
            refuse_if_demanded(self._model.device, "the model", error_on_gpu)
        return traced

    def _run(self, inputs: Tensor) -> _Pass:
        features: dict[Layer, _LayerFeatures] = {}
        wanted = {(layer.module, layer.call): layer for layer in self._taken}

        def on_layer(name: str, call: int, arguments: tuple[Any, ...], output: Any) -> None:
            if layer := wanted.get((name, call)):
                returned = arguments[0] if self._takes_input else output
                features[layer] = self._pooled(returned, len(inputs), [layer], layer.axes)

        modules = submodules(self._model.call) if self._taken else {}
        hooked = {layer.module: modules[layer.module] for layer in self._taken}
        with (
            self._model.evaluating(),
            computing_in(self._precision, self._device),
            forward_hooks(hooked, on_layer),
        ):
            output = self._model.call(self._sent(inputs))
        if skipped := [layer for layer in self._taken if layer not in features]:
            raise ValueError(
                f"The model skipped {self._place(skipped)} for some images. Choose a layer that "
                "always runs."
            )
        layers = [features[layer] for layer in self._taken]
        if self._kind == "features" and not layers:
            field = self._embedding_field
            main = {field: output[field]} if field else output
            layers = [self._pooled(main, len(inputs), [], self._output_axes)]
        return _Pass(layers, output)

    def _pooled(
        self, returned: Any, count: int, layers: list[Layer], axes: Axes | None
    ) -> _LayerFeatures:
        tensor, field = main_tensor(returned)
        if axes is None or tensor.shape[axes.batch : axes.batch + 1] != (count,):
            raise ValueError(
                f"For {count} images, {self._place(layers)} has shape {tuple(tensor.shape)}. It "
                "must have one row for each image."
            )
        values, pooling = pooled(tensor, self._pool, axes)
        return _LayerFeatures(values.detach(), field, pooling)

    def _read_trial_maps(self, count: int) -> None:
        """Settle how many classes a segmenter has, and what a single channel of scores means."""
        tensor = main_tensor(self._trial.returned)[0]
        if tensor.ndim not in (3, 4) or len(tensor) != count:
            raise ValueError(
                "A segmenter must return scores (n, classes, height, width) or labels (n, height, "
                f"width), but for {count} images this gives {tuple(tensor.shape)}. Choose another "
                "task=, or wrap the model in a function that returns one of those."
            )
        maps = self._maps(self._trial.returned)
        if maps.shape[1] > 1 or maps.is_floating_point():
            self.map_classes = max(2, maps.shape[1])
            self._map_threshold = 0.5 if maps.min() >= 0 and maps.max() <= 1 else 0.0
        whole_numbers = bool((maps == maps.round()).all()) if maps.is_floating_point() else False
        if maps.shape[1] == 1 and whole_numbers and maps.min() >= 0 and maps.max() > 1:
            raise ValueError(
                "The segmenter returns one channel of floats that look like class numbers. Return "
                "them as integers, with .long(), or return a channel of scores for each class."
            )

    def _maps(self, returned: Any) -> Tensor:
        """A segmenter's output as (n, channels, height, width)."""
        maps = main_tensor(returned)[0].detach()
        if maps.ndim == 3:
            return maps[:, None]
        last = has_channels_last(self._pool, self._output_axes or Axes())
        return maps.movedim(-1, 1) if last else maps

    def _label_map(self, maps: Tensor, size: Sequence[int]) -> Tensor:
        """The class of each pixel (height, width), from one image's `maps` at any size."""
        resizes = len(size) == 2 and maps.shape[1:] != size
        if self.map_classes == 0:
            labels = maps.float()
            if resizes:
                labels = functional.interpolate(labels[None], size, mode="nearest-exact")[0]
            return labels[0].short()
        scores = maps.float()
        if resizes:
            scores = functional.interpolate(scores[None], size, mode="bilinear")[0]
        best, labels = scores.max(0)
        if len(scores) == 1:
            labels = best > self._map_threshold
        return labels.short().masked_fill_(best.isnan(), NAN_PIXEL)


def _first_parameter(
    model: nn.Module | None, otherwise: torch.device
) -> tuple[torch.device, torch.dtype | None]:
    """The device and type of the model's weights, which its inputs must share."""
    for parameter in () if model is None else model.parameters():
        if parameter.is_floating_point():
            return parameter.device, parameter.dtype
    return otherwise, None


def _widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def _tensors_of(forward: _Pass) -> list[Tensor]:
    return [*(layer.values for layer in forward.layers), *all_tensors(forward.returned)]


def _close(found: list[Tensor], expected: list[Tensor], share: float = 1e-4) -> bool:
    """Whether each tensor is the expected one, to a `share` of that one's largest finite number."""
    if [each.shape for each in found] != [each.shape for each in expected]:
        return False
    for first, second in zip(found, expected, strict=True):
        rounding = torch.finfo(second.dtype).eps if second.is_floating_point() else 0
        first, second = (each.detach().double().nan_to_num(0, 0, 0) for each in (first, second))
        allowed = max(share, 4 * rounding)
        if second.numel() and (first - second).abs().max() > allowed * second.abs().max():
            return False
    return True
