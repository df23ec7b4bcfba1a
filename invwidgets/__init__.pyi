# The public names. Type checkers read this file, and __init__.py imports each on first use.

from . import tasks as tasks, testing as testing
from .api import (
    analyze as analyze,
    analyze_features as analyze_features,
    load as load,
)
from .audits.api import audit as audit
from .checks.api import check as check
from .checks.preview import preview as preview
from .layerwise.api import compare_models as compare_models, depth_profile as depth_profile
from .models.adapters.numpy import from_numpy as from_numpy
from .models.names import builtin_models as builtin_models
from .repairs.api import rank_features as rank_features, repair as repair
from .result import Result as Result
from .similarity.cka import cka as cka
from .similarity.inference import cka_interval as cka_interval, cka_test as cka_test
from .similarity.streaming import StreamingCKA as StreamingCKA
from .similarity.subspaces import procrustes as procrustes, pwcca as pwcca, svcca as svcca
from .sparse.estimator import SparseLinearClassifier as SparseLinearClassifier
from .sparse.fit import sparse_path as sparse_path
from .surveys.run import survey as survey
from .surveys.survey import Survey as Survey, load_survey as load_survey
from .transforms.builtin import (
    blur as blur,
    brightness as brightness,
    camera as camera,
    contrast as contrast,
    flip as flip,
    gamma as gamma,
    hue as hue,
    jpeg as jpeg,
    motion_blur as motion_blur,
    noise as noise,
    occlusion as occlusion,
    perspective as perspective,
    resolution as resolution,
    rotation as rotation,
    scaling as scaling,
    shear as shear,
    translation as translation,
    white_balance as white_balance,
)
from .transforms.conditions import conditions as conditions
from .transforms.sweep import Sweep as Sweep
from .widgets.explore import explore as explore
from .widgets.pair import explore_pair as explore_pair
from .widgets.repair import explore_repair as explore_repair
from .widgets.workbench.widget import explore_audit as explore_audit
from .workshop.demos.playground import playground as playground
from .workshop.demos.point_clouds import point_clouds as point_clouds
from .workshop.gallery.widget import gallery as gallery
from .workshop.ratings.ratings import load_ratings as load_ratings
from .workshop.ratings.widget import rating_study as rating_study
from .workshop.zoo.training import repository_model as repository_model

__version__: str
