"""Every name, option, member and flag that release a1b28c0 showed its users is still there."""

import inspect
import pickle
import re
from functools import cache, partial
from operator import attrgetter

import numpy as np
import pytest
from distributed import Client
from ipywidgets import Widget

import invwidgets as iw
from invwidgets import lessons
from invwidgets.cli import main
from tests.release.cases import QUIET, drifting_features
from tests.release.cases_a1b28c0 import MILD, SAMPLES, TURN, classifier, noisy_patterns
from tests.release.shown_a1b28c0 import ATTRIBUTES, CALLS, FLAGS, SWEEPS, TRAITS, VIEWS, Example

MODEL, DATA = classifier(), noisy_patterns()
FEATURES, LABELS, VALUES = drifting_features(0.25, 90)


def survey_table(**options):
    with Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None) as dask:
        options |= {"sweep": TURN, "client": dask, **QUIET}
        return iw.survey({"model": MODEL}, DATA, **options).table().select_dtypes("number")


def transformed(name, **options):
    return iw.check(MODEL, DATA, getattr(iw, name)(steps=2, **options), stop_early=False).scores


# How to call a function whose signature may hide its options, for numbers that depend on them.
TRIALS = {
    **{name: partial(transformed, name) for name in SWEEPS},
    "check": lambda **options: iw.check(MODEL, DATA, TURN, **options).interval,
    "audit": lambda **options: iw.audit(MODEL, DATA, [TURN], **options)["rotation"].interval,
    "explore_audit": lambda **options: (
        iw.explore_audit(MODEL, DATA, [TURN], **options).wait()["rotation"].interval
    ),
    "analyze": lambda **options: iw.analyze(MODEL, DATA, TURN, **options).weights,
    "analyze_features": lambda **options: (
        iw.analyze_features(FEATURES, LABELS, VALUES, **options).weights
    ),
    "explore": lambda **options: iw.explore(MODEL, DATA, TURN, **options).wait().weights,
    "depth_profile": lambda **options: iw.depth_profile(MODEL, DATA, TURN, **options).matrix,
    "compare_models": lambda **options: (
        iw.compare_models(MODEL, MODEL, DATA, TURN, **options).matrix
    ),
    "explore_pair": lambda **options: (
        iw.explore_pair(MODEL, MODEL, DATA, TURN, **options).wait().matrix
    ),
    "point_clouds": lambda **options: iw.point_clouds(**options).similarity,
    "playground": lambda **options: iw.playground(**options).wait().similarity,
    "repair": lambda **options: iw.repair(made("result"), MODEL, DATA, **options).after.accuracy,
    "survey": survey_table,
    "testing.assert_within": lambda **options: (
        iw.testing.assert_within(MODEL, DATA, MILD, max_drop=0.1, **options).interval
    ),
}
MAKERS = {
    "iw": lambda: iw,
    "lessons": lambda: lessons,
    "check": lambda: iw.check(MODEL, DATA, TURN),
    "audit": lambda: iw.audit(MODEL, DATA, [TURN]),
    "result": lambda: iw.analyze(MODEL, DATA, TURN, lambdas=4),
    "behavior": lambda: made("result").behavior,
    "verdict": lambda: made("result").verdict,
    "diagnosis": lambda: made("result").diagnosis,
    "result's check": lambda: made("result").check(),
    "path": lambda: iw.sparse_path(FEATURES[0], LABELS),
    "repair": lambda: iw.repair(made("result"), MODEL, DATA, action="refit"),
    "survey": lambda: iw.load_survey(SAMPLES / "survey-of-analyses"),
    "ratings": lambda: iw.load_ratings(SAMPLES.with_name("ratings-v2.json")),
    "stream": lambda: iw.StreamingCKA(),
    "report": lambda: iw.testing.check_similarity(iw.cka),
    "depth profile": lambda: iw.depth_profile(MODEL, DATA, TURN),
    "comparison": lambda: iw.compare_models(MODEL, MODEL, DATA, TURN),
    "clouds": lambda: iw.point_clouds(),
    "explorer": lambda: iw.explore(MODEL, DATA, TURN, lambdas=4),
    "live audit": lambda: iw.explore_audit(MODEL, DATA, [TURN]),
    "repair widget": lambda: iw.explore_repair(made("result"), MODEL, DATA),
    "pair": lambda: iw.explore_pair(MODEL, MODEL, DATA, TURN),
    "playground": lambda: iw.playground(),
    "gallery": lambda: iw.gallery(),
    "study": lambda: iw.rating_study("Ada"),
}


@cache
def made(owner):
    return MAKERS[owner]()


@pytest.fixture(scope="module", autouse=True)
def _in_a_scratch_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("interface"))
        yield
    made.cache_clear()
    Widget.close_all()


def assert_takes(function, call, trial=None):
    """Options that the signature lacks are passed to `trial`: a default must change nothing."""
    signature = inspect.signature(function)
    found = signature.parameters
    signature.bind(*call.positional, **{n: 0 for n in call.options if n not in call.positional})
    assert all(shown in ("_", name) for shown, name in zip(call.positional, found, strict=False))
    defaults, examples = {}, {}
    for name, value in call.options.items():
        if name not in found:
            (examples if isinstance(value, Example) else defaults)[name] = value
        elif not isinstance(value, Example):
            assert found[name].default == value, name
        elif value.value is None:
            assert found[name].default is not found[name].empty, name
    assert trial or not defaults | examples, "say in TRIALS how to call this function"
    if defaults:
        np.testing.assert_array_equal(trial(**defaults), trial())
    if examples:
        trial(**{name: example.value for name, example in examples.items()})


@pytest.mark.parametrize("name", CALLS["iw"])
def test_a_function_takes_its_arguments(name):
    assert_takes(attrgetter(name)(iw), CALLS["iw"][name], TRIALS.get(name))


@pytest.mark.parametrize("owner", CALLS | ATTRIBUTES | TRAITS)
def test_the_members_are_there(owner):
    instance = made(owner)
    assert [name for name in ATTRIBUTES.get(owner, "").split() if not hasattr(instance, name)] == []
    assert [name for name in TRAITS.get(owner, "").split() if not instance.has_trait(name)] == []
    for name, call in CALLS.get(owner, {}).items() if owner != "iw" else ():
        assert_takes(getattr(instance, name), call)


def test_the_explorer_has_its_views():
    assert all(isinstance(made("explorer").view(name), Widget) for name in VIEWS.split())


def test_an_answer_is_true_only_if_within_and_a_check_can_be_pickled():
    within = iw.check(MODEL, DATA, MILD, 0.1)
    assert within and iw.audit(MODEL, DATA, [MILD], max_drop=0.1) and made("result").check(0.9)
    assert not (made("check") or made("audit") or made("result's check"))
    assert pickle.loads(pickle.dumps(within)).label == "within"


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_has_its_flags(command, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([command, "--help"])
    found = re.findall(r"(?:^  |, )--([a-z-]+)", capsys.readouterr().out, re.MULTILINE)
    assert set(FLAGS[command].split()) <= set(found)
