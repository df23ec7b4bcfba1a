"""Trial passes settle what a model is, for `check` and for `analyze` alike."""

from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import invwidgets as iw
from invwidgets.models.builtin import load_builtin
from tests.checks.helpers import as_batch, full_check, transformed
from tests.helpers import assert_same, quietly, seeded, small_net

TURN = iw.rotation(-20, 20, 3)


def by_check(model, data, **options):
    return full_check(model, data, TURN, **options).scores.mean(1)


def by_analysis(model, data, **options):
    behavior = quietly(model, data, TURN, lambdas=2, **options).behavior
    assert "own head" in behavior.source
    return behavior.accuracy


@pytest.fixture(params=[by_check, by_analysis])
def accuracy(request):
    """Gives the accuracy of a model's own head at each value of `TURN`."""
    return request.param


@pytest.fixture(scope="module")
def data(fashion):
    return fashion[0][:150], fashion[1][:150]


@pytest.fixture(scope="module")
def cnn():
    return load_builtin("no-augmentation")


@pytest.fixture(scope="module")
def expected(cnn, data):
    return [(cnn(b).argmax(1).numpy() == data[1]).mean() for b in transformed(data[0], TURN)]


class Wrapped(nn.Module):
    """`forward(images, *parts)` as a module that owns the parts."""

    def __init__(self, forward, *parts):
        super().__init__()
        self.function, self.parts = forward, nn.ModuleList(parts)

    def forward(self, images):
        return self.function(images, *self.parts)


def one_logit(weights, bias):
    layer = nn.Linear(2, 1)
    layer.weight.data, layer.bias.data = torch.tensor([weights]), torch.tensor([bias])
    return layer


def cues(images):
    """A corner, which a turn blackens, and the middle."""
    return images[:, 0, [0, 8], [0, 8]]


LIGHTS = np.arange(100) % 2
DARK_OR_BRIGHT = (
    (50 + 150 * LIGHTS[:, None, None] + np.random.default_rng(0).integers(0, 9, (100, 16, 16)))
    .astype(np.uint8),
    LIGHTS,
)  # fmt: skip
FRAGILE, STEADY = one_logit([40.0, 0], -20.0), one_logit([0, 4.0], -2.0)


@pytest.mark.parametrize(
    "model",
    [
        Wrapped(lambda x, a, b: (a(cues(x)) + b(cues(x))) / 2, FRAGILE, STEADY),
        Wrapped(lambda x, a, b: (a(cues(x)) + b(cues(x))).sigmoid()[:, 0], FRAGILE, STEADY),
        Wrapped(lambda x, a: -a(cues(x)), one_logit([-40.0, 0], 20.0)),
        lambda x: FRAGILE(cues(x)),
        lambda x: FRAGILE(cues(x)).sigmoid()[:, 0],
    ],
    ids=["ensemble", "ensemble's probability", "negated", "function", "function's probability"],
)
def test_one_score_is_read_from_the_models_own_output(accuracy, model):
    np.testing.assert_allclose(accuracy(model, DARK_OR_BRIGHT), [0.5, 1, 0.5])


def as_convolution(x, cnn, convolution):
    return convolution(cnn(x)[..., None, None])


def identity_convolution():
    layer = nn.Conv2d(10, 10, 1, bias=False)
    nn.init.dirac_(layer.weight)
    return layer


@pytest.mark.parametrize(
    "forward",
    [
        as_convolution,
        lambda x, cnn, head: as_convolution(x, cnn, head).flatten(1),
        lambda x, cnn, _: (x.flatten(1), cnn(x)),
        lambda x, cnn, _: {"features": x.flatten(1), "scores": cnn(x).softmax(1)},
        lambda x, cnn, _: cnn(x) + 0 * cnn(x.flip(3)),
    ],
    ids=["1 × 1 convolution", "flattened", "second in a tuple", "in a dict", "called twice"],
)
def test_a_head_is_found_wherever_it_is(accuracy, cnn, data, expected, forward):
    np.testing.assert_allclose(
        accuracy(Wrapped(forward, cnn, identity_convolution()), data), expected
    )


@pytest.mark.parametrize("size", [1, 2, 7])
def test_an_export_with_a_fixed_batch_size(accuracy, cnn, data, expected, size):
    exported = torch.export.export(cnn, (as_batch(data[0][:size]),))
    np.testing.assert_allclose(accuracy(exported, data), expected)


def test_a_preprocess_for_single_pictures(accuracy, cnn, data, expected):
    def to_tensor(picture):
        if not isinstance(picture, Image.Image):
            raise TypeError("pic should be PIL Image")
        return torch.tensor(np.array(picture))[None] / 255

    np.testing.assert_allclose(accuracy(cnn, data, preprocess=to_tensor), expected, atol=0.015)


def test_what_is_random_is_not_blamed_on_the_transform(accuracy, cnn, data):
    with pytest.raises(ValueError, match="model is random"):
        accuracy(Wrapped(lambda x, cnn: cnn(nn.functional.dropout(x, 0.1)), cnn), data)
    with pytest.raises(ValueError, match="preprocess is random"):
        accuracy(cnn, data, preprocess=lambda x: x + torch.rand_like(x) / 50)


def test_nan_scores_are_no_class(accuracy, cnn, data):
    def with_nan(x, cnn):
        return cnn(x).masked_fill(x.sum((1, 2, 3))[:, None] > 400, torch.nan)

    with pytest.raises(ValueError, match=r"outputs of .* are NaN"):
        accuracy(Wrapped(with_nan, cnn), data)


def test_a_model_that_looks_at_its_batch_gets_a_note(cnn, data):
    centered = Wrapped(lambda x, cnn: cnn(x - x.mean() / 2), cnn)
    assert "others in its batch" in " ".join(full_check(centered, data).notes)
    assert "others in its batch" not in " ".join(full_check(cnn, data).notes)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.visual = small_net()

    def encode_image(self, images):
        return self.visual(images)


@pytest.mark.parametrize(
    "function",
    [
        lambda model: model.encode_image,
        lambda model: lambda images: model.encode_image(images),
        lambda model: partial(Encoder.encode_image, model),
    ],
    ids=["method", "closure", "partial"],
)
def test_a_function_of_a_model_in_training_leaves_it_alone(accuracy, data, function):
    model = Encoder()
    found = accuracy(function(model), data, task="classification")
    assert model.visual[1].num_batches_tracked == 0
    assert all(part.training for part in model.modules())
    np.testing.assert_allclose(found, accuracy(model.visual, data))


def test_a_large_networks_method_runs(data):
    model = Encoder()
    model.visual = seeded(lambda: nn.Sequential(nn.Conv2d(1, 300, 1), nn.AdaptiveMaxPool2d(2)))
    assert full_check(model.encode_image, data, task="embedding").task == "embedding"


def assert_features_are(model, plain, data, **options):
    """The analysis of `model` is that of a function which pools by hand."""
    assert_same(quietly(model, data, lambdas=2, **options), quietly(plain, data, lambdas=2), 1e-4)


@pytest.mark.parametrize(("height", "width"), [(7, 5), (7, 7), (5, 7)])
@pytest.mark.parametrize("last", [False, True], ids=["channels first", "channels last"])
def test_a_map_whose_channels_equal_a_side_is_pooled_over_its_positions(data, height, width, last):
    images = data[0][:, : 4 * height, : 4 * width], data[1]
    convolution = seeded(lambda: nn.Conv2d(1, 7, 4, 4)).requires_grad_(False)

    def forward(x, convolution):
        maps = convolution(x).relu()
        return maps.permute(0, 2, 3, 1) if last else maps

    def plain(x):
        return convolution(x).relu().mean((2, 3))

    assert_features_are(Wrapped(forward, convolution), plain, images)


@pytest.mark.parametrize("tokens", [4, 7])
def test_a_sequence_first_layer_can_be_tapped(data, tokens):
    block = seeded(lambda: nn.TransformerEncoderLayer(784 // tokens, 2, 16)).eval()

    def forward(x, block):
        return block(x.reshape(len(x), tokens, -1).transpose(0, 1)).mean(0)

    assert_features_are(Wrapped(forward, block), lambda x: forward(x, block), data, layer="parts.0")


def test_an_analysis_describes_the_model_and_keeps_that(cnn, data, tmp_path):
    result = quietly(cnn, data, lambdas=2)
    assert "Task: classification into 10 classes" in "".join(repr(result).splitlines()[:4])
    result.save(tmp_path / "result")
    assert repr(iw.load(tmp_path / "result")) == repr(result)
