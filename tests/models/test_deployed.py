"""Models as they are deployed: ONNX files and sessions, and functions of NumPy arrays."""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from PIL import Image
from torch import nn

import invwidgets as iw
from invwidgets.cli import main
from invwidgets.models.builtin import load_builtin
from tests.engine import models

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SWEEP = iw.rotation(-15, 15, 3)
NET = load_builtin("no-augmentation")


class Wrapped(nn.Module):
    def __init__(self, before, net=NET):
        super().__init__()
        self.before, self.net = before, net

    def forward(self, inputs):
        return self.net(self.before(inputs))


def export(path, model=NET, example=None, any_length=(0,), **options):
    example = torch.rand(2, 1, 28, 28) if example is None else example
    axes = {"images": {axis: f"axis{axis}" for axis in any_length}}
    options |= {"input_names": ["images"], "dynamic_axes": axes, "dynamo": False}
    torch.onnx.export(model.eval(), (example,), path, **options)
    return path


def check(model, data, **options):
    return iw.check(model, data, SWEEP, stop_early=False, progress=False, **options)


def session_of(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return export(tmp_path_factory.mktemp("onnx") / "model.onnx")


@pytest.fixture(scope="module")
def expected(fashion):
    return check(NET, fashion).scores


@pytest.mark.parametrize(
    "form", [str, lambda path: path, session_of], ids=["str", "path", "session"]
)
def test_an_export_gives_its_modules_scores(exported, fashion, expected, form):
    np.testing.assert_array_equal(check(form(exported), fashion).scores, expected)


@pytest.mark.parametrize(
    ("model", "example", "any_length"),
    [
        (NET, torch.rand(1, 1, 28, 28), ()),
        (NET, torch.rand(7, 1, 28, 28), ()),
        (Wrapped(lambda x: x.permute(0, 3, 1, 2)), torch.rand(2, 28, 28, 1), (0,)),
        (Wrapped(lambda x: x.permute(0, 3, 1, 2)), torch.rand(2, 28, 28, 1), (0, 1, 2)),
        (Wrapped(lambda x: x.float()), torch.rand(2, 1, 28, 28).double(), (0,)),
    ],
    ids=["batch of 1", "batch of 7", "channels last", "channels last of any size", "float64"],
)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_its_batch_layout_and_type_are_read(
    tmp_path, fashion, expected, model, example, any_length
):
    path = export(tmp_path / "model.onnx", model, example, any_length)
    np.testing.assert_array_equal(check(path, fashion).scores, expected)


def test_its_size_and_channels_are_read(exported, fashion, tmp_path):
    pictures = [Image.fromarray(each).resize((60, 60)).convert("RGB") for each in fashion[0][:100]]
    data = pictures, fashion[1][:100]
    np.testing.assert_array_equal(check(exported, data).scores, check(NET, data).scores)
    with pytest.raises(ValueError, match=r"takes inputs of shape \(1, 28, 28\).*Leave out size="):
        check(exported, data, size=32)


def test_a_model_of_bytes_gets_white_as_255(tmp_path, fashion):
    example = torch.zeros(2, 1, 28, 28, dtype=torch.uint8)
    path = export(tmp_path / "model.onnx", Wrapped(lambda x: x.float() / 255), example)
    rounded = check(NET, fashion, preprocess=lambda x: (255 * x).round() / 255)
    np.testing.assert_array_equal(check(path, fashion).scores, rounded.scores)
    with pytest.raises(ValueError, match="takes uint8, but gets floats"):
        check(path, fashion, preprocess=lambda x: 255 * x)


def test_an_int8_export_is_scored_as_by_a_plain_loop(exported, fashion, expected, tmp_path):
    images = torch.tensor(fashion[0][:, None]) / 255

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"images": images[:100].numpy()}])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(exported, path := tmp_path / "int8.onnx", Calibration())
    session, found = session_of(path), check(path, fashion)
    outputs = [session.run(None, {"images": SWEEP.fn(images, v).numpy()})[0] for v in SWEEP.values]
    scores = np.argmax(outputs, 2) == fashion[1]
    np.testing.assert_array_equal(found.scores, scores[:, found.indices])
    assert 0 < np.mean(found.scores != expected) < 0.05
    audit = iw.audit(path, fashion, [SWEEP], exported, max_drop=0.05, progress=False)
    assert audit.label == "within"


def test_a_segmenter_with_several_outputs(tmp_path):
    model = Wrapped(lambda x: x, models.with_extras)
    names = {"output_names": ["maps", "scores"]}
    path = export(tmp_path / "model.onnx", model, torch.rand(4, 1, 8, 8), (), **names)
    data = models.IMAGES, models.MASKS
    found = check(path, data, task=iw.tasks.Segmentation(output="maps"))
    np.testing.assert_array_equal(found.scores, check(models.segmenter, data).scores)
    with pytest.raises(ValueError, match=r"\['maps', 'scores'\].*output="):
        check(path, data)


def test_only_a_file_that_holds_its_weights_is_kept_on_disk(
    exported, fashion, tmp_path, monkeypatch
):
    monkeypatch.setattr("invwidgets.features.cache.WORTH_SECONDS", 0)
    onnx.save(onnx.load(exported), split := tmp_path / "split.onnx", save_as_external_data=True)
    for model, is_kept in ((exported, True), (split, False), (session_of(exported), False)):
        first, second = (check(model, fashion).passes for _ in range(2))
        assert (second < first / 10) == is_kept


def test_it_is_analyzed_and_run_from_the_command_line(exported, fashion, expected, capsys):
    result = iw.analyze(exported, fashion, SWEEP, lambdas=2, progress=False)
    np.testing.assert_allclose(result.behavior.accuracy, expected.mean(1))
    with pytest.raises(TypeError, match="Repair the module that it was exported from"):
        iw.repair(result, exported, fashion)
    assert main(["check", str(exported), "--steps", "3", "--quiet"]) == 1
    assert "model.onnx under rotation" in capsys.readouterr().out


def test_what_cannot_run_names_its_cure(exported, fashion, tmp_path, monkeypatch):
    (cut := tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:999])
    torch.onnx.export(
        Sum(), (torch.rand(2), torch.rand(2)), two := tmp_path / "two.onnx", dynamo=False
    )
    for model, options, message in [
        (cut, {}, "Export it again"),
        (two, {}, "from_numpy"),
        (tmp_path / "none.onnx", {}, "no model file"),
        (exported, {"precision": "bfloat16"}, "precision= is torch's"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            check(model, fashion, **options)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ValueError, match="pip install onnxruntime"):
        check(exported, fashion)


class Sum(nn.Module):
    def forward(self, first, second):
        return first + second


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, lambda scores: {"logits": scores}])
def test_a_function_of_numpy_arrays(fashion, expected, form):
    def predict(images):
        assert (type(images), images.dtype) == (np.ndarray, np.float32)
        return form(NET(torch.from_numpy(images.astype(np.float32))).numpy())

    found = check(iw.from_numpy(predict), fashion)
    np.testing.assert_array_equal(found.scores, expected)
    assert "predict under rotation" in repr(found)


def test_a_function_of_arrays_without_from_numpy_is_pointed_there(fashion):
    with pytest.raises(AttributeError, match=r"pass from_numpy\(model\)"):
        iw.check(lambda images: images.astype("float32"), fashion, progress=False)
