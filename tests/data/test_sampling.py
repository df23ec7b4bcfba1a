import numpy as np
import pytest

from invwidgets.data.labels import Labels, encode_labels
from invwidgets.data.sampling import arrange, shuffled
from tests.data.helpers import analyzed
from tests.helpers import coarse_pixels, of_features


def test_every_prefix_is_stratified():
    shares = np.array([0.6, 0.3, 0.1])
    labels = encode_labels(np.repeat([0, 1, 2], [600, 300, 100]), 1000)
    sample = arrange(labels, 1000, None, 0.25, 0)
    assert sorted(sample.indices) == list(range(1000))
    for count in (10, 57, 400, 1000):
        head = sample.part(slice(count))
        sizes = np.bincount(head.codes)
        assert np.abs(sizes - count * shares).max() <= 1.5
        assert np.abs(np.bincount(head.codes, head.held_out) - sizes / 4).max() < 1
        assert np.abs(np.bincount(head.codes, head.second_half) - sizes / 2).max() < 1
    assert not np.array_equal(arrange(labels, 1000, None, 0.25, 1).indices, sample.indices)


def test_groups_stay_on_one_side(fashion):
    groups = np.array([f"object {index // 5}" for index in range(400)])
    result = analyzed(coarse_pixels, fashion, groups=groups)
    taken = groups[result.indices]
    assert not set(taken[result.held_out]) & set(taken[~result.held_out])
    assert 0.15 < result.held_out.mean() < 0.35


def test_a_class_of_one_is_fitted_on(fashion):
    labels = fashion[1].copy()
    labels[7] = 99
    result = analyzed(coarse_pixels, (fashion[0], labels), samples=100)
    assert 7 in result.indices[~result.held_out]
    assert result.classes[-1] == "99"


def test_imbalanced_classes_both_have_held_out_images(fashion):
    kept = np.r_[np.flatnonzero(fashion[1] != 1)[:190], np.flatnonzero(fashion[1] == 1)[:10]]
    labels = np.where(fashion[1][kept] == 1, "trouser", "other")
    result = analyzed(coarse_pixels, (fashion[0][kept], labels))
    assert set(labels[result.indices[result.held_out]]) == {"other", "trouser"}
    assert np.isfinite(result.matrix()).all()


@pytest.mark.parametrize("rare_size", [5, 70, 130], ids=["forced in", "rounded down", "rounded up"])
def test_a_sample_stands_for_data_with_a_long_tail(rare_size):
    labels = np.concatenate(
        [np.arange(100_000 - 98 * rare_size) % 2, np.arange(98).repeat(rare_size) + 2]
    )
    order, shares = arrange(Labels.of(labels, len(labels)), len(labels), None, 0, 0), []
    for seed in range(30):
        shares.append(np.mean(labels[shuffled(order, 2000, seed)[:2000]] >= 2))
    share = np.mean(labels >= 2)
    assert np.mean(shares) == pytest.approx(share, abs=3 * np.sqrt(share / 60_000))
    analyzed = order.part(slice(2000))
    assert np.average(analyzed.codes >= 2, weights=analyzed.weights) == pytest.approx(share)


def test_an_analysis_counts_each_class_as_the_data_does():
    labels = np.concatenate([np.arange(20_000) % 2, np.arange(24).repeat(2) + 2])
    features = np.stack([np.eye(26, dtype=np.float32)[labels]] * 2)
    predictions = [labels, np.where(labels < 2, labels, 0)]
    result = of_features(features, labels, [0, 1], predictions=predictions, samples=500, lambdas=2)
    lost = 48 / 20_048
    assert (result.check().drop[1], 1 - result.behavior.accuracy[1]) == pytest.approx((lost, lost))
    assert result.diagnosis.lost == pytest.approx(lost)
