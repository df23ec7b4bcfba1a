"""Writes a repaired model to a file that needs no invwidgets, and checks that it reads back."""

import copy
import io
import json
import warnings
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from invwidgets.models.checkpoints import SEEN_ATTRIBUTE
from invwidgets.models.detectors import WithThreshold
from invwidgets.models.outputs import main_tensor
from invwidgets.models.wrapper import FixedBatch, move
from invwidgets.runtime.devices import within_cores
from invwidgets.validation import Array

FORMAT, VERSION = "invwidgets repair", 1
_TOLERANCE = 1e-4  # of the largest output


@dataclass(frozen=True, eq=False, kw_only=True)
class Shipment:
    """What a file needs beside the model."""

    inputs: Any  # a few images as the model takes them, on the CPU; they are not written
    preprocessing: str  # in words
    classes: tuple[str, ...]
    seen: Array  # the fingerprints of the images that the repair has seen
    weight_shapes: dict[str, torch.Size] | None = None  # of the original, if it is a module
    threshold: float | None = None  # from which a detector's boxes count

    @property
    def instructions(self) -> str:
        """How to use the file, in words."""
        if self.threshold is None:
            return self.preprocessing
        return (
            f"Keep the boxes whose confidence is at least {self.threshold:g}. {self.preprocessing}"
        )

    @property
    def description(self) -> str:
        """The JSON that goes into the file."""
        content = {"format": FORMAT, "version": VERSION, "preprocessing": self.preprocessing}
        content |= {} if self.threshold is None else {"min_confidence": self.threshold}
        return json.dumps(content | {"classes": self.classes})


class _Scores(nn.Module):
    """A model that returns a plain tensor, since a library's own type needs that library."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return main_tensor(self.model(images))[0]


def file_content(model: nn.Module, shipment: Shipment, suffix: str) -> bytes:
    """The bytes of a file with that `suffix`, once they are shown to give the model's outputs."""
    writers = {".pt2": _exported, ".onnx": _onnx, ".safetensors": _weights}
    if shipment.threshold is not None:
        return _of_detector(model, shipment, suffix)
    if suffix not in writers:
        raise ValueError(
            'End the name with ".pt2" or ".onnx" for the whole model, or with ".safetensors" for '
            "its weights."
        )
    if not isinstance(shipment.inputs, Tensor):
        raise ValueError("Such a file takes only tensors. Use torch.save(repair.model, path).")
    private = _Scores(move(copy.deepcopy(model), torch.device("cpu"))).eval()
    for tensor in (*private.parameters(), *private.buffers()):
        # torch.export cannot save a tensor that is transposed, or a part of a larger one.
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    # torch.export puts back the flags that it finds, so other work must not restore them meanwhile.
    with warnings.catch_warnings(), within_cores():
        warnings.simplefilter("ignore", FutureWarning)  # torch trips its own deprecations.
        content, loaded = writers[suffix](private, shipment)
    with torch.no_grad():
        for batch in (shipment.inputs[:1], shipment.inputs):
            expected, found = private(batch.clone()), loaded(batch.clone())
            if not (found - expected).abs().max() <= _TOLERANCE * expected.abs().max():
                raise ValueError(
                    f"The {suffix} file would not give the model's outputs, so it was not written. "
                    "Use torch.save(repair.model, path)."
                )
    return content


def _of_detector(model: nn.Module, shipment: Shipment, suffix: str) -> bytes:
    """Its own library runs it, so a file holds only what is new."""
    if suffix != (wanted := ".json" if isinstance(model, WithThreshold) else ".safetensors"):
        what = "a threshold" if wanted == ".json" else "weights for its own architecture"
        raise ValueError(f'This detector\'s repair is {what}. End the name with "{wanted}".')
    if suffix == ".json":
        return shipment.description.encode()
    return _weights(_Scores(move(copy.deepcopy(model), torch.device("cpu"))), shipment)[0]


def _exported(model: _Scores, shipment: Shipment) -> tuple[bytes, Any]:
    # As a buffer, the fingerprints outlast any way of loading. torch cannot save an empty one.
    if len(shipment.seen):
        model.register_buffer(SEEN_ATTRIBUTE, torch.from_numpy(shipment.seen.copy()))
    file, example = io.BytesIO(), torch.zeros_like(shipment.inputs[:2])
    try:
        any_batch = [{0: torch.export.Dim.AUTO}]
        program = torch.export.export(model, (example,), dynamic_shapes=any_batch, strict=False)
        for node in program.graph.nodes:  # Each cast would assert that its tensor is the CPU's.
            if "_assert_tensor_metadata" in str(node.target):
                node.kwargs = {key: each for key, each in node.kwargs.items() if key != "device"}
        torch.export.save(program, file, extra_files={"invwidgets.json": shipment.description})
        loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
        loaded(shipment.inputs[:1].clone())
        loaded(shipment.inputs.clone())
    except Exception as error:  # torch.export has many kinds of its own.
        if any(isinstance(each, torch.jit.ScriptModule | FixedBatch) for each in model.modules()):
            raise ValueError(
                "A repair of TorchScript, or of an export with a limited batch, cannot be saved. "
                "Repair the module that it was made from."
            ) from error
        raise ValueError(
            "torch.export cannot trace this model for any batch size. Save its weights to a "
            f".safetensors file, or use torch.save(repair.model, path). torch says: {error}"
        ) from error
    return file.getvalue(), loaded


def _onnx(model: _Scores, shipment: Shipment) -> tuple[bytes, Any]:
    try:
        import onnxruntime
        import onnxscript  # noqa: F401 (torch's exporter needs it)
    except ImportError as error:
        raise ImportError(
            f'An ONNX file needs {error.name}. Install the extra "onnx", or save a .pt2 file.'
        ) from None
    example, any_batch = torch.zeros_like(shipment.inputs[:2]), [{0: torch.export.Dim("n")}]
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["outputs"]}
    try:
        program = torch.onnx.export(
            model, (example,), dynamic_shapes=any_batch, dynamo=True, verbose=False, **names
        )
        assert program is not None
        proto = program.model_proto
        for node in proto.graph.node:
            del node.metadata_props[:]  # They hold the paths of the user's source files.
        proto.metadata_props.add(key="invwidgets", value=shipment.description)
        proto.metadata_props.add(key=SEEN_ATTRIBUTE, value=shipment.seen.tobytes().hex())
        content = proto.SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        session.run(None, {"images": shipment.inputs.numpy()})
    except Exception as error:  # The exporter and the runtime have many kinds of their own.
        raise ValueError(
            f"This model cannot become an ONNX file. Save a .pt2 file. The cause: {error}"
        ) from error
    return content, lambda batch: torch.from_numpy(session.run(None, {"images": batch.numpy()})[0])


def weight_shapes(model: nn.Module) -> dict[str, torch.Size]:
    """By name. A quantized layer also stores things that are no tensors."""
    return {name: e.shape for name, e in model.state_dict().items() if isinstance(e, Tensor)}


def _weights(model: _Scores, shipment: Shipment) -> tuple[bytes, Any]:
    state = model.model.state_dict()
    if not all(isinstance(each, Tensor) for each in state.values()):
        raise ValueError("Quantized layers do not fit into such a file. Use torch.save instead.")
    if weight_shapes(model.model) != shipment.weight_shapes:
        raise ValueError(
            "This repair has a last layer that the original architecture lacks, so that could not "
            "load its weights. Save it to a .pt2 file."
        )
    tensors = {
        name: value.clone(memory_format=torch.contiguous_format) for name, value in state.items()
    }
    metadata = {"invwidgets": shipment.description, SEEN_ATTRIBUTE: shipment.seen.tobytes().hex()}
    content, loaded = safetensors.torch.save(tensors, metadata), copy.deepcopy(model)
    for parameter in loaded.parameters():
        parameter.detach().zero_()
    loaded.model.load_state_dict(safetensors.torch.load(content))
    return content, loaded
