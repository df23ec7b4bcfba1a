import json

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets.cli import main
from tests.detection.scenes import NAMES, as_coco, as_yolo, changed, detector, scenes
from tests.detection.test_scores import full, in_order

DIM = iw.brightness(values=[0.4, 0.7, 1])
QUIET = {"progress": False}


def with_ghost(found, image):
    """A false alarm of 0.2 in each image, which too low a threshold lets in."""
    ghost = {"boxes": [[0.0, 0, 3, 3]], "scores": [0.2], "labels": [0]}
    return {key: torch.cat([each, torch.tensor(ghost[key])]) for key, each in found.items()}


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.head = torch.nn.Conv2d(3, 8, 4, 4), torch.nn.Conv2d(8, 2, 1)
        self.backbone.weight.data = torch.linspace(-1, 1, 384).view(8, 3, 4, 4).cos() / 9
        self.backbone.weight.data[:3] = torch.eye(3)[..., None, None] / 16

    def forward(self, images):
        self.head(self.backbone(images))
        return changed(with_ghost)(images)


@pytest.fixture(scope="module")
def data():
    return scenes(160)


@pytest.fixture(scope="module")
def result(data):
    return iw.analyze(Network(), data, DIM, head_classes=NAMES, **QUIET)


def test_an_analysis_has_the_checks_scores_and_a_row_for_each_box(data, result):
    check = full(Network(), data, DIM)
    np.testing.assert_allclose(result.check().drop, check.drop)
    assert result.check().mean_ap == check.mean_ap
    assert "'backbone', pooled over each true box" in result.layer
    assert any("take 320 boxes" in note for note in result.notes)
    assert "missed objects" in str(result) and result.diagnosis.advice == "threshold"


def test_features_are_pooled_where_the_boxes_have_moved_to(data):
    result = iw.analyze(Network(), data, iw.rotation(values=[0, 90, 180]), **QUIET)
    assert result.cka()[0].min() > 0.97


def test_a_single_class_without_layers_or_annotations_is_analyzed(data):
    one = changed(lambda found, _: found | {"labels": 0 * found["labels"]})
    result = iw.analyze(one, data[0], DIM, **QUIET)
    assert any("of background" in note for note in result.notes)
    assert result.check().label == "outside" and result.diagnosis.advice == "threshold"


def test_a_gain_that_is_as_large_untransformed_is_not_called_steadiness(data):
    def with_a_sure_ghost(found, image):
        found = with_ghost(found, image)
        return found | {"scores": torch.where(found["scores"] == 0.2, 0.6, 0.9)}

    model, sweep = changed(with_a_sure_ghost), iw.brightness(values=[0.9, 1])
    options = {"head_classes": NAMES, "preprocess": "none", **QUIET}
    repair = iw.repair(iw.analyze(model, data, sweep, **options), model, data, suite=[], **options)
    assert repair.threshold > 0.6 and "better, but no steadier" in repair.summary


def test_a_threshold_is_chosen_and_reported_on_different_images(data, result, tmp_path):
    model = Network()
    repair = iw.repair(result, model, data, head_classes=NAMES, suite=[], **QUIET)
    assert (repair.action, repair.threshold) == ("threshold", 0.25)
    assert not np.isin(repair.indices, result.indices[~result.held_out]).any()
    assert "threshold of 0.25 in place of 0.5" in repair.summary
    assert "no steadier" not in repair.summary
    new = scenes(40, seed=5)
    by_hand = full(model, new, DIM, task=iw.tasks.Detection(min_confidence=0.25))
    np.testing.assert_array_equal(in_order(full(repair.model, new, DIM)), in_order(by_hand))
    assert by_hand.scores.min() == repair.after.accuracy.min() == 1
    assert "at least 0.25" in repair.save(tmp_path / "repair.json")
    assert json.loads((tmp_path / "repair.json").read_text())["min_confidence"] == 0.25
    with pytest.raises(ValueError, match=r"\.json"):
        repair.save(tmp_path / "repair.pt2")
    with pytest.raises(ValueError, match="torchvision or transformers"):
        iw.repair(result, model, data, head_classes=NAMES, action="fine_tune", suite=[], **QUIET)


def test_an_audit_is_saved_repaired_and_serves_as_a_baseline(data, tmp_path):
    coco, model = as_coco(*data, tmp_path), changed(with_ghost)
    audit = iw.audit(model, coco, [DIM], stop_early=False, **QUIET)
    audit.save(tmp_path / "audit.iwa")
    loaded = iw.load(tmp_path / "audit.iwa")
    assert str(loaded) == str(audit) and "mAP" in str(audit)
    assert loaded["brightness"].causes["missed objects"][0] == audit["brightness"].drop[0]
    repair = iw.repair(loaded, model, coco, suite=[], **QUIET)
    with pytest.warns(UserWarning, match="repaired on 120"):
        table = iw.audit(repair.model, coco, [DIM], baseline=loaded, **QUIET).table()
    assert table.comparison.tolist().count("better") == 1
    with pytest.warns(UserWarning, match="repaired on 120"):
        worse = iw.audit(model, coco, [DIM], baseline=repair.model, stop_early=False, **QUIET)
    np.testing.assert_allclose(sum(worse["brightness"].causes.values()), worse["brightness"].drop)


def test_a_result_is_saved_and_drawn_with_the_lost_boxes_marked(result, tmp_path):
    result.save(tmp_path / "result.iw")
    loaded = iw.load(tmp_path / "result.iw")
    assert str(loaded) == str(result)
    loaded.to_html(tmp_path / "page.html")
    before, after = loaded._findings.answers.worst[0][0].pictures
    assert dict(before.legend).keys() == {"found"} and dict(after.legend).keys() == {"lost"}


def test_the_command_line(data, tmp_path, capsys):
    model = f"{__file__.replace('test_cures', 'scenes')}:detector"
    folder, file = as_coco(*data, tmp_path)
    sweep = ["--transform", "brightness", "--values", "0.4", "1", "--quiet", "--max-drop", "0.1"]
    assert main(["check", model, str(folder), "--annotations", str(file), *sweep]) == 1
    assert "missed objects" in capsys.readouterr().out
    yolo = str(as_yolo(*data, tmp_path))
    assert main(["check", model, yolo, "--min-confidence", "0.2", "--iou", "0.7", *sweep]) == 0
    assert "confidence of 0.2, by F1 at an IoU of 0.7" in capsys.readouterr().out


def test_a_preview_shows_objects_and_answers(data):
    preview = iw.preview(detector, data)
    assert preview and preview.reference_score == 1
    assert [each.title for each in preview._findings.examples[0].pictures] == ["objects", "answer"]
