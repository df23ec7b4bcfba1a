import threading
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from torch.nn import functional

import invwidgets as iw
from tests.detection.scenes import NAMES, as_coco, changed, detector, scenes
from tests.detection.test_scores import DIM, full, plain_f1

SHIFT = iw.translation(values=[0, 20])


@pytest.fixture(scope="module")
def data():
    return scenes(40)


def padded(images):
    found = detector(images)
    return {
        key: torch.stack(
            [
                torch.cat([f[key], f[key].new_zeros(9 - len(f[key]), *f[key].shape[1:])])
                for f in found
            ]
        )
        for key in found[0]
    }


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (padded, {}),
        (
            iw.from_numpy(
                lambda x: [{k: v.tolist() for k, v in f.items()} for f in detector(torch.tensor(x))]
            ),
            {},
        ),
        (lambda x: (x.mean(), detector(x)), {"task": iw.tasks.Detection(output=1)}),
        (detector, {"preprocess": lambda x: functional.interpolate(x, (200, 150))}),
        (lambda x: detector(x / 255), {"preprocess": "255"}),
        (
            lambda x: detector(x.permute(0, 3, 1, 2)),
            {"preprocess": lambda x: x.permute(0, 2, 3, 1)},
        ),
    ],
)
def test_any_form_of_output_is_read(data, model, options):
    np.testing.assert_array_equal(full(model, data, SHIFT, **options).scores, 1)


@pytest.mark.parametrize(
    "preprocess",
    [
        lambda x: x[..., 10:-10, 10:-10],
        lambda x: functional.pad(
            x, (0, max(x.shape[2:]) - x.shape[3], 0, max(x.shape[2:]) - x.shape[2])
        ),
    ],
)
def test_a_preprocess_that_crops_or_pads_is_refused(data, preprocess):
    with pytest.raises(ValueError, match="crops or pads"):
        full(detector, data, DIM, preprocess=preprocess)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f | {"boxes": f["boxes"] / 150}, "lie from 0 to 1"),
        (
            lambda f: f | {"boxes": f["boxes"] - functional.pad(f["boxes"][:, :2], (2, 0))},
            "a width and",
        ),
        (lambda f: f | {"scores": f["scores"] * 9}, "confidences from 0 to 1"),
        (lambda f: {"boxes": f["boxes"]}, r"the keys \['boxes'\]"),
    ],
)
def test_outputs_in_another_format_are_refused(data, change, message):
    with pytest.raises(ValueError, match=message):
        full(changed(lambda found, _: change(found)), data[0], SHIFT)


def test_a_wrong_scale_is_found(data):
    with pytest.raises(ValueError, match='preprocess="255"'):
        iw.check(lambda x: detector((x / 255).clamp(0, 1)), data, DIM, progress=False)


def test_a_sweep_of_ones_own_that_moves_pixels_is_refused(data):
    rolled = iw.Sweep(lambda x, step: x.roll(step, 3), [0, 9], identity=0)
    with pytest.raises(ValueError, match="boxes move only with the built-in"):
        full(detector, data, rolled)


@pytest.mark.parametrize("shape", [["n", 3, "h", "w"], [1, 3, "h", "w"], [3, "h", "w"]])
def test_an_onnx_file_with_a_varying_number_of_boxes(tmp_path, shape):
    """It puts a box of 1 pixel on every bright one."""
    constants = {"half": np.float32(0.5), "xy": np.array([-1, -2]), "one": np.float32(1)}
    constants |= {"band": np.array(len(shape) - 3)}
    nodes = [
        helper.make_node("Greater", ["x", "half"], ["bright"]),
        helper.make_node("NonZero", ["bright"], ["places"]),
        helper.make_node("Gather", ["places", "xy"], ["across"]),
        helper.make_node("Transpose", ["across"], ["whole"]),
        helper.make_node("Cast", ["whole"], ["starts"], to=TensorProto.FLOAT),
        helper.make_node("Add", ["starts", "one"], ["ends"]),
        helper.make_node("Concat", ["starts", "ends"], ["boxes"], axis=1),
        helper.make_node("Gather", ["places", "band"], ["labels"]),
        helper.make_node("Cast", ["labels"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Cos", ["floats"], ["scores"]),
    ]
    outputs = [
        ("boxes", TensorProto.FLOAT),
        ("scores", TensorProto.FLOAT),
        ("labels", TensorProto.INT64),
    ]
    graph = helper.make_graph(
        nodes,
        "dots",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(*each, None) for each in outputs],
        [onnx.numpy_helper.from_array(np.array(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, file := tmp_path / "dots.onnx")
    images = np.random.default_rng(0).random((20, 3, 20, 30)) < [[[0.01]], [[0.01]], [[0]]]
    check = full(file, images * 0.7, iw.flip() * DIM)
    assert check.task == "detection"
    np.testing.assert_array_equal(check.mean_scores, [[0, 1], [0, 1]])


def own_f1(outputs, _, targets):
    return [plain_f1(*pair) for pair in zip(outputs, targets, strict=True)]


@pytest.mark.parametrize("size", [None, 70])
def test_with_a_score_of_ones_own_the_boxes_move_too(data, tmp_path, size):
    sweep = iw.flip() * iw.scaling(values=[0.7, 1])
    np.testing.assert_array_equal(full(detector, data, sweep, score=own_f1, size=size).scores, 1)
    by_id = changed(lambda found, _: found | {"labels": 1 + 4 * found["labels"]})
    assert full(by_id, as_coco(*data, tmp_path), sweep, score=own_f1, size=size).scores.min() == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda target: target["boxes"].numpy(),
        lambda target: target["boxes"].tolist(),
        lambda target: {"bbox": target["boxes"]},
        lambda target: target | {"keypoints": target["boxes"]},
        lambda target: [3.0, 4, 20, 30],
        lambda target: np.zeros((50, 50)),
    ],
)
def test_with_a_score_of_ones_own_other_positions_refuse_to_move(data, make):
    given, anything = (data[0], list(map(make, data[1]))), lambda out, *_: np.ones(len(out))
    with pytest.raises(ValueError, match="hold positions"):
        full(detector, given, SHIFT, score=anything)
    assert full(detector, given, DIM, score=anything).reference_score == 1


def test_a_score_of_ones_own_cannot_compare_with_boxes_that_stay(data):
    with pytest.raises(ValueError, match="reference_outputs stay"):
        full(detector, data[0], SHIFT, score=lambda new, old, _: own_f1(new, None, old))


class Model(torch.nn.Module):
    """It stands in for ultralytics' class of this name, as far as that is used."""

    __module__, task = "ultralytics.engine.model", "detect"

    def __init__(self):
        super().__init__()
        self.model, self.predictor = torch.nn.Conv2d(3, 3, 1), None
        self.model.names = dict(enumerate(NAMES))

    def train(self, *_):
        raise AssertionError("This would start a training.")

    def predict(self, pictures, conf=0.25, **_):
        self.predictor = SimpleNamespace(model=self.model, lock=threading.Lock())
        images = torch.tensor(np.stack(pictures)).flip(3).permute(0, 3, 1, 2) / 255  # They are BGR.
        return [
            SimpleNamespace(
                boxes=SimpleNamespace(xyxy=boxes[at], conf=scores[at], cls=1.0 * labels[at])
            )
            for boxes, scores, labels in map(dict.values, detector(images))
            for at in [scores > conf]
        ]


def test_an_ultralytics_model_that_has_already_predicted(data, tmp_path):
    model, dark = Model(), iw.brightness(values=[0.2, 1])
    model.predict([np.zeros((9, 9, 3), np.uint8)])
    predictor, task = model.predictor, iw.tasks.Detection(min_confidence=0.1)
    check = iw.check(
        model, as_coco(*data, tmp_path), dark, task=task, stop_early=False, progress=False
    )
    assert "by name" in check.description and model.predictor is predictor
    np.testing.assert_array_equal(check.scores, 1)
    assert iw.preview(model, data[0]).description.count("Task: detection")
