"""What a repair reports and writes, held against running its model by hand."""

import copy
import json
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import invwidgets as iw
from invwidgets.data.fashion import CLASS_NAMES
from invwidgets.models.builtin import load_builtin
from invwidgets.models.checkpoints import Checkpoint
from invwidgets.models.loading import load_model
from tests.helpers import quietly
from tests.repairs.test_repair import IMAGES, LABELS, repaired

SWEEP = iw.rotation(-15, 15, 3)
NAMES = np.array(CLASS_NAMES)
DATA, TEST = (IMAGES[:1200], NAMES[LABELS[:1200]]), (IMAGES[2400:], NAMES[LABELS[2400:]])


@pytest.fixture(scope="module")
def model():
    return load_builtin("no-augmentation")


@pytest.fixture(scope="module")
def result(model):
    return quietly(model, DATA, SWEEP, samples=800, lambdas=5)


@pytest.fixture(scope="module")
def repair(result, model):
    return repaired(result, model, DATA, action="refit", test=TEST, suite=None)


@torch.no_grad()
def scores(module, indices, sweep=SWEEP, value=0):
    return module(sweep.fn(torch.from_numpy(TEST[0][indices, None]) / 255, value))


def right_at_worst(module, indices, sweep, values):
    right = [NAMES[scores(module, indices, sweep, v).argmax(1)] == TEST[1][indices] for v in values]
    return min(right, key=np.mean)


def test_each_row_is_what_the_two_models_do_on_the_test_images(repair, model):
    table, indices = repair.table().set_index("figure"), repair.indices
    assert sorted(indices) == list(range(600)) and "600 test images" in repair.summary
    blur = next(each for each in iw.camera() if each.name == "blur")
    for figure, sweep, values, count in (
        ("rotation, filled borders", SWEEP, [-15, 0, 15], 600),
        ("rotation, mirrored borders", iw.rotation(border="reflect"), [-15, 0, 15], 600),
        ("accuracy, untransformed", SWEEP, [0], 600),
        ("blur", blur, [1], 500),
    ):
        old, new = (
            right_at_worst(m, indices[:count], sweep, values) for m in (model, repair.model)
        )
        row, change = table.loc[figure], new.astype(float) - old
        np.testing.assert_allclose([row.before, row.after], [old.mean(), new.mean()], atol=0.0021)
        if figure != "blur":  # The other transforms share their risk.
            reach = 1.96 * change.std() / count**0.5
            np.testing.assert_allclose(
                [row.low, row.high], change.mean() + np.array([-reach, reach]), atol=0.008
            )
    assert "hue" not in table.index


def test_the_costs_in_confidence_and_for_the_worst_class(repair, model):
    table, truth = repair.table().set_index("kind"), TEST[1][repair.indices]
    by_class = []
    for module, side in ((model, "before"), (repair.model, "after")):
        confidence, chosen = (
            each.numpy() for each in scores(module, repair.indices).softmax(1).max(1)
        )
        right, bins = NAMES[chosen] == truth, np.minimum(confidence * 10, 9).astype(int)
        error = sum(abs((confidence - right)[bins == each].sum()) for each in range(10)) / 600
        assert table.loc["confidence", side] == pytest.approx(confidence.mean(), abs=1e-4)
        assert table.loc["calibration error", side] == pytest.approx(error, abs=0.003)
        by_class.append({name: right[truth == name].mean() for name in NAMES})
    worst = min(NAMES, key=lambda name: by_class[1][name] - by_class[0][name])
    assert table.loc["class", "figure"] == f"hardest-hit class, {worst}"
    assert worst in repair.summary and "mean confidence goes from" in repair.summary


def test_test_images_that_the_repair_has_seen_are_left_out(result, model):
    both = tuple(
        np.concatenate([ours[:300], theirs[:100]]) for ours, theirs in zip(DATA, TEST, strict=True)
    )
    repair = repaired(result, model, DATA, action="refit", test=both, suite=[])
    assert not np.isin(
        repair.indices, result.indices[~result.held_out][result.indices[~result.held_out] < 300]
    ).any()
    assert f"{400 - len(repair.indices)} of the test images are left out" in repair.summary
    for test, message in ((TEST[0], "needs labels"), ((TEST[0], LABELS[2400:]), "class '0'")):
        with pytest.raises(ValueError, match=message):
            repaired(result, model, DATA, test=test)


@pytest.mark.parametrize(
    "options", [{"action": "refit"}, {"action": "fine_tune", "epochs": 4}], ids=str
)
def test_several_sweeps_are_repaired_at_once(result, model, options):
    sweeps = [iw.scaling(0.7, 1.3, 3), iw.translation(-10, 10, 3)]
    repair = repaired(result, model, DATA, sweeps, test=TEST, suite=[SWEEP], **options)
    table = repair.table()
    assert table.query("kind == 'elsewhere'").figure.tolist() == ["rotation"]
    for sweep, row in zip(sweeps, table.query("kind == 'repaired'").itertuples(), strict=True):
        found = right_at_worst(repair.model, repair.indices, sweep, sweep.values.tolist()).mean()
        assert row.after == pytest.approx(found, abs=0.0021) and row.low > 0.03
    assert len(repair.after.accuracy) == 6 and repair.plot()._repr_png_()


class Corners(nn.Module):
    """A model on a gray ground, one of whose features is how black the corners are."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(2, 2)
        self.head.weight.data, self.head.bias.data = (
            torch.tensor([[1.0, 0], [-1, 0]]),
            torch.zeros(2),
        )

    def forward(self, images):
        return self.head(torch.stack([images[:, 0, 8, 8] - 0.5, images[:, 0, 0, 0]], 1))


def test_both_borders_are_trained_on():
    images = np.full((400, 17, 17), 128, np.uint8)
    images[:, 8, 8] = np.random.default_rng(0).integers(0, 256, 400)
    images[:, 1, 8] = np.arange(400) % 256
    data, sweep = (images, (images[:, 8, 8] < 128).astype(int)), iw.rotation(0, 30, 2)
    widget = iw.explore_repair(
        quietly(Corners(), data, sweep, lambdas=2), Corners(), data, suite=[]
    )
    widget.wait()
    found = widget._search.data
    corners = found.training_features[1, found.train, 1]
    widget.close()
    assert (found.features[1, :, 1] == 0).all()
    assert (corners == 0).float().mean() == pytest.approx(0.5, abs=0.1)
    assert corners.max() == pytest.approx(128 / 255)


@pytest.mark.parametrize("form", ["module", "floats", "function", "pt2", "safetensors"])
def test_seen_images_are_known_by_content_in_every_form(result, repair, tmp_path, form):
    fitted, model = result.indices[~result.held_out][:60], repair.model
    images = np.concatenate([DATA[0][fitted][::-1], TEST[0][:40]])
    labels = np.concatenate([DATA[1][fitted][::-1], TEST[1][:40]])
    if form == "floats":
        images = images / np.float32(255)
    elif form == "function":
        model = partial(nn.Module.__call__, model)
    elif form in ("pt2", "safetensors"):
        repair.save(path := tmp_path / f"model.{form}")
        model = load_model(str(path), None) if form == "pt2" else load_model("untrained", path)
    options = {"head_classes": list(NAMES), "progress": False}
    with pytest.warns(UserWarning, match="repaired on 60 of these 100 images"):
        found = iw.analyze(model, (images, labels), SWEEP, lambdas=2, **options)
    assert "flatters it" in str(found).splitlines()[0]
    with warnings.catch_warnings(action="error", category=UserWarning):
        iw.check(model, (images[60:], labels[60:]), SWEEP, **options)


def test_a_check_and_an_audit_warn_too(repair):
    with pytest.warns(UserWarning, match="flatters it"):
        iw.check(repair.model, DATA, SWEEP, samples=100, progress=False)
    with pytest.warns(UserWarning, match="The baseline: The model was repaired"):
        iw.audit("full-rotation", DATA, [SWEEP], repair.model, samples=100, progress=False)


LOAD = """
import json, sys, torch
sys.modules["invwidgets"] = None
extra = {"invwidgets.json": ""}
model = torch.export.load(sys.argv[1], extra_files=extra).module()
torch.save([model(torch.load(sys.argv[2])[:n]) for n in (1, 2, 33)], sys.argv[2])
print(extra["invwidgets.json"])
"""


@pytest.mark.slow
def test_the_file_runs_without_invwidgets_at_any_batch_size(model, tmp_path):
    result = quietly(model, DATA, SWEEP, samples=300, lambdas=3, layer="block3")
    repair = repaired(result, model, DATA, action="refit", suite=[])
    said, images = repair.save(tmp_path / "a.pt2"), torch.from_numpy(TEST[0][:33, None]) / 255
    torch.save(images, tmp_path / "b")
    command = [sys.executable, "-c", LOAD, "a.pt2", "b"]
    stored = json.loads(subprocess.check_output(command, cwd=tmp_path))
    for found in torch.load(tmp_path / "b"):
        torch.testing.assert_close(found, repair.model(images[: len(found)]), atol=1e-4, rtol=0)
    assert (stored["version"], stored["preprocessing"]) == (1, said)
    assert "(n, 1, 28, 28)" in said and tuple(stored["classes"]) == repair.classes
    with pytest.raises(ValueError, match="original architecture lacks"):
        repair.save(tmp_path / "a.safetensors")


def test_weights_that_are_transposed_in_memory_are_saved(repair, tmp_path):
    turned = copy.deepcopy(repair)
    turned.model.head.weight.data = repair.model.head.weight.data.T.contiguous().T
    with warnings.catch_warnings(action="error", category=UserWarning):
        turned.save(tmp_path / "a.pt2")
    loaded = torch.export.load(tmp_path / "a.pt2").module()
    torch.testing.assert_close(scores(loaded, [0, 1]), scores(repair.model, [0, 1]))


@pytest.mark.slow
def test_a_repair_that_changes_nothing_can_be_saved(result, model, tmp_path):
    unchanged = repaired(result, model, DATA, action="switch_off", off=[])
    with warnings.catch_warnings(action="error", category=UserWarning):
        unchanged.save(tmp_path / "a.pt2")
    loaded = torch.export.load(tmp_path / "a.pt2").module()
    torch.testing.assert_close(scores(loaded, [0, 1]), scores(model, [0, 1]))


def test_a_file_of_version_1_opens_with_its_weights_and_its_seen_images():
    model = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(49, 10))
    Checkpoint(Path(__file__).parents[1] / "samples" / "repair-v1.safetensors").load_into(model)
    with pytest.warns(UserWarning, match="repaired on 163 of these 200 images"):
        found = iw.check(
            model, (IMAGES[:200], LABELS[:200]), SWEEP, stop_early=False, progress=False
        )
    assert found.reference_score > 0.6


def test_weights_load_into_the_original_architecture(repair, tmp_path):
    repair.save(tmp_path / "a.safetensors")
    fresh = load_builtin("untrained")
    fresh.load_state_dict(safetensors.torch.load_file(tmp_path / "a.safetensors"))
    torch.testing.assert_close(scores(fresh, [0, 1]), scores(repair.model, [0, 1]))


def test_a_file_that_would_answer_otherwise_is_not_written(repair, tmp_path, monkeypatch):
    (path := tmp_path / "a.safetensors").write_text("older")
    load = safetensors.torch.load
    monkeypatch.setattr(safetensors.torch, "load", lambda b: {k: 2 * v for k, v in load(b).items()})
    with pytest.raises(ValueError, match="would not give the model's outputs"):
        repair.save(path)
    with pytest.raises(ValueError, match=r'"\.pt2"'):
        repair.save(tmp_path / "a.pt")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["older"]


def test_a_feature_of_an_inner_layer_is_not_switched_off_by_swapping_the_head(model):
    result = quietly(model, DATA, SWEEP, samples=300, lambdas=3, layer="block3")
    with pytest.raises(ValueError, match="does not read them directly"):
        repaired(result, model, DATA, off=1, suite=[])
    assert not repaired(result, model, DATA, suite=[]).tried().option.str.contains("old head").any()
