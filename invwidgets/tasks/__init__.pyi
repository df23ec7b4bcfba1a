from .classification import Classification as Classification
from .embedding import Embedding as Embedding
from .segmentation import Segmentation as Segmentation
from .verification import Verification as Verification

NAMES: dict[str, str]
