"""What the README, the manual and the notebooks of release a1b28c0 show of its interface."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Example:
    """A value to try for an option whose default is not shown, and so may change."""

    value: Any = None


class Call:
    """How a function is shown: the names that go by position, and the defaults of its options."""

    def __init__(self, positional="", /, **options):
        self.positional, self.options = positional.split(), options


ANY = Example()
READING = {"preprocess": None, "size": None, "layout": None, "value_range": None}
READING |= {"pool": "auto", "skip_broken": False, "precision": "float32", "cache": True}
READING |= {"cache_key": None}
SAMPLING = {"samples": None, "seed": 0, "device": "auto"}
MODEL = {"task": "auto", "layer": None, "head_classes": None, **READING}
FITTING = {"groups": None, "l1_ratio": 0.1, "lambdas": 20, "scale": "global", "gain": "auto"}
FITTING |= {"holdout": 0.25, "measure": "cka", **SAMPLING}
LIMITS = {"max_drop": 0.01, "confidence": 0.95}
CHECK = {"top_k": 1, "false_accept": 0.01, "score": None, "min_score": None, "stop_early": True}
CHECK |= {"groups": None, **LIMITS, **MODEL, **SAMPLING}
AUDIT = {"data": None, "sweeps": None, "baseline": None, **CHECK}
LAYERWISE = {"layers": ANY, "measure": "cka", **READING, **SAMPLING}
INPUTS, PROGRESS = {"data": None, "sweep": None}, {"progress": True}
AXIS, SEED = {"axis": "x"}, {"seed": Example(1)}
GEOMETRY = {"border": "fill", "fill": 0, "interpolation": Example("smooth")}
KERNEL = {"kernel": Example("rbf"), "threshold": Example(2)}
CLOUDS = dict.fromkeys(["rotate", "scale", "stretch", "shift", "useless"], Example(2))
CLOUDS |= {"noise": Example(0.1), "outlier": Example(1), "measure": "cka"}


def sweep(low, high, **options):
    return Call("low high steps", low=low, high=high, values=ANY, **options)


SWEEPS = {
    "rotation": sweep(-15, 15, **GEOMETRY),
    "scaling": sweep(0.7, 1.3, **GEOMETRY),
    "translation": sweep(-10, 10, **AXIS, **GEOMETRY),
    "shear": sweep(-15, 15, **AXIS, **GEOMETRY),
    "perspective": sweep(-15, 15, **AXIS, **GEOMETRY),
    "brightness": sweep(0.7, 1.3),
    "contrast": sweep(0.5, 1.5),
    "hue": sweep(-30, 30),
    "blur": sweep(0, 3),
    "noise": sweep(0, 0.2, **SEED),
    "jpeg": sweep(10, 100),
    "flip": sweep(0, 1, **AXIS),
    "motion_blur": sweep(0, 10, **AXIS),
    "resolution": sweep(0.25, 1),
    "white_balance": sweep(0.8, 1.2),
    "gamma": sweep(0.5, 1.5),
    "occlusion": sweep(0, 25, **SEED),
}

# For each module, and for each kind of object that it returns: what can be called.
CALLS = {
    "iw": {
        **SWEEPS,
        "check": Call("model data sweep max_drop confidence", **INPUTS, **CHECK, **PROGRESS),
        "audit": Call("model data sweeps baseline", **AUDIT, **PROGRESS),
        "explore_audit": Call("model data sweeps baseline", model=ANY, **AUDIT),
        "camera": Call(),
        "analyze": Call("model data sweep", **INPUTS, **MODEL, **FITTING, **PROGRESS),
        "analyze_features": Call(
            "features labels values", reference=None, predictions=None, **FITTING, **PROGRESS
        ),
        "explore": Call(
            "model data sweep",
            **{"model": None, **INPUTS, **MODEL, **FITTING, "background": Example(False)},
            divergence=Example("cosine"),
            depth=Example(True),
            state=Example({"steps": 3}),
            hide=Example(["divergence", "depth", "more", "upload", "code"]),
        ),
        "load": Call("path"),
        "Sweep": Call("fn values name unit identity", name=None, unit="", identity=None),
        "Sweep.of": Call("make values", identity=ANY),
        "sparse_path": Call("features labels", l1_ratio=0.1, lambdas=20),
        "cka": Call("x y kernel debiased threshold", kernel="linear", debiased=False, threshold=1),
        "svcca": Call("x y variance", variance=0.99),
        "pwcca": Call("x y"),
        "procrustes": Call("x y"),
        "cka_interval": Call("x y kernel threshold", **KERNEL, confidence=0.95),
        "cka_test": Call("x y kernel threshold", **KERNEL, permutations=999, seed=0),
        "StreamingCKA": Call(kernel="linear", debiased=True),
        "depth_profile": Call("model data sweep", **LAYERWISE),
        "compare_models": Call("first second data sweep", second=ANY, **LAYERWISE),
        "explore_pair": Call("first second data sweep", **LAYERWISE),
        "point_clouds": Call(**CLOUDS),
        "playground": Call(measure="cka"),
        "repair": Call(
            "result model data",
            **dict.fromkeys(["data", "sweep", "max_features", "max_drop", "merge", "off"], ANY),
            **dict.fromkeys(["epochs", "learning_rate", "test", "suite", "preprocess"], ANY),
            action="auto",
            refit=Example(False),
        ),
        "rank_features": Call("result model"),
        "explore_repair": Call("result model data"),
        "SparseLinearClassifier": Call(alpha=0.05, l1_ratio=0.1, scale="global"),
        "survey": Call(
            "models",
            **dict.fromkeys(["sweep", "architecture", "metadata", "folder", "client"], ANY),
            **{"workers": ANY, "max_drop": Example(0.05), **MODEL, **FITTING},
        ),
        "load_survey": Call("path", path=ANY),
        "repository_model": Call("name", folder=ANY),
        "gallery": Call(
            "survey",
            **dict.fromkeys(["survey", "filters", "sort", "x", "y", "selected"], ANY),
            descending=Example(False),
            matrix=Example("cka"),
        ),
        "rating_study": Call("rater condition", rater=ANY, count=Example(12), path=ANY, **SEED),
        "load_ratings": Call(),
        "builtin_models": Call(),
        "testing.assert_within": Call("model data sweep", max_drop=0.01, min_score=ANY),
        "testing.assert_invariant": Call("model data sweep", max_drop=0.01),
        "testing.check_similarity": Call("_"),
    },
    # A `_` is an argument whose name is not shown.
    "lessons": {
        "Turntable": Call("_", image=Example(9)),
        "check": Call("answer is_right hint"),
        "grade": Call("_ _"),
        "color_pictures": Call("_ _"),
        "probe": Call("_ _ _"),
        "suspect_cka": Call("_ _"),
        **dict.fromkeys(["features", "matrices", "scatter_plots"], Call("_")),
        **dict.fromkeys(["anscombe", "color_sample", "stand_ins"], Call()),
    },
    "check": dict.fromkeys(["scalars", "plot"], Call()),
    "audit": {
        **dict.fromkeys(["table", "scalars", "plot"], Call()),
        **dict.fromkeys(["save", "to_html"], Call("path")),
    },
    "result": {
        "matrix": Call("divergence", divergence="response"),
        **dict.fromkeys(["variability", "plot"], Call("divergence")),
        "cka": Call("debiased", debiased=True),
        "similarity": Call(),
        "transfer": Call("row", row=-1),
        "associativity": Call("_", merge="max"),
        "check": Call("max_drop", **LIMITS),
        "table": Call("name"),
        "to_csv": Call("path table"),
        **dict.fromkeys(["save", "to_html"], Call("path")),
    },
    "repair": {"save": Call("path"), **dict.fromkeys(["tried", "table", "plot"], Call())},
    "survey": {
        "table": Call("max_drop", max_drop=ANY),
        "to_csv": Call("path max_drop"),
        "plot": Call("x max_drop", x=ANY, max_drop=ANY),
        "matrix": Call("name kind"),
        "save": Call("path"),
        **dict.fromkeys(["verdict", "result"], Call("name")),
    },
    "ratings": {"save": Call("path"), **dict.fromkeys(["table", "agreement"], Call())},
    "stream": {"update": Call("_ _"), "value": Call()},
    **{name: {"plot": Call()} for name in ("depth profile", "comparison", "clouds")},
    "explorer": {
        "wait": Call("timeout", timeout=None),
        "view": Call("name"),
        "add_model": Call("model name"),
        **dict.fromkeys(["cancel", "refresh", "close", "repair"], Call()),
    },
    "live audit": dict.fromkeys(["wait", "cancel", "refresh"], Call()),
    "repair widget": {
        "choose": Call("action", row=ANY, merge=ANY),
        "switch_off": Call("off", refit=ANY),
        "open_feature": Call("feature"),
        "fine_tune": Call("epochs learning_rate"),
        **dict.fromkeys(["wait", "recommend", "undo", "cancel", "add_to_explorer"], Call()),
    },
    **{name: {"wait": Call()} for name in ("pair", "playground")},
    "study": {"answer": Call("_")},
}

ATTRIBUTES = {
    "iw": "Result Survey",
    "check": """label reason safe_range breaks_at more_images drop interval scores values indices
        reference_score worst_case cosine fragile task description notes passes""",
    "audit": "label reason more_images reference_score description notes passes",
    "result": """values lambdas weights cka_error classes layer indices held_out converged notes
        settings""",
    "behavior": """accuracy flip_rate accuracy_interval flip_interval reference_accuracy count
        source""",
    "verdict": "label probability validated method reasons",
    "diagnosis": "lost new_head interval advice summary readings",
    "result's check": "label reason safe_range more_images drop interval",
    "path": "lambdas weights bias converged",
    "repair": "model classes action summary off before after indices features",
    "survey": "names failures folder",
    "stream": "exact",
    "report": "passed",
    "depth profile": "matrix layers values indices notes",
    "comparison": "matrix rows columns values indices notes",
    "clouds": "x y plain debiased similarity",
    "explorer": "code",
    "gallery": "filters sort descending matrix x y selected shown",
    "study": "ratings",
}

TRAITS = {
    "explorer": """divergence sparsity class_name max_drop fixed_scale cell model pinned layer
        pinned_layer data border interpolation transform range steps samples l1_ratio measure depth
        feature""",
    "live audit": "max_drop transform",
    "pair": "measure",
    "playground": " ".join(CLOUDS),
}

VIEWS = """matrix cka transfer depth layers split diagnosis classes images fragile behavior
    associativity check verdict"""

_MODEL_FLAGS = "checkpoint preprocess size samples no-cache max-drop json"
FLAGS = {
    "check": f"{_MODEL_FLAGS} transform range steps min-score masks",
    "audit": f"""{_MODEL_FLAGS} transforms sweeps baseline baseline-checkpoint no-stop-early out
        html markdown""",
    "analyze": "checkpoint no-cache transform range steps out json",
    "survey": "architecture data steps out csv audit scheduler plot",
    "doctor": "",
    "lab": "",
}
