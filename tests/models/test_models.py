import copy
import threading

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

import invwidgets as iw
from tests.helpers import assert_same, coarse_pixels, of_features, quietly, seeded, small_net


def by_hand(function, data, sweep=None):
    sweep = sweep or iw.rotation(-10, 10, 3)
    images = torch.tensor(data[0])[:, None] / 255
    with torch.no_grad():
        return torch.stack([function(sweep.fn(images, value)) for value in sweep.values])


def assert_features_are(result, function, data):
    assert_same(result, of_features(by_hand(function, data), data[1], result.values), 1e-5)


class Wrapper(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.inner, self.finish = seeded(lambda: nn.Linear(36, 12)), finish
        self.unused, self.act = nn.Identity(), nn.Tanh()

    def forward(self, images):
        return self.finish(self.act(self.inner(self.act(coarse_pixels(images)))))


def test_by_default_the_features_enter_the_final_linear_layer(fashion):
    model = small_net()
    result = quietly(model, fashion)
    assert result.layer == "the input of '7'"
    assert_features_are(result, model.eval()[:7], fashion)
    predicted = by_hand(model, fashion).argmax(2).numpy()
    assert result.behavior.source == "the model's own head"
    np.testing.assert_allclose(result.behavior.accuracy, (predicted == fashion[1]).mean(1))
    np.testing.assert_allclose(result.behavior.flip_rate, (predicted != predicted[1]).mean(1))


def test_a_tapped_layer_keeps_what_an_in_place_relu_overwrites(fashion):
    model = small_net().eval()
    assert_features_are(quietly(model, fashion, layer="4"), model[:5], fashion)


@pytest.mark.parametrize("pool", ["auto", "none"])
def test_feature_maps(fashion, pool):
    model = small_net().eval()
    reduce = {"auto": lambda maps: maps.mean((2, 3)), "none": lambda maps: maps.flatten(1)}[pool]
    result = quietly(model, fashion, layer="1", pool=pool)
    assert_features_are(result, lambda images: reduce(model[:2](images)), fashion)


def test_channels_last_maps_and_tokens(fashion):
    maps = small_net().eval()[:2]
    result = quietly(lambda images: maps(images).permute(0, 2, 3, 1), fashion)
    assert_features_are(result, lambda images: maps(images).mean((2, 3)), fashion)
    for pool, reduce in {"mean": lambda t: t.mean(1), "cls": lambda t: t[:, 0]}.items():
        result = quietly(lambda images: images[:, 0, 10:], fashion, pool=pool)
        assert_features_are(result, lambda images, r=reduce: r(images[:, 0, 10:]), fashion)


@pytest.mark.parametrize(
    ("wrap", "named"),
    [
        (lambda x: x.numpy(), "the model's output"),
        (lambda x: (x, None), "item 0"),
        (lambda x: {"aux": -x.square(), "features": x}, "field 'features'"),
    ],
)
def test_outputs_in_containers(fashion, wrap, named):
    result = quietly(lambda images: wrap(coarse_pixels(images)), fashion)
    assert named in result.layer
    assert_features_are(result, coarse_pixels, fashion)


def test_preprocess_comes_after_the_transform(fashion):
    result = quietly(coarse_pixels, fashion, preprocess=lambda x: x.sub_(0.5).abs_())
    assert_features_are(result, lambda images: coarse_pixels((images - 0.5).abs()), fashion)


def test_a_module_called_twice_makes_the_user_choose(fashion):
    model = Wrapper(lambda x: x)
    with pytest.raises(ValueError, match="act@1, act@2"):
        quietly(model, fashion, layer="act")
    result = quietly(model, fashion, layer="act@1")
    assert_features_are(result, lambda images: coarse_pixels(images).tanh(), fashion)
    with pytest.raises(ValueError, match="never called"):
        quietly(model, fashion, layer="unused")


def test_a_linear_layer_inside_a_backbone_is_no_head(fashion):
    result = quietly(Wrapper(lambda x: torch.cat([x, x.square()], 1)), fashion)
    assert result.layer == "the model's output"
    assert "sparse layer" in result.behavior.source


def test_a_head_that_does_not_match_the_labels_reports_flips_only(fashion):
    model = small_net()
    model[7] = seeded(lambda: nn.Linear(24, 1000))
    result = quietly(model, fashion)
    assert np.isnan(result.behavior.accuracy).all()
    assert result.behavior.flip_rate[0] > 0
    assert "flips are reported and accuracy is not" in " ".join(result.notes)


def test_a_subset_of_the_classes_keeps_the_heads_numbering(fashion):
    kept = np.isin(fashion[1], [1, 8, 9])
    result = quietly("no-augmentation", (fashion[0][kept], fashion[1][kept]))
    assert result.behavior.reference_accuracy > 0.9


def test_a_single_logit_is_a_head_of_two_classes(fashion):
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 1), nn.Sigmoid())
    model[1].weight.data.fill_(1 / 784)
    model[1].bias.data.fill_(-0.3)
    bright = (fashion[0].mean((1, 2)) / 255 > 0.3).astype(int)
    assert quietly(model, (fashion[0], bright), lambdas=[1.0]).behavior.reference_accuracy == 1


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_the_input_is_cast_to_the_models_precision(fashion, dtype):
    expected = quietly(small_net(), fashion).cka()
    np.testing.assert_allclose(quietly(small_net().to(dtype), fashion).cka(), expected, atol=0.01)


@pytest.mark.slow
def test_a_compiled_model(fashion):
    compiled = torch.compile(small_net(), backend="eager")
    assert_same(quietly(compiled, fashion, layer="4"), quietly(small_net(), fashion, layer="4"))


@pytest.mark.parametrize("copyable", [True, False])
@pytest.mark.parametrize("interrupted", [True, False])
def test_the_model_the_data_and_global_state_stay_as_they_were(fashion, copyable, interrupted):
    model = small_net()
    model[6].eval()
    weights = copy.deepcopy(model.state_dict())
    if not copyable:
        model.lock = threading.Lock()
    images = fashion[0][:, None].astype(np.float32) / 255
    original, calls = images.copy(), []

    def interrupt(*_):
        calls.append(None)
        if interrupted and len(calls) == 5:
            raise KeyboardInterrupt

    model[0].register_forward_hook(interrupt)
    state = torch.get_rng_state(), torch.get_num_threads()
    sweep = iw.Sweep(lambda x, value: x.mul_(value), [0.5, 1.0], identity=1)
    try:
        quietly(model, (images, fashion[1]), sweep)
    except KeyboardInterrupt:
        assert interrupted
    else:
        assert not interrupted
    assert [module.training for module in model] == [True] * 6 + [False, True]
    assert all(torch.equal(value, weights[key]) for key, value in model.state_dict().items())
    assert [len(module._forward_hooks) for module in model.modules()] == [0, 1] + [0] * 7
    np.testing.assert_array_equal(images, original)
    assert torch.equal(torch.get_rng_state(), state[0])
    assert torch.get_num_threads() == state[1]
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda net: nn.Sequential(torch.compile(net))])
@pytest.mark.slow
def test_a_wrapped_model(fashion, wrap):
    assert_same(quietly(wrap(small_net()), fashion), quietly(small_net(), fashion))


def test_unclear_outputs_and_misspelled_layers_list_the_choices(fashion):
    with pytest.raises(ValueError, match=r"\['left', 'right'\]"):
        quietly(lambda x: {"left": coarse_pixels(x), "right": coarse_pixels(x)}, fashion)
    for name in ("hiden", "hidden.0.weight"):
        with pytest.raises(ValueError, match="Did you mean 'hidden"):
            quietly("no-augmentation", fashion, layer=name)


def test_a_borrowed_model_keeps_its_memory_format_and_precision(fashion):
    model = small_net().double().to(memory_format=torch.channels_last)
    model.lock = threading.Lock()
    before = [(each.stride(), each.dtype, each.data_ptr()) for each in model.parameters()]
    quietly(model, fashion)
    assert [(each.stride(), each.dtype, each.data_ptr()) for each in model.parameters()] == before


def test_a_half_precision_model_gets_images_transformed_in_float32(fashion):
    seen = set()
    sweep = iw.Sweep(lambda images, value: seen.add(images.dtype) or images * value, [0.5, 1.0])
    quietly(small_net().half(), fashion, sweep)
    assert seen == {torch.float32}


def test_weights_changed_in_place_give_a_new_result(fashion):
    model = small_net()
    before = quietly(model, fashion)
    model[4].weight.data[:12] = 0
    after = quietly(model, fashion)
    assert np.abs(after.cka() - before.cka()).max() > 1e-3
    assert_same(after, quietly(copy.deepcopy(model), fashion))


def test_features_that_are_not_finite_name_the_transform_and_the_image(fashion):
    images = fashion[0] // 2
    images[17, 14, 14] = 250
    with pytest.raises(ValueError, match=r"image 17 are NaN or infinite at brightness 1\.2×"):
        quietly(
            lambda x: coarse_pixels(1 / (1 - x)), (images, fashion[1]), iw.brightness(1, 1.2, 2)
        )


def fitted(*steps, data):
    return make_pipeline(*steps).fit(data[0].reshape(400, -1) / 255, data[1])


def test_a_scikit_learn_pipeline_has_its_own_features_and_head(fashion):
    data = fashion[0], np.array(list("jihgfedcba"))[fashion[1]]
    pipeline = fitted(PCA(20, random_state=0), LogisticRegression(max_iter=500), data=data)
    result = quietly(pipeline, data)
    rows = by_hand(lambda images: images.flatten(1), fashion).double().numpy()
    expected = [pipeline.score(each, data[1]) for each in rows]
    np.testing.assert_allclose(result.behavior.accuracy, expected)
    features = np.stack([pipeline[0].transform(each) for each in rows])
    assert_same(result, of_features(features, data[1], result.values), 1e-5)
    assert_same(quietly(pipeline[0], data), result, 1e-5)


def test_an_estimator_that_is_unfitted_or_for_other_images_is_refused(fashion):
    with pytest.raises(ValueError, match="not fitted"):
        quietly(PCA(5), fashion)
    with pytest.raises(ValueError, match=r"784 values.*size="):
        quietly(fitted(PCA(5), data=fashion), fashion, size=20)
