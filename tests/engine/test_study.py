"""What every entry point shares: its options, its task, its refusals, and care for the model."""

import inspect
from dataclasses import fields
from typing import get_type_hints

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import invwidgets as iw
from invwidgets import options as option_classes
from invwidgets.data.dataset import ChangedItemError
from invwidgets.data.images import ImageSet
from invwidgets.options import StudyOptions
from tests.engine import models
from tests.engine.models import IMAGES, LABELS, MASKS
from tests.helpers import seeded

DATA, QUIET = (IMAGES, LABELS), {"progress": False}
DIM = iw.brightness(values=[0.5, 1])


def check(model, data=DATA, sweep=DIM, **options):
    return iw.check(model, data, sweep, stop_early=False, **QUIET, **options)


def analyze(model, data=DATA, sweep=DIM, **options):
    return iw.analyze(model, data, sweep, lambdas=2, **QUIET, **options)


def explore(model, data=DATA, sweep=DIM, **options):
    explorer = iw.explore(model, data, sweep, lambdas=2, **options)
    try:
        return explorer.wait()
    finally:
        explorer.close()


everywhere = pytest.mark.parametrize("run", [check, analyze, explore])


@pytest.mark.parametrize(
    "name",
    [
        *("check", "audit", "analyze", "repair", "rank_features", "survey", "depth_profile"),
        *("compare_models", "explore", "explore_audit", "explore_repair", "explore_pair"),
    ],
)
def test_every_entry_point_has_and_explains_the_same_options(name):
    function = getattr(iw, name)
    parameters = inspect.signature(function).parameters
    for field in fields(StudyOptions):
        assert parameters[field.name].default == field.default
        assert f"\n    {field.name}: " in function.__doc__


def test_type_checkers_know_the_same_options():
    shared = {field.name for field in fields(StudyOptions)}
    fits = {field.name for field in fields(option_classes.FitOptions)}
    assert set(get_type_hints(option_classes.StudyKeywords)) == shared
    assert set(get_type_hints(option_classes.AnalysisKeywords)) == shared | fits


def test_the_layerwise_views_take_masks_and_one_layer():
    model = seeded(lambda: nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Conv2d(4, 2, 3)))
    profile = iw.depth_profile(model, (IMAGES, MASKS), DIM, task="segmentation", layer="1", **QUIET)
    assert profile.layers == ("1",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": iw.tasks.Embedding}, "Pass an instance"),
        ({"task": "embeding"}, "Did you mean 'embedding'"),
        ({"task": iw.tasks.Classification(), "top_k": 2}, r"Pass it to Classification\(\)"),
        ({"task": "segmentation", "top_k": 2}, "top_k does not apply"),
        ({"task": iw.tasks.Classification(output="logits")}, "which is a single tensor"),
        ({"top_k": 30}, "no image could be wrong"),
    ],
)
@everywhere
def test_options_that_do_not_fit_are_refused_alike(run, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(models.classifier, **options)


@pytest.mark.parametrize("output", ["scores", 1, lambda found: found[1]])
def test_output_picks_by_key_index_or_function(output):
    def model(images):
        found = models.with_extras(images)
        return found if output == "scores" else tuple(found.values())

    found = check(model, task=iw.tasks.Classification(output=output))
    np.testing.assert_array_equal(found.scores, check(models.classifier).scores)


OWN_FLIP = iw.Sweep(lambda x, value: x.flip(3) if value else x, [0, 1], "my flip", identity=0)


@pytest.mark.parametrize(
    ("model", "data", "sweep", "task", "message"),
    [
        (models.segmenter, IMAGES, OWN_FLIP, "segmentation", "moves pixels"),
        (models.classifier, (IMAGES, MASKS), DIM, "auto", "A segmenter must return"),
        (models.segmenter, (IMAGES, 3 * MASKS), DIM, "auto", r"mask_values=\[0, 3\]"),
        (models.embedder, IMAGES, DIM, "verification", "identity as its label"),
        (models.embedder, (IMAGES, LABELS % 2), DIM, "verification", "Give more identities"),
        (models.segmenter, DATA, DIM, "classification", "no classifier"),
    ],
)
@everywhere
def test_a_task_that_cannot_be_scored_raises(run, model, data, sweep, task, message):
    with pytest.raises(ValueError, match=message):
        run(model, data, sweep, task=task)


def test_a_sparse_layer_cannot_pass_what_may_be_a_segmenter():
    images = (
        np.random.default_rng(0).uniform(0, 0.3, (400, 8, 8))
        + 0.6 * (np.arange(400) % 2)[:, None, None]
    )

    def shifted(batch):
        return models.segmenter(batch).roll(2, 3)

    options = {"max_drop": 0.1, "lambdas": 2}
    with pytest.raises(AssertionError, match='task="segmentation"'):
        iw.testing.assert_invariant(shifted, images, iw.flip(), **options)
    assert iw.testing.assert_invariant(shifted, images, iw.flip(), pool="mean", **options)


@pytest.mark.parametrize("scale", [1, 2])
def test_a_segmenter_may_take_its_channels_last(scale):
    def keras_like(batch):
        return models.segmenter(batch[..., :1].movedim(3, 1)).movedim(1, 3)

    def preprocess(batch):
        return batch.repeat_interleave(scale, 2).repeat_interleave(scale, 3).permute(0, 2, 3, 1)

    color = IMAGES[:, None].repeat(3, 1)
    found = check(keras_like, (color, MASKS), preprocess=preprocess, pool="channels_last")
    np.testing.assert_allclose(found.scores, check(models.segmenter, (IMAGES, MASKS)).scores)


def test_a_segmenter_ignores_the_value_that_it_is_told():
    void = np.random.default_rng(0).random(MASKS.shape) < 0.2
    usual = check(models.segmenter, (IMAGES, np.where(void, -1, MASKS.astype(int))))
    data = IMAGES, np.where(void, 11, MASKS)
    found = check(models.segmenter, data, task=iw.tasks.Segmentation(ignore=11))
    np.testing.assert_array_equal(found.scores, usual.scores)
    with pytest.raises(ValueError, match=r"Segmentation\(ignore=11\)"):
        check(models.segmenter, data)


def test_rare_classes_weigh_as_in_the_data():
    labels = np.concatenate([np.arange(20_000) % 2, 2 + np.arange(98)])
    spoil = iw.Sweep(lambda x, v: x.where((x < 2) | (not v), 0), [0, 1], identity=0)

    def model(batch):
        return nn.functional.one_hot(batch, 100).float()

    assert check(model, (labels, labels), spoil, layout="raw").drop[1] == pytest.approx(
        0.005, abs=0.004
    )


def table(folder, labels):
    """A table of one image for each of `labels`."""
    for at in range(len(labels)):
        Image.fromarray(IMAGES[at]).save(folder / f"{at}.png")
    lines = (f"{at}.png,{label}\n" for at, label in enumerate(labels))
    (folder / "labels.csv").write_text("path,label\n" + "".join(lines))
    return folder


@pytest.mark.parametrize(
    "classes", [["A", "B", "a", "b"], ["Polish", "Turkey", "polish", "turkey"]]
)
def test_labels_that_differ_in_case_are_two_classes_or_refused(tmp_path, classes):
    def model(images):
        return models.classifier(images)[:, :4]

    data = table(tmp_path, np.array(classes)[LABELS[:24]])
    with pytest.raises(ValueError, match="differ only in letter case"):
        check(model, data)
    expected = check(model, (IMAGES[:24], LABELS[:24])).reference_score
    assert check(model, data, head_classes=classes).reference_score == expected > 0.9


@pytest.mark.parametrize("labels", [[3, 7, 3, 12], ["cat", "dog", "dog", "ant"]])
def test_a_score_gets_the_labels_of_a_table_as_they_are(tmp_path, labels):
    seen = []

    def score(outputs, _, targets):
        seen.extend(targets.tolist() if torch.is_tensor(targets) else targets)
        return torch.ones(len(outputs))

    found = check(models.embedder, table(tmp_path, labels), score=score)
    assert seen[:4] == [labels[index] for index in found.indices]


def training_net():
    return seeded(lambda: nn.Sequential(nn.BatchNorm2d(1), nn.Flatten(), nn.Linear(64, 30)))


class Holder:
    def __init__(self, nets):
        self.nets = nets

    def __call__(self, images):
        return self.nets[0](images)


def through_a_dict(net):
    nets = {"a": net}
    return lambda images: nets["a"](images)


def through_a_helper(net):
    helper = through_a_dict(net)
    return lambda images: helper(images)


@pytest.mark.parametrize("wrap", [through_a_dict, through_a_helper, lambda net: Holder([net])])
@everywhere
def test_a_module_behind_a_function_is_evaluated_and_left_as_it_was(run, wrap):
    net = training_net()
    before = {name: value.clone() for name, value in net.state_dict().items()}
    found, wanted = (run(model, task="classification") for model in (wrap(net), net))
    drops = (each.drop if run is check else each.check().drop for each in (found, wanted))
    np.testing.assert_array_equal(*drops)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert net.training


class Delegating(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


def deeply_hidden(net):
    nets = [[[[net]]]]
    return lambda images: nets[0][0][0][0](images)


@pytest.mark.parametrize("hide", [deeply_hidden, lambda net: Delegating(through_a_dict(net))])
def test_a_hidden_module_in_training_is_refused_before_it_changes(hide):
    net = training_net()
    with pytest.raises(ValueError, match=r"training mode.*eval\(\)"):
        check(hide(net), task="classification")
    assert (net[0].num_batches_tracked, net[0].running_mean) == (0, 0)
    assert not nn.modules.module._global_forward_pre_hooks
    assert check(hide(net.eval()), task="classification").scores.shape == (2, 180)


@pytest.mark.parametrize("action", ["refit", "fine_tune"])
@pytest.mark.parametrize("activation", [nn.Identity(), nn.Sigmoid(), nn.LogSigmoid()], ids=repr)
def test_a_repair_reports_the_confidence_of_a_single_score(activation, action):
    labels = np.arange(400) % 2
    noise = np.random.default_rng(0).normal(0, 0.2, (400, 5, 5))
    data = (0.45 + 0.1 * labels[:, None, None] + noise).clip(0, 1), labels
    linear = nn.Linear(25, 1)
    nn.init.constant_(linear.weight, 0.5), nn.init.constant_(linear.bias, -6.25)
    model = nn.Sequential(nn.Flatten(), linear, activation)
    result = analyze(model, data, iw.brightness(0.9, 1.1, 3))
    repair = iw.repair(result, model, data, action=action, suite=[], **QUIET)
    images, rows = (
        torch.tensor(data[0][repair.indices, None]).float(),
        repair.table().set_index("kind"),
    )
    for side, each in (("before", model), ("after", repair.model)):
        chance = each[:2](images)[:, 0].sigmoid().detach().numpy()
        assert rows[side]["confidence"] == pytest.approx(
            np.maximum(chance, 1 - chance).mean(), 1e-4
        )
        assert rows[side]["untransformed"] == np.mean((chance > 0.5) == labels[repair.indices])


@pytest.mark.parametrize(
    "form",
    [lambda x: x, lambda x: {"a": (x,)}, lambda x: [{"box": r} for r in x], lambda x: x.tolist()],
    ids=["tensor", "dict", "one for each image", "floats"],
)
def test_outputs_of_nan_never_reach_a_score(form):
    def unstable(images):
        return form(models.classifier(images) + 0 * (images.mean((1, 2, 3))[:, None] - 0.35).sqrt())

    with pytest.raises(ValueError, match=r"outputs of image \d+ are NaN at brightness 0.5"):
        check(unstable, score=lambda outputs, reference, targets: torch.ones(len(targets)))


def rewriting_after(passes, model, rewrite):
    seen = []

    def watched(images):
        seen.append(len(images))
        if sum(seen) - len(images) < passes <= sum(seen):
            rewrite()
        return model(images)

    return watched


@pytest.mark.parametrize("what", ["images", "masks", "mapped"])
def test_data_that_changes_during_a_run_is_an_error(tmp_path, monkeypatch, what):
    for module in ("checks.api", "scores.audit"):
        monkeypatch.setattr(f"invwidgets.{module}._DECODED_BYTES", 1)
    monkeypatch.setattr("invwidgets.features.spill.MEMORY_BYTES", 0)
    monkeypatch.setenv("INVWIDGETS_CACHE_GB", "0")
    mapped = np.memmap(tmp_path / "mapped", np.uint8, "w+", shape=IMAGES.shape)

    def write(kind, arrays):
        if kind == "mapped":
            mapped[:] = arrays
            return
        (tmp_path / kind).mkdir(exist_ok=True)
        for at, array in enumerate(arrays):
            Image.fromarray(array).save(tmp_path / kind / f"{at}.bmp")

    contents = {"images": IMAGES, "masks": MASKS, "mapped": IMAGES}
    for kind, arrays in contents.items():
        write(kind, arrays)
    data = (mapped, MASKS) if what == "mapped" else (tmp_path / "images", tmp_path / "masks")
    model = rewriting_after(90, models.segmenter, lambda: write(what, contents[what][::-1]))
    with pytest.raises(ChangedItemError, match="has changed since it was first read"):
        iw.audit(model, data, [DIM], preprocess="none", stop_early=False, **QUIET)


def test_huge_images_go_in_small_chunks_or_are_refused(monkeypatch):
    batches = []

    def load(self, indices, frame, read=ImageSet.read):
        batches.append(len(indices))
        return read(self, indices, frame)

    monkeypatch.setattr(ImageSet, "read", load)
    options = {"task": "embedding", "size": 2048, "samples": 10, "sweep": iw.flip()}
    check(lambda images: images[:, 0, ::256, 9], IMAGES, **options)
    assert max(batches) == 4  # 64 MB as floats
    monkeypatch.setenv("MEM_LIMIT", str(4 * 10**8))
    with pytest.raises(ValueError, match=r"2048 × 2048 pixels would take.*Lower size="):
        check(lambda _: pytest.fail("it ran"), IMAGES, **options)
