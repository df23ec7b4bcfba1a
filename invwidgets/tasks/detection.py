"""The task of a detector."""

from dataclasses import dataclass

from invwidgets.data.boxes import has_objects
from invwidgets.data.dataset import Dataset
from invwidgets.data.images import ImageSet
from invwidgets.features.decoder import Decoder, Trial
from invwidgets.modalities.base import Modality
from invwidgets.models.adapters.base import Adapter
from invwidgets.options import StudyOptions
from invwidgets.tasks.base import Framing, Scorer, Task, refuse_what_targets_cannot_follow
from invwidgets.tasks.box_decoder import BoxDecoder
from invwidgets.tasks.box_scorer import DetectionScorer
from invwidgets.tasks.items import ScoredItems
from invwidgets.transforms.sweep import Sweep
from invwidgets.validation import real


@dataclass(frozen=True)
class Detection(Task):
    """An image's score is the F1 of its boxes, whose objects move as the image does.

    Without annotations, its untransformed detections are its objects.

    Args:
        iou: The intersection over union from which a box of the right class finds an object.
        min_confidence: The confidence from which a detection counts.
        output: The index, key or function that gives `boxes`, `scores` and `labels` from what the
            model returns.
    """

    target_kind, cure, takes_head_classes = "boxes", "threshold", True

    iou: float = 0.5
    min_confidence: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("iou", "min_confidence"):
            vars(self)[name] = share = real(name, getattr(self, name))
            if not 0 < share < 1:
                raise ValueError(f"{name} is a share between 0 and 1, not {share:g}. Try 0.5.")

    @property
    def score_name(self) -> str:
        return "F1"

    @staticmethod
    def suits(model: Adapter, data: Dataset, options: StudyOptions) -> bool:
        if has_objects(data):
            return model.has_head is None and model.stated_task in ("", "detection")
        return model.stated_task == "detection" and options.layer is None

    def framing(self, data: Dataset) -> Framing:
        return "own"

    def prepared(self, model: Adapter) -> Adapter:
        return model.as_detector()

    def check_data(self, data: Dataset, count: int) -> None:
        if not isinstance(data, ImageSet):
            raise ValueError('Detection needs images. With layout="raw", pass your own score=.')
        if data.targets is not None and not has_objects(data):
            raise ValueError(
                "The model is a detector, and the format of these targets is not declared. Give "
                "each image a dict with 'labels', and 'boxes' as corners in pixels."
            )

    def check_sweep(self, inputs: Modality, sweep: Sweep) -> tuple[str, ...]:
        refuse_what_targets_cannot_follow(inputs, sweep, "boxes")
        return ()

    def decoder(self, trial: Trial) -> Decoder:
        return BoxDecoder.of(trial)

    def scorer(self, items: ScoredItems) -> Scorer:
        return DetectionScorer(self, items, self.iou, self.min_confidence)
