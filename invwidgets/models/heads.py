"""Finds where a model's output holds scores for classes, from one trial pass."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from invwidgets.models.layers import Layer, Trace
from invwidgets.models.outputs import Field, main_field, main_tensor, tensor_at, tensor_fields

# What a model may apply to its last linear layer without changing which class wins.
_Activations = tuple[Callable[[Tensor], Tensor], ...]
_OF_EACH_LOGIT: _Activations = (lambda logits: logits, torch.sigmoid, functional.logsigmoid)
_OF_ALL_LOGITS: _Activations = (lambda row: row.softmax(-1), lambda row: row.log_softmax(-1))


_OVERSHOOT = 0.25


@dataclass(frozen=True, kw_only=True)
class ScoreOutput:
    """The part of a model's output that may be a head's scores."""

    field: Field
    is_main: bool  # whether it is the output's main tensor
    width: int  # one logit stands for two classes
    # Why it is taken for scores: the user or the model's library says so, it has the shape of the
    # last linear layer, or it merely has one column for each class.
    evidence: Literal["stated", "linear", "shape"]
    producer: Layer | None  # the linear layer whose output it is, up to an activation
    threshold: float | None  # for one logit from a `producer`: above this, the second class wins

    @property
    def classes(self) -> int:
        """How many classes it tells apart."""
        return max(2, self.width)


def final_linear(trace: Trace) -> Layer | None:
    """The last linear layer, if the output has its shape. The default features are its input.

    A backbone without a head may well end in a block that holds linear layers.
    """
    last = next((layer for layer in reversed(trace.layers) if layer.linear), None)
    with suppress(TypeError, ValueError):
        shape = tuple(main_tensor(trace.output)[0].shape[1:]) or (1,)
        return last if last and len(shape) == 1 and shape == last.shape else None
    return None


def find_scores(trace: Trace, count: int, classes: int, stated: bool) -> ScoreOutput | None:
    """The scores in the output for `count` images; None if nothing in it can be.

    Args:
        classes: How many the head is expected to have; 0 if that is unknown.
        stated: Whether the model is known to be a classifier.
    """
    main: Any = ...
    with suppress(TypeError, ValueError):
        main = main_field(trace.output)
    found: list[tuple[tuple[bool, ...], ScoreOutput]] = []
    for field in tensor_fields(trace.output):
        tensor = tensor_at(trace.output, field)
        # A 1 × 1 convolution leaves two axes of length one behind.
        if tensor.shape[:1] != (count,) or any(side != 1 for side in tensor.shape[2:]):
            continue
        scores = tensor.reshape(count, -1).float()
        producer, threshold = _producer(trace, scores)
        fits = max(2, scores.shape[1]) == classes
        from_linear = producer is not None or (field == main and final_linear(trace) is not None)
        if stated or fits or (from_linear and not _has_unit_length(scores)):
            output = ScoreOutput(
                field=field,
                is_main=field == main,
                width=scores.shape[1],
                evidence="stated" if stated else "linear" if from_linear else "shape",
                producer=producer,
                threshold=threshold,
            )
            found.append(((field == "logits", fits, from_linear, field == main), output))
    return max(found, key=lambda each: each[0])[1] if found else None


def as_logits(output: Any, threshold: float = 0) -> Tensor:
    """A head's output as (n, classes). A single score stands for two, the first with a logit of 0.

    Its `threshold` tells a logit (0) from a probability (a half) and from that one's logarithm.
    """
    scores = main_tensor(output)[0]
    scores = scores.reshape(len(scores), -1)
    if scores.shape[1] > 1:
        return scores
    if threshold:
        scores = (scores if threshold > 0 else scores.exp()).logit(1e-7)
    return functional.pad(scores, (1, 0))


def are_probabilities(scores: Tensor) -> bool:
    """Whether some of a model's `scores` lie from 0 to 1, and so are no logits.

    A smooth enlarging may have taken a few of them a little outside.
    """
    excess = (scores.detach().float() - 0.5).abs().sub(0.5).clamp(min=0)
    overshoots = excess.max() <= _OVERSHOOT and excess.mean() <= _OVERSHOOT / 12
    return bool(excess.max() == 0 or (overshoots and scores.max() > 0.75))


def check_probabilities(scores: Tensor) -> None:
    """Refuse `scores` that contradict earlier ones, which were taken for probabilities."""
    if (farthest := scores.flatten()[(scores - 0.5).abs().argmax()]).sub(0.5).abs() > 1:
        raise ValueError(
            "The model's first outputs lay from 0 to 1, and were taken for probabilities, but now "
            f"it gives {farthest:.3g}. Give the task an output= that makes probabilities of them, "
            "such as output=torch.sigmoid for logits."
        )


def is_detection(output: Any) -> bool:
    """Whether `output` holds boxes, for the batch or for each image."""
    first = output[0] if isinstance(output, list | tuple) and output else output
    if isinstance(first, Mapping):
        return any("box" in str(key).lower() for key in first)
    return getattr(first, "boxes", None) is not None


def _producer(trace: Trace, scores: Tensor) -> tuple[Layer | None, float | None]:
    """The linear layer that gave `scores`, and what its activation makes of a logit of 0."""
    for layer, logits in reversed(trace.linear_outputs.items()):
        if logits.shape == scores.shape:
            # The softmax of one logit is always 1, which a saturated probability would match.
            for activation in _OF_EACH_LOGIT + (_OF_ALL_LOGITS if scores.shape[1] > 1 else ()):
                activated = activation(logits.to(scores))
                same_side = (activated.sign() * scores.sign() >= 0).all() or scores.shape[1] > 1
                if same_side and torch.allclose(activated, scores, rtol=1e-2, atol=1e-6):
                    return layer, float(activation(torch.zeros(1)))
    return None, None


def _has_unit_length(rows: Tensor) -> bool:
    """Whether `rows` are normalized, as embeddings are. Probabilities are never negative."""
    lengths = rows.norm(dim=1)
    return bool((rows < 0).any()) and torch.allclose(lengths, torch.ones_like(lengths), atol=1e-3)
