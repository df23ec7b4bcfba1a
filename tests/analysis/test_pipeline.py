import gc
import pickle
import weakref

import numpy as np
import pytest

import invwidgets as iw
from invwidgets.analysis.array_source import ArraySource
from invwidgets.analysis.pipeline import Analysis
from invwidgets.data.labels import encode_labels
from invwidgets.data.sampling import arrange
from invwidgets.options import FitOptions
from invwidgets.result import Result
from invwidgets.runtime.placement import Placement
from tests.helpers import assert_same, coarse_pixels, drifting, of_features, quietly, small_net


@pytest.mark.parametrize("width", [8, 200])
def test_snapshots_only_ever_add_cells(width):
    features, labels, values = drifting(steps=11, d=width)
    encoded = encode_labels(labels, len(labels))
    sample, cpu = arrange(encoded, 240, None, 0.25, 0), Placement("cpu")
    source = ArraySource(
        features, encoded, values, reference=5, predictions=None, sample=sample, placement=cpu
    )
    analysis = Analysis(source, FitOptions())
    snapshots = [analysis.snapshot() for _ in analysis.steps()]
    final = Result(snapshots[-1])
    assert_same(final, of_features(features, labels, values))
    for count, early in enumerate(snapshots[:-1], 1):
        assert early.verdict is None
        assert early.done.sum() == count
        for done, matrix, expected in (
            (early.done, early.matrix("response"), final.matrix()),
            (early.cka_done, early.cka_debiased, final.cka()),
        ):
            known = np.outer(done, done)
            np.testing.assert_array_equal(np.isfinite(matrix), known)
            np.testing.assert_allclose(matrix[known], expected[known], atol=1e-10)


def test_the_reference_is_computed_when_the_range_leaves_it_out(fashion):
    whole = quietly(coarse_pixels, fashion, iw.rotation(0, 20, 3))
    for sweep in (iw.rotation(10, 20, 2), iw.Sweep(iw.rotation().fn, [10, 20])):
        part = quietly(coarse_pixels, fashion, sweep)
        np.testing.assert_allclose(part.matrix(), whole.matrix()[1:, 1:], atol=1e-12)
        np.testing.assert_array_equal(part.behavior.flip_rate, whole.behavior.flip_rate[1:])


def test_flips_are_counted_from_the_value_nearest_to_a_reference_array():
    features, labels, values = drifting()
    chosen = np.stack([np.roll(labels, shift) for shift in range(5)])
    result = of_features(features, labels, values, reference=features[3] + 1e-3, predictions=chosen)
    assert result.behavior.flip_rate[3] == 0
    assert "counted from the value 1" in " ".join(result.notes)


def test_a_result_is_plain_data(fashion):
    model, images = small_net(), fashion[0].copy()
    result = quietly(model, (images, fashion[1]))
    references = weakref.ref(model), weakref.ref(images)
    del model, images
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert_same(pickle.loads(pickle.dumps(result)), result)
    result.matrix()[:] = 7
    assert result.matrix().max() < 1


def test_progress(capsys):
    iw.analyze_features(*drifting())
    assert "/5" in capsys.readouterr().err
    of_features(*drifting())
    assert capsys.readouterr().err == ""
