"""What detectors return, as boxes with their scores and labels; and models that wrap one."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from invwidgets.models.preprocessing import OutputNames
from invwidgets.transforms.photometric import as_bytes

# Gives each image's dict, from a model's output and the (height, width) of its inputs.
Postprocess: TypeAlias = Callable[[Any, tuple[int, int]], Any]

KEYS = ("boxes", "scores", "labels")
CONTRACT = (
    "A detector must return a dict for each image, with 'boxes' (corners, in the pixels that it "
    "was given), 'scores' and 'labels'; or one such dict for the batch. The task's output= can "
    "make those of anything else."
)
_LOWEST_CONFIDENCE = 0.001  # at which ultralytics measures its own mAP


def input_size(shape: Sequence[int]) -> tuple[int, int]:
    """The (height, width) of a batch of images, whose channels may come last."""
    is_last = shape[3] in (1, 3) and shape[1] not in (1, 3)
    return (shape[1], shape[2]) if is_last else (shape[2], shape[3])


def detections_of(
    output: Any, shape: Sequence[int], postprocess: Postprocess | None = None
) -> list[dict[str, Any]]:
    """A dict with the `KEYS` for each image of a batch of that `shape`."""
    if postprocess and isinstance(output, Mapping) and "boxes" not in output:
        output = postprocess(output, input_size(shape))
    if isinstance(output, Mapping) and set(KEYS) <= set(output):
        is_single = shape[0] == 1 and getattr(output["boxes"], "ndim", 3) == 2
        parts = zip(*([output[key]] if is_single else output[key] for key in KEYS), strict=False)
        output = [dict(zip(KEYS, each, strict=True)) for each in parts]
    found = list(map(_as_dict, output)) if isinstance(output, list | tuple) else [output]
    for each in found:
        if not (isinstance(each, Mapping) and set(KEYS) <= set(each)):
            what = f"the keys {list(each)}" if isinstance(each, Mapping) else type(each).__name__
            raise ValueError(f"The model returns {what}. {CONTRACT}")
    if len(found) != shape[0]:
        raise ValueError(
            f"For {shape[0]} images, the model returns {len(found)} answers. {CONTRACT}"
        )
    return [{key: each[key] for key in KEYS} for each in found]


def is_ultralytics(model: object) -> bool:
    """Whether `model` is what `ultralytics.YOLO` makes, as against the network inside that."""
    return any(
        (kind.__module__, kind.__name__) == ("ultralytics.engine.model", "Model")
        for kind in type(model).__mro__
    )


def names_of_ultralytics(model: Any) -> OutputNames:
    """The classes of such a model."""
    return tuple((str(name),) for _, name in sorted(model.model.names.items()))


class Predicting(nn.Module):
    """An ultralytics model as a function of a batch. It resizes and pads in its own way."""

    def __init__(self, model: Any, device: torch.device) -> None:
        super().__init__()
        # Its `train` starts a training, so it must not be among the submodules.
        vars(self)["yolo"], self._device = model, device
        self.forward(torch.zeros(1, 3, 64, 64))  # The first call sets up the network that runs.
        self.network, self.output_names = model.predictor.model, names_of_ultralytics(model)

    def forward(self, images: Tensor) -> list[dict[str, Any]]:
        pictures = as_bytes(images.expand(-1, 3, -1, -1).flip(1)).transpose(0, 2, 3, 1)
        results = vars(self)["yolo"].predict(
            list(np.ascontiguousarray(pictures)),
            conf=_LOWEST_CONFIDENCE,
            device=self._device,
            verbose=False,
            save=False,
        )
        return list(map(_as_dict, results))

    def __reduce__(self) -> tuple[Any, ...]:
        """Its predictor holds a lock, so a copy sets up its own."""
        model = copy.copy(vars(self)["yolo"])
        model.predictor = None
        return Predicting, (model, self._device)


class WithThreshold(nn.Module):
    """A detector whose confidences are stretched, so that `threshold` falls on `usual`.

    Their order stays, and so does the mAP. Users pickle it, so it keeps its names.
    """

    def __init__(
        self,
        detector: nn.Module,
        postprocess: Postprocess | None,
        output_names: OutputNames | None,
        threshold: float,
        usual: float,
    ) -> None:
        super().__init__()
        self.detector, self.postprocess, self.output_names = detector, postprocess, output_names
        self.threshold, self.usual = threshold, usual

    def forward(self, images: Tensor) -> list[dict[str, Any]]:
        found = detections_of(self.detector(images), images.shape, self.postprocess)
        return [each | {"scores": self._stretched(each["scores"])} for each in found]

    def _stretched(self, given: Any) -> Tensor:
        scores = torch.as_tensor(given).float()
        above = self.usual + (scores - self.threshold) * (1 - self.usual) / (1 - self.threshold)
        return torch.where(scores >= self.threshold, above, scores * self.usual / self.threshold)


def _as_dict(answer: Any) -> Any:
    """ultralytics' `Results` as a dict, and anything else as it is."""
    if not hasattr(boxes := getattr(answer, "boxes", None), "xyxy"):
        return answer
    return {"boxes": boxes.xyxy, "scores": boxes.conf, "labels": boxes.cls.long()}  # type: ignore[union-attr]
