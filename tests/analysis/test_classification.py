"""Matching a head's outputs to the labels."""

import numpy as np
import pytest
from scipy.cluster.vq import kmeans2
from torch import nn

from invwidgets.analysis.pseudo_labels import _clusters
from invwidgets.data.fashion import CLASS_NAMES
from invwidgets.models.builtin import load_builtin
from tests.helpers import quietly


@pytest.fixture(scope="module")
def named(fashion):
    """Labels as names, whose sorted order is not the head's."""
    return fashion[0], np.array(CLASS_NAMES)[fashion[1]]


@pytest.fixture(scope="module")
def accuracy(fashion):
    return quietly("no-augmentation", fashion).behavior.accuracy


def anonymous():
    """The built-in CNN, without its class names."""
    return nn.Sequential(load_builtin("no-augmentation"))


def test_classes_are_matched_by_name_whatever_their_spelling(named, accuracy):
    labels = [name.upper().replace(" ", "_").replace("/", "-") for name in named[1]]
    result = quietly("no-augmentation", (named[0], labels))
    np.testing.assert_array_equal(result.behavior.accuracy, accuracy)


@pytest.mark.parametrize("told", [CLASS_NAMES, {name: at for at, name in enumerate(CLASS_NAMES)}])
def test_classes_are_matched_by_the_user(named, accuracy, told):
    result = quietly(anonymous(), named, head_classes=told)
    np.testing.assert_array_equal(result.behavior.accuracy, accuracy)


def test_another_order_is_noticed_and_gives_flips_alone(named, fashion):
    result = quietly(anonymous(), named)
    assert np.isnan(result.behavior.accuracy).all()
    flips = quietly(anonymous(), fashion).behavior.flip_rate
    np.testing.assert_array_equal(result.behavior.flip_rate, flips)
    assert "another order" in " ".join(result.notes)


def test_several_outputs_may_count_as_one_label(fashion):
    shoes = [5, 7, 9]
    labels = np.where(np.isin(fashion[1], shoes), "shoe", "other")
    told = {"shoe": ["Sandal", "Sneaker", "Ankle boot"], "other": [0, 1, 2, 3, 4, 6, 8]}
    result = quietly("no-augmentation", (fashion[0], labels), head_classes=told)
    assert result.behavior.reference_accuracy > 0.98


@pytest.mark.parametrize(
    ("told", "message"),
    [
        (CLASS_NAMES[:9], "9 classes, but the head has 10"),
        ({"Bag": 8}, "lacks the class 'Ankle boot'"),
        (dict.fromkeys(CLASS_NAMES, "Sandle"), "Did you mean 'Sandal'"),
        (dict.fromkeys(CLASS_NAMES, 10), "from 0 to 9"),
    ],
)
def test_a_wrong_mapping_is_refused(named, told, message):
    with pytest.raises(ValueError, match=message):
        quietly("no-augmentation", named, head_classes=told)


def test_the_scores_of_a_function_are_a_head_and_other_outputs_are_not(fashion, named, accuracy):
    model = load_builtin("no-augmentation")
    for data, told in ((fashion, None), (named, CLASS_NAMES)):
        result = quietly(lambda images: model(images), data, head_classes=told)
        np.testing.assert_array_equal(result.behavior.accuracy, accuracy)
    others = quietly(lambda images: -model(images), fashion)
    assert "standing in" in others.behavior.source


@pytest.mark.parametrize("seed", range(3))
def test_pseudo_labels_are_scipys_k_means(seed):
    features = np.random.default_rng(seed).normal(size=(600, 5))
    points = (features - features[0]) / np.abs(features - features[0]).max()
    expected = kmeans2(points, 10, 20, minit="++", seed=seed)[1]
    np.testing.assert_array_equal(_clusters(features, seed), expected)
