from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets.data import fashion as fashion_mnist
from invwidgets.models.builtin import WEIGHTS, load_builtin
from invwidgets.models.names import RECIPES
from invwidgets.workshop.zoo.training import train
from tests.helpers import quietly

TRAINED = [name for name, recipe in RECIPES.items() if recipe.epochs]


@cache
def turned(name):
    """A built-in model's result at −15°, 0° and 15°."""
    return quietly(name, None, iw.rotation(-15, 15, 3))


def test_the_sample_is_balanced_named_and_small():
    images, labels = fashion_mnist.read_sample()
    assert images.shape == (3000, 28, 28)
    assert np.bincount(labels).tolist() == [300] * 10
    assert turned("untrained").classes[9] == "Ankle boot"
    assert "2,000 of 3,000" in turned("untrained").notes[0]
    assert sum(f.stat().st_size for f in (fashion_mnist.SAMPLE_FILE, *WEIGHTS.iterdir())) < 8e6


def test_six_models_are_trained():
    assert len(TRAINED) == 6


@pytest.mark.parametrize("name", TRAINED)
def test_a_trained_model_is_accurate_and_its_verdict_foretells_what_its_head_does(name):
    behavior = turned(name).behavior
    assert behavior.reference_accuracy > 0.85
    holds = behavior.accuracy.min() >= 0.95 * behavior.reference_accuracy
    assert turned(name).verdict.label == ("invariant" if holds else "variant")


def test_the_unaugmented_model_is_told_from_the_rotation_trained_one():
    plain, trained = turned("no-augmentation"), turned("full-rotation")
    assert (plain.verdict.label, trained.verdict.label) == ("variant", "invariant")
    assert plain.matrix()[1].max() > 1.5 * trained.matrix()[1].max()
    assert plain.behavior.accuracy.min() < 0.7 < 0.85 < trained.behavior.accuracy.min()


def test_one_sided_training_gives_a_lopsided_matrix():
    row = turned("one-sided-rotation").matrix()[1]
    assert row[0] > 2 * row[-1]


@pytest.mark.slow
def test_the_baselines():
    assert turned("untrained").verdict.label == "inconclusive"
    assert "chance" in turned("untrained").verdict.reasons[0]
    assert turned("raw-pixels").weights.shape == (3, 20, 10, 784)
    assert turned("raw-pixels").cka().min() > 0.99
    assert turned("raw-pixels").verdict.label == "variant"


def test_scale_training_shows_under_scaling():
    worst = {
        name: quietly(
            name, None, iw.scaling(steps=3), samples=500, lambdas=2
        ).behavior.accuracy.min()
        for name in ("full-rotation", "brightness-scale", "all-three")
    }
    assert worst["full-rotation"] < 0.6 < 0.8 < min(worst["brightness-scale"], worst["all-three"])


@pytest.mark.slow
def test_training_learns_from_its_own_seed_alone(fashion):
    images, labels = torch.tensor(fashion[0])[:, None], torch.tensor(fashion[1])
    recipe, state = replace(RECIPES["all-three"], epochs=4, batch_size=16), torch.get_rng_state()
    first, again = train(recipe, images, labels), train(recipe, images, labels)
    load_builtin("untrained")
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first.head.weight, again.head.weight)
    assert (first(images / 255).argmax(1) == labels).float().mean() > 0.5
