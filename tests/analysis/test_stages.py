"""Each stage of an analysis can run without the others."""

from dataclasses import fields

import numpy as np
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.analysis import stages
from invwidgets.analysis.pipeline import Analysis
from invwidgets.analysis.sources import ModelSource, ModelSweep
from invwidgets.analysis.stages import Stages
from invwidgets.data.loading import load_images
from invwidgets.data.sampling import order_of
from invwidgets.features.cache import FeatureCache
from invwidgets.features.reader import FeatureReader
from invwidgets.models.wrapper import prepare_model
from invwidgets.options import ExtractionOptions, FitOptions
from invwidgets.result import findings_of
from invwidgets.runtime.progress import never_cancelled
from tests.helpers import quietly, seeded, small_net

SWEEP = iw.rotation(-10, 10, 3)
# What each stage, and no other, calls to do its work.
WORK = {"probes": "probe_accuracies", "paths": "fit_path", "similarity": "CKAMatrix"}


def run_alone(stage, model, data):
    images, options, wanted = load_images(data), FitOptions(), Stages(**{stage: True})
    order = order_of(images, None, options.holdout, options.seed)
    reader = FeatureReader(
        prepare_model(model, torch.device("cpu")),
        images,
        ExtractionOptions(),
        FeatureCache(),
        order=order.indices,
        trial_sweep=SWEEP,
    )
    swept = ModelSweep("model", reader, SWEEP, order, len(order), options, wanted)
    analysis = Analysis(ModelSource(swept, never_cancelled), options, stages=wanted)
    assert list(analysis.steps()) == [1, 2, 3]
    return getattr(analysis, stage)


@pytest.fixture(scope="module")
def whole(fashion):
    return findings_of(quietly(small_net(), fashion, SWEEP))


@pytest.mark.parametrize("stage", [field.name for field in fields(Stages)])
def test_a_stage_alone_gives_what_it_gives_with_the_others(whole, fashion, monkeypatch, stage):
    for other, work in WORK.items():
        if other != stage:
            monkeypatch.delattr(stages, work)
    alone = run_alone(stage, small_net(), fashion)
    if stage == "predictions":
        found, expected = alone.results().predicted, whole.predictions.predicted
    elif stage == "probes":
        found, expected = alone.results(never_cancelled), whole.probes
    elif stage == "paths":
        found, expected = alone.results(never_cancelled).transfer, whole.transfer
    else:
        found, expected = alone.results(never_cancelled).cka_debiased, whole.cka_debiased
    np.testing.assert_array_equal(found, expected)


def test_predictions_need_no_fit_so_they_have_no_limit_on_features(fashion):
    layers = nn.Upsample(100), nn.Flatten(), seeded(lambda: nn.Linear(10_000, 10))
    model = nn.Sequential(*layers)
    found = run_alone("predictions", model, fashion).results()
    images = torch.from_numpy(fashion[0][found.images, None]) / 255
    np.testing.assert_array_equal(found.reference, model(images).argmax(1))
    with pytest.raises(ValueError, match="10,000 features"):
        run_alone("paths", model, fashion)
