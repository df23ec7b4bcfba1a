"""ONNX files and sessions, through onnxruntime."""

import os
import sys
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from invwidgets.models.adapters.base import Adapter
from invwidgets.models.adapters.numpy import NumpyFunction
from invwidgets.models.checkpoints import SEEN_ATTRIBUTE
from invwidgets.models.detectors import KEYS
from invwidgets.runtime.hashing import bytes_digest, digest
from invwidgets.runtime.limits import core_limit
from invwidgets.runtime.placement import Placement
from invwidgets.validation import Array

_CUDA = "CUDAExecutionProvider"
_FLOATS = {"float": "float32", "double": "float64"}  # ONNX's other types are named as NumPy's


class OnnxModel(Adapter):
    """It gets its inputs in the size, layout, type and batches that it declares."""

    def __init__(self, model: Any, placement: Placement) -> None:
        super().__init__(model, placement)
        self._session = _open(Path(model), self.device) if _is_path(model) else model
        self.has_own_gpu = _CUDA in self._session.get_providers()
        self._source = self.source_key(model)
        self.is_known, self.call = bool(self._source), NumpyFunction(self._predict)
        inputs = self._session.get_inputs()
        if len(inputs) != 1:
            raise ValueError(
                f"{self.name} has the inputs {[each.name for each in inputs]}, and gets only one "
                "from us. Pass from_numpy(lambda x: session.run(None, {...})), which feeds all."
            )
        self._input, kind = inputs[0].name, inputs[0].type.removeprefix("tensor(").removesuffix(")")
        self._dtype = np.dtype(object if kind == "string" else _FLOATS.get(kind, kind))
        # None stands for an axis of any length.
        self._shape = [
            side if isinstance(side, int) and side > 0 else None for side in inputs[0].shape
        ]
        self._channels_last = len(self._shape) == 4 and _has_channels_last(*self._shape[1:])
        self._gives_boxes = set(KEYS) <= {each.name for each in self._session.get_outputs()}
        # torchvision exports a detector for one image, which has no axis for a batch.
        self._is_unbatched = self._gives_boxes and len(self._shape) == 3
        self._shape[:0] = [1] * self._is_unbatched
        if len(self._shape) == 4:
            _, first, second, third = self._shape
            self.channels, height, width = (
                (third, first, second) if self._channels_last else (first, second, third)
            )
            self.size = (height, width) if height and width else None

    @staticmethod
    def accepts(model: Any) -> bool:
        if _is_path(model):
            return Path(model).suffix.lower() == ".onnx"
        return isinstance(model, getattr(sys.modules.get("onnxruntime"), "InferenceSession", ()))

    @staticmethod
    def source_key(model: Any) -> str:
        """A file's bytes, unless they name the "location" of weights that lie in other files."""
        content = Path(model).read_bytes() if _is_path(model) else None
        return "" if content is None or b"location" in content else bytes_digest(content)

    @cached_property
    def key(self) -> str:
        return digest(self._source, sys.modules["onnxruntime"].__version__, self.has_own_gpu)

    @cached_property
    def seen(self) -> Array:
        stored = self._session.get_modelmeta().custom_metadata_map.get(SEEN_ATTRIBUTE, "")
        return np.frombuffer(bytes.fromhex(stored), "<i8")

    def as_detector(self) -> Adapter:
        other = copy(self)
        other.call = NumpyFunction(self._detect) if self._gives_boxes else self.call
        return other

    def _detect(self, batch: Array) -> list[dict[str, Array]]:
        """Each image goes by itself, since their numbers of boxes differ."""
        found, size = [], (self._shape and self._shape[0]) or 1
        for image in self._typed(self._laid_out(batch)):
            inputs = image if self._is_unbatched else image[None].repeat(size, 0)
            outputs = self._session.run(list(KEYS), {self._input: inputs})
            outputs = [each[0] for each in outputs] if outputs[0].ndim == 3 else outputs
            found.append(dict(zip(KEYS, outputs, strict=True)))
        return found

    def _predict(self, batch: Any) -> Any:
        """The model's only output, or a dict of all by name."""
        if self._is_unbatched:
            return self._detect(batch)
        inputs, count = self._typed(self._laid_out(np.asarray(batch))), len(batch)
        size = (self._shape and self._shape[0]) or count
        rows = np.arange(count + -count % size).clip(max=count - 1)
        parts = [
            self._session.run(None, {self._input: inputs[at]}) for at in rows.reshape(-1, size)
        ]
        outputs = {
            output.name: each[0] if len(rows) == size == count else np.concatenate(each)[:count]
            for output, each in zip(
                self._session.get_outputs(), zip(*parts, strict=True), strict=True
            )
        }
        return outputs if len(outputs) > 1 else next(iter(outputs.values()))

    def _laid_out(self, inputs: Array) -> Array:
        """`inputs` in the declared layout, which a user's `preprocess` may have given them too."""
        moved = [inputs.transpose(0, 2, 3, 1)] if self._channels_last and inputs.ndim == 4 else []
        for each in (*moved, inputs):
            sides = zip(self._shape[1:], each.shape[1:], strict=False)
            if len(self._shape) in (0, each.ndim) and all(a in (None, b) for a, b in sides):
                return each
        declared = ", ".join(str(side or "any") for side in self._shape[1:])
        raise ValueError(
            f"{self.name} takes inputs of shape ({declared}), but they are {inputs.shape[1:]}. "
            "Leave out size=, or pass a preprocess= that gives that shape."
        )

    def _typed(self, inputs: Array) -> Array:
        """`inputs` in the declared type. A model that takes bytes gets white as 255."""
        if inputs.dtype.kind != "f" or self._dtype.kind == "f":
            return inputs.astype(self._dtype, copy=False)
        # Bicubic resampling overshoots a little, and normalized pixels lie much further out.
        if self._dtype != np.uint8 or inputs.min() < -0.5 or inputs.max() > 1.5:
            raise ValueError(
                f"{self.name} takes {self._dtype}, but gets floats from {inputs.min():.3g} to "
                f"{inputs.max():.3g}. Pass a preprocess= that returns that type."
            )
        return (255 * inputs.clip(0, 1)).round().astype(np.uint8)


def _is_path(model: Any) -> bool:
    return isinstance(model, str | os.PathLike)


def _has_channels_last(first: int | None, second: int | None, third: int | None) -> bool:
    """Whether an image's three axes end with its channels, by the lengths that are declared."""
    if (first in (1, 3, 4)) != (third in (1, 3, 4)):
        return third in (1, 3, 4)
    return first == second != third


def _open(path: Path, device: torch.device) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file {path}.")
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise ValueError(f"{path} needs onnxruntime. Run: pip install onnxruntime") from error
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = max(1, round(min(torch.get_num_threads(), core_limit())))
    # Its idle threads would take the cores from the transforms between two passes.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and _CUDA in onnxruntime.get_available_providers():
        providers.insert(0, (_CUDA, {"device_id": device.index, "use_tf32": 0}))
    try:
        return onnxruntime.InferenceSession(path, settings, providers)
    except Exception as error:  # Its errors share no base class.
        raise ValueError(f"onnxruntime cannot open {path}. Export it again. {error}") from error
