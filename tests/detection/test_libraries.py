"""Detectors of torchvision and transformers, held against their libraries' own pipelines."""

from itertools import pairwise

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import invwidgets as iw
from invwidgets.features.cache import FeatureCache
from invwidgets.options import StudyOptions
from invwidgets.study import open_study
from invwidgets.transforms.sweep import Untransformed
from tests.detection.scenes import scenes
from tests.detection.test_scores import DIM, as_batch, full

pytestmark = [pytest.mark.backbones, pytest.mark.slow]

DETR = "facebook/detr-resnet-50"
QUIET = {"progress": False}


@pytest.fixture(scope="module")
def vision():
    return pytest.importorskip("torchvision")


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def photos():
    china, flower = map(Image.fromarray, load_sample_images().images)
    return [china, flower.crop((150, 0, 480, 427))]


def tables(model, pictures, **options):
    """Each picture's detections as they are scored, with boxes in its pixels."""
    study = open_study(model, pictures, StudyOptions(cache=False, **options))
    reader = study.reader(Untransformed(), FeatureCache(), with_features=False)
    assert study.task.name == "detection"
    found = reader.read(np.arange(len(pictures)), Untransformed(), None).outputs
    return [t.numpy() * [*p.size, *p.size, 1, 1] for t, p in zip(found, pictures, strict=True)]


def assert_same(table, expected):
    order = expected["scores"].argsort(descending=True)[:10]
    assert len(table) == len(expected["scores"]) >= len(order) > 0
    np.testing.assert_allclose(table[:10, 4], expected["scores"][order], atol=1e-4)
    np.testing.assert_allclose(table[:10, :4], expected["boxes"][order], atol=0.02)
    np.testing.assert_array_equal(table[:10, 5], expected["labels"][order])


@torch.no_grad()
def test_detr_gives_what_its_own_pipeline_does(transformers, photos):
    pipeline = transformers.pipeline("object-detection", DETR, device="cpu")
    processor = pipeline.image_processor
    processor.size = type(processor.size)(shortest_edge=256, longest_edge=350)
    found = tables(pipeline.model, photos, preprocess=processor)
    for table, photo in zip(found, photos, strict=True):
        output = pipeline.model(**processor(photo, return_tensors="pt"))
        assert_same(table, *processor.post_process_object_detection(output, 0, [photo.size[::-1]]))


def test_detr_by_name_knows_its_classes_and_takes_a_size(transformers, photos):
    preview = iw.preview(f"hf:{DETR}", photos, size=(128, 192))
    assert "3 × 128 × 192, as the preprocessing of Detr" in preview.description
    assert "Task: detection" in preview.description


def small_rcnn(vision, classes=4):
    detection = vision.models.detection
    widths = [3, 16, 32, 32]
    blocks = [
        torch.nn.Sequential(torch.nn.Conv2d(a, b, 3, 2, 1), torch.nn.ReLU())
        for a, b in pairwise(widths)
    ]
    backbone = torch.nn.Sequential(*blocks)
    backbone.out_channels = 32
    return detection.FasterRCNN(
        backbone,
        min_size=64,
        max_size=96,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(((12, 24),), ((1.0,),)),
        rpn_post_nms_top_n_test=20,
        rpn_post_nms_top_n_train=40,
        box_roi_pool=vision.ops.MultiScaleRoIAlign(["0"], 3, 1),
        box_head=detection.faster_rcnn.TwoMLPHead(32 * 9, 64),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(64, classes),
    ).eval()


@torch.no_grad()
def test_a_torchvision_detector_gives_what_it_does_alone(vision, photos):
    torch.manual_seed(0)
    model = small_rcnn(vision)
    for table, photo in zip(tables(model, photos), photos, strict=True):
        assert_same(table, *model(list(as_batch(photo))))


def test_a_torchvision_detector_by_name_has_cocos_classes(vision, photos, monkeypatch):
    built = vision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    monkeypatch.setattr(vision.models, "get_model", lambda *_, **__: built)
    study = open_study("torchvision:ssdlite320_mobilenet_v3_large", photos, StudyOptions())
    assert (study.task.name, study.model.output_names[18]) == ("detection", ("dog",))
    assert open_study(small_rcnn(vision), photos, StudyOptions()).model.output_names is None


def test_declared_formats_of_boxes_are_followed(vision):
    from tests.detection.scenes import detector

    pictures, targets = scenes(20)
    for name in ("XYWH", "CXCYWH"):
        declared = [
            each
            | {
                "boxes": vision.tv_tensors.BoundingBoxes(
                    vision.ops.box_convert(each["boxes"], "xyxy", name.lower()),
                    format=name,
                    canvas_size=picture.size[::-1],
                )
            }
            for picture, each in zip(pictures, targets, strict=True)
        ]
        assert full(detector, (pictures, declared), DIM).reference_score == 1


def test_fine_tuning_teaches_a_torchvision_detector(vision, tmp_path):
    torch.manual_seed(0)
    model, (pictures, targets) = small_rcnn(vision), scenes(130)
    data = pictures, [each | {"labels": each["labels"] + 1} for each in targets]
    before, state = {k: v.clone() for k, v in model.state_dict().items()}, torch.get_rng_state()
    result = iw.analyze(model, data, iw.flip(), **QUIET)
    assert "'backbone'" in result.layer
    options = {"action": "fine_tune", "epochs": 16, "learning_rate": 3e-3, "suite": []}
    repair = iw.repair(result, model, data, **options, **QUIET)
    assert repair.after.accuracy.min() > repair.before.accuracy.min() + 0.3
    assert all(value.equal(before[name]) for name, value in model.state_dict().items())
    assert state.equal(torch.get_rng_state())
    assert not any(each.training for each in repair.model.modules())
    repair.save(tmp_path / "tuned.safetensors")
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "tuned.safetensors"))
    np.testing.assert_array_equal(*(tables(m, pictures[3:5])[0] for m in (model, repair.model)))


def test_fine_tuning_takes_the_loss_of_transformers(transformers):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.YolosConfig(
        **sizes, num_attention_heads=2, image_size=[64, 64], num_detection_tokens=4, num_labels=3
    )
    model = transformers.YolosForObjectDetection(config).eval()
    processor = transformers.YolosImageProcessor(size={"shortest_edge": 48, "longest_edge": 80})
    data, options = scenes(130), {"preprocess": processor, **QUIET}
    result = iw.analyze(model, data, iw.flip(), head_classes={0: 0, 1: 1, 2: 2}, **options)
    options |= {"head_classes": {0: 0, 1: 1, 2: 2}, "suite": []}
    repair = iw.repair(
        result, model, data, action="fine_tune", epochs=3, learning_rate=3e-3, **options
    )

    def mean_side(each):
        boxes = tables(each, data[0][:5], preprocess=processor)[0]
        return (boxes[:, 2:4] - boxes[:, :2]).mean()

    assert mean_side(repair.model) < mean_side(model) - 10  # from half of the image toward 27
