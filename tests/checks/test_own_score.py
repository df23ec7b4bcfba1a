"""`check` with a user's score, and inputs that are no images."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

import invwidgets as iw
from tests.checks.helpers import check, full_check, in_data_order, transformed
from tests.helpers import blobs, coarse_pixels, quietly

TURN = iw.rotation(-20, 20, 3)


def test_a_score_gets_outputs_reference_outputs_and_targets(fashion):
    targets = np.random.default_rng(0).random((400, 36), np.float32)

    def closeness(outputs, reference, targets):
        return 1 - (outputs - reference).abs().mean(1) * targets.mean(1)

    answer = full_check(coarse_pixels, (fashion[0], targets), TURN, score=closeness)
    outputs = [coarse_pixels(batch) for batch in transformed(fashion[0], TURN)]
    expected = [closeness(each, outputs[1], torch.tensor(targets)) for each in outputs]
    np.testing.assert_allclose(in_data_order(answer), expected, atol=1e-6)
    assert "closeness" in answer.description


def test_a_detector_is_scored_with_targets_of_any_form(fashion):
    def detector(images):
        return [{"boxes": (image[0] > 0.9).nonzero()} for image in images]

    def recall(outputs, _, targets):
        found = np.array([len(output.pop("boxes")) for output in outputs])
        return ((found + 1) / [target.pop("count") + 1 for target in targets]).clip(max=1)

    counts = (fashion[0] / 255 > 0.9).sum((1, 2))
    targets = [{"count": count} for count in counts]
    answer = full_check(detector, (fashion[0], targets), iw.brightness(0.5, 1, 2), score=recall)
    np.testing.assert_allclose(in_data_order(answer), [1 / (counts + 1), np.ones(400)])
    assert all("count" in target for target in targets)


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (lambda outputs, *_: outputs.mean(), "Do not average"),
        (lambda outputs, *_: 100 * outputs.amax(1), "Scale or clip"),
        (lambda outputs, *_: outputs[:, 0] * np.nan, "score gave nan for"),
    ],
)
def test_a_score_must_be_one_share_for_each_image(fashion, score, message):
    with pytest.raises(ValueError, match=message):
        check(coarse_pixels, fashion, score=score)


def test_a_constant_model_is_never_within_by_any_score(fashion):
    def agreement(outputs, reference, _):
        return (outputs == reference).all(1)

    answer = check(lambda x: torch.ones(len(x), 3), fashion, TURN, 0.2, score=agreement)
    assert answer.label == "inconclusive"


@pytest.fixture(scope="module")
def waves():
    """300 noisy tones (n, 128) of three pitches, far outside 0 to 1; and their pitches."""
    random, labels = np.random.default_rng(0), np.arange(300) % 3
    phases = (labels[:, None] + 1) * np.linspace(0, 16 * np.pi, 128) + random.random((300, 1)) * 6
    return (300 * np.sin(phases) + random.normal(0, 300, phases.shape)).astype(np.float32), labels


def pitch(batch):
    return torch.fft.rfft(batch).abs()[:, [8, 16, 24]]


HUM = iw.Sweep(
    lambda batch, level: batch + level * torch.linspace(0, 16 * np.pi, 128).sin(),
    [0, 30, 400],
    name="hum",
    identity=0,
)


def test_waveforms_pass_through_untouched(waves):
    answer = full_check(pitch, waves, HUM, 0.03, layout="raw")
    batches = [HUM.fn(torch.tensor(waves[0]), level) for level in HUM.values]
    right = [pitch(batch).argmax(1).numpy() == waves[1] for batch in batches]
    np.testing.assert_array_equal(in_data_order(answer), right)
    assert (answer.label, answer.safe_range) == ("outside", (0, 30))
    result = quietly(pitch, waves, HUM, layout="raw", lambdas=2)
    np.testing.assert_allclose(result.behavior.accuracy, np.mean(right, 1))
    assert answer.plot().axes
    assert result.plot().axes


def test_table_rows_reach_a_scikit_learn_model():
    rows, labels = blobs()
    model = LogisticRegression().fit(rows, labels)
    shift = iw.Sweep(lambda batch, value: batch + value, [0, 2], identity=0)
    answer = full_check(model, (pd.DataFrame(rows), pd.Series(labels)), shift, layout="raw")
    expected = [model.predict(rows + value) == labels for value in (0, 2)]
    np.testing.assert_array_equal(in_data_order(answer), expected)


def test_token_ids_keep_their_type():
    tokens, seen = np.random.default_rng(0).integers(0, 1000, (50, 6)), set()

    def masked(batch, count):
        seen.add(batch.dtype)
        return batch * (torch.arange(6) >= count)

    sweep, model = iw.Sweep(masked, [0, 6], identity=0), nn.EmbeddingBag(1000, 16)
    answer = full_check(model, tokens, sweep, layout="raw", task="embedding")
    assert seen == {torch.int64}
    assert answer.scores.sum(1).tolist() == [50, 1]


def test_raw_inputs_say_what_they_need(waves, folder):
    with pytest.raises(ValueError, match='layout="raw"'):
        check(pitch, waves, HUM)
    for data, sweep, message in [
        (waves, TURN, "sweep of your own"),
        (folder, HUM, "not for files"),
        (waves, iw.Sweep(lambda batch, _: batch[:1], [0, 1]), "one input for each"),
    ]:
        with pytest.raises(ValueError, match=message):
            check(pitch, data, sweep, layout="raw")
