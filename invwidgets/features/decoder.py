"""What a task takes from a forward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from torch import Tensor

from invwidgets.modalities.base import Modality
from invwidgets.models.adapters.base import Adapter
from invwidgets.models.heads import final_linear
from invwidgets.models.layers import Layer, Trace
from invwidgets.models.outputs import main_tensor
from invwidgets.options import StudyOptions


@dataclass(frozen=True)
class Trial:
    """A forward pass on the first `count` items, and what it was made with."""

    trace: Trace
    count: int
    model: Adapter
    inputs: Modality
    options: StudyOptions


@dataclass(frozen=True)
class Decoder:
    """Turns a model's output into what is cached and scored; this one takes its main tensor.

    Its repr is part of the cache's key, so a subclass keeps what the trial settled in its fields.
    """

    scores_features: ClassVar[bool] = False  # whether the features are what is scored
    # If False, what `decode` gives is no tensor or list with a row for each item.
    has_rows: ClassVar[bool] = True
    has_maps: ClassVar[bool] = False  # whether features are taken at single places of a map
    pooling: ClassVar[str] = ""  # at which, in words

    def select(self, output: Any) -> Any:
        """The part of a model's `output` that is scored, which must hold no NaN."""
        return main_tensor(output)[0]

    def decode(self, selected: Any, shape: tuple[int, ...]) -> Any:
        """What is kept of that part, for inputs of that `shape`."""
        return selected

    def feature_layer(self) -> str | None:
        """The name of the layer whose output is the default features, if the task chooses one."""
        return None

    def features_of(
        self, output: Any, shape: tuple[int, ...], points: Tensor | None
    ) -> Tensor | None:
        """The features of a model without layers, if its output is no tensor to take them from."""
        return None

    def feature_source(self, trial: Trial) -> Layer | str | None:
        """The layer whose input is the default features, or else the output's field; or None."""
        return final_linear(trial.trace)

    def head(self, trial: Trial) -> Layer | None:
        """The last layer of the model's own head, which a refit replaces; None if it has none."""
        return None


class FeaturesOnly(Decoder):
    """Takes nothing from the output."""

    def select(self, output: Any) -> Any:
        return None


class Decoding(Protocol):
    """The part of a task that a forward pass needs."""

    @property
    def output(self) -> int | str | Callable[[Any], Any] | None:
        """What picks from the model's output."""

    def decoder(self, trial: Trial) -> Decoder:
        """How outputs like the trial's are decoded."""
