"""`check` for retrieval and verification, against scikit-learn."""

import re

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import cosine_similarity, paired_cosine_distances
from sklearn.neighbors import NearestNeighbors
from torch import nn

import invwidgets as iw
from invwidgets.tasks import gallery, gallery as gallery_module
from tests.checks.helpers import as_batch, check, full_check, in_data_order, transformed
from tests.helpers import coarse_pixels, quietly, seeded

TURN, SLIGHT = iw.rotation(-20, 20, 3), iw.rotation(-0.1, 0.1, 3)


@pytest.mark.parametrize("top_k", [1, 5])
@pytest.mark.parametrize("block", [2**21, 256 * 7], ids=["one block", "many blocks"])
def test_retrieval_is_scikit_learns(fashion, monkeypatch, top_k, block):
    monkeypatch.setattr(gallery_module, "_BLOCK_VALUES", block)
    answer = full_check(coarse_pixels, fashion[0], TURN, task="embedding", top_k=top_k)
    queries = [coarse_pixels(batch).double() for batch in transformed(fashion[0], TURN)]
    gallery = NearestNeighbors(n_neighbors=top_k, metric="cosine").fit(queries[1])
    found = [(np.arange(400) == gallery.kneighbors(each)[1].T).any(0) for each in queries]
    np.testing.assert_array_equal(in_data_order(answer), found)
    assert 0.1 < answer.drop[0] < 0.9
    cosines = [1 - paired_cosine_distances(each, queries[1]).mean() for each in queries]
    np.testing.assert_allclose(answer.cosine, cosines, atol=1e-6)
    assert "gallery of 400" in answer.description
    assert f"{min(cosines):.3f}" in answer.reason


def test_the_whole_gallery_comes_before_the_first_look(fashion):
    early = check(coarse_pixels, fashion[0], TURN, task="embedding")
    full = full_check(coarse_pixels, fashion[0], TURN, task="embedding")
    known = ~np.isnan(early.scores)
    assert known.mean() < 0.3
    np.testing.assert_array_equal(early.scores[known], full.scores[known])


def test_copies_are_no_misses_but_other_ties_are(fashion):
    images = np.concatenate([fashion[0][:100], fashion[0][:20]])
    assert full_check(coarse_pixels, images, SLIGHT, task="embedding").scores.all()
    images[100:, 0, 0] += 1  # The model does not see this corner.
    answer = full_check(lambda x: coarse_pixels(x[..., 4:, :]), images, SLIGHT, task="embedding")
    np.testing.assert_array_equal(in_data_order(answer)[1], np.arange(120) % 100 >= 20)


@pytest.mark.parametrize(
    "collapsed",
    [
        lambda images: torch.ones(len(images), 8),
        lambda images: torch.zeros(len(images), 8),
        lambda images: images.mean((1, 2, 3))[:, None] * torch.arange(8),
    ],
    ids=["constant", "zero", "one direction"],
)
def test_a_collapsed_embedding_is_never_within(fashion, collapsed):
    answer = check(collapsed, fashion[0], TURN, 0.3, task="embedding")
    assert answer.label == "inconclusive"
    assert "collapsed" in answer.reason


def test_a_projection_is_part_of_the_embedding_and_a_named_head_is_not(fashion):
    projector = seeded(lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 10)))
    assert (
        "Features: 10, the model's output"
        in check(projector, fashion, task="embedding").description
    )
    result = quietly(projector, fashion, lambdas=2, task="embedding")
    assert (result.weights.shape[-1], "own head" in result.behavior.source) == (10, False)
    assert "the input of" in check("full-rotation", fashion, task="embedding").description


def test_a_field_that_is_called_the_embedding_is_taken(fashion):
    def tower(images):
        return {"last_hidden_state": images[:, 0], "image_embeds": coarse_pixels(images)}

    found, expected = (check(m, fashion, task="embedding") for m in (tower, coarse_pixels))
    np.testing.assert_array_equal(found.scores, expected.scores)
    assert "'image_embeds'" in found.description


def test_a_gallery_past_the_limit_is_refused_at_once(fashion, monkeypatch, passes):
    monkeypatch.setattr(gallery, "MAX_GALLERY", 399)
    with pytest.raises(ValueError, match=r"limit is 399\. Lower samples"):
        check(coarse_pixels, fashion[0], task="embedding")
    assert passes.images == 0


@pytest.fixture(scope="module")
def pairs(fashion):
    """150 identities, each as two noisy pictures of one garment."""
    noise = np.random.default_rng(0).normal(0, 40, (300, 28, 28))
    images = (fashion[0][:150].repeat(2, 0) + noise).clip(0, 255).astype(np.uint8)
    return images, np.arange(300) // 2


@pytest.mark.parametrize("false_accept", [0.01, 0.1])
def test_verification_is_a_threshold_from_other_identities(pairs, false_accept):
    images, identities = pairs
    answer = full_check(coarse_pixels, pairs, TURN, task="verification", false_accept=false_accept)
    gallery = coarse_pixels(as_batch(images)).double()
    others = ~np.isin(identities, identities[answer.indices])
    assert 50 < others.sum() < 150
    false_pairs = identities[others, None] != identities[others]
    false_cosines = np.sort(cosine_similarity(gallery[others])[np.triu(false_pairs)])
    threshold = false_cosines[-1 - int(false_accept * len(false_cosines))]
    partners = gallery[answer.indices ^ 1]
    matched = [
        1 - paired_cosine_distances(coarse_pixels(batch).double(), partners) > threshold
        for batch in transformed(images[answer.indices], TURN)
    ]
    np.testing.assert_array_equal(answer.scores, matched)
    assert answer.reference_score > answer.scores[0].mean()
    assert f"cosine of {threshold:.3f}" in answer.description


def test_the_images_of_one_identity_count_as_a_group(fashion):
    def width(identities):
        data = fashion[0][:40].repeat(8, 0), identities
        answer = full_check(coarse_pixels, data, iw.rotation(0, 8, 2), task="verification")
        return np.ptp(answer.interval[1]), answer.drop[1], len(answer.indices)

    found, drop, count = width(np.arange(320) // 8)
    assert 0.1 < drop < 0.9
    assert found > 2 * (2 * 1.96 * np.sqrt(drop * (1 - drop) / count))


def test_verification_at_chance_is_never_within(pairs):
    strangers = pairs[0], np.random.default_rng(0).permutation(pairs[1])
    answer = check(coarse_pixels, strangers, SLIGHT, 0.2, task="verification")
    assert answer.label == "inconclusive"
    assert re.match(r"Matches .* no better than chance", answer.reason)


def test_verification_says_what_it_lacks(pairs):
    images, identities = pairs
    for data, options, message in [
        (images, {}, "identity as its label"),
        ((images, np.arange(300)), {}, "two images or more"),
        (pairs, {"false_accept": 1e-5}, "Give more identities"),
        (pairs, {"groups": identities}, "Leave out groups"),
        (pairs, {"top_k": 2}, "top_k does not apply"),
    ]:
        with pytest.raises(ValueError, match=message):
            check(coarse_pixels, data, task="verification", **options)
