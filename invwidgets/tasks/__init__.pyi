from .classification import Classification as Classification
from .detection import Detection as Detection
from .embedding import Embedding as Embedding
from .multilabel import MultiLabel as MultiLabel
from .regression import Regression as Regression
from .retrieval import Retrieval as Retrieval
from .segmentation import Segmentation as Segmentation
from .verification import Verification as Verification

NAMES: dict[str, str]
