import contextlib
import io
import json

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import invwidgets as iw
from invwidgets.tasks.box_matching import COUNTED, HIT, Truth, iou, match
from invwidgets.transforms.outlines import Placed
from tests.detection.scenes import COCO_IDS, NAMES, as_coco, changed, detector, scenes

DIM = iw.brightness(values=[0.6, 1])


def full(model, data, sweep, **options):
    options = {"stop_early": False, "progress": False, "preprocess": "none"} | options
    return iw.check(model, data, sweep, **options)


def in_order(check):
    return check.scores[:, np.argsort(check.indices)]


def careless(found, image):
    """Boxes that are a little off, some of another class, and some twice."""
    random = torch.Generator().manual_seed(int(image.sum() * 10))
    rows = torch.arange(len(found["boxes"])).repeat(2)
    boxes = found["boxes"][rows] + 2.5 * torch.randn(len(rows), 4, generator=random)
    labels = (found["labels"][rows] + (torch.rand(len(rows), generator=random) < 0.15)) % 3
    scores = torch.rand(len(rows), generator=random)
    boxes = torch.cat([boxes[:, :2], torch.maximum(boxes[:, 2:], boxes[:, :2])], 1)
    return {"boxes": boxes, "scores": scores, "labels": labels}


def as_batch(picture):
    return torch.tensor(np.asarray(picture)).permute(2, 0, 1)[None] / 255


def plain_f1(found, target, least=0.5):
    free, hits = set(range(len(target["boxes"]))), 0
    order = [at for at in found["scores"].argsort(descending=True) if found["scores"][at] >= 0.5]
    for at in order:
        overlaps = {
            other: iou(found["boxes"][at].numpy(), target["boxes"][other].numpy())
            for other in free
            if target["labels"][other] == found["labels"][at]
        }
        if overlaps and max(overlaps.values()) >= least:
            free.remove(max(overlaps, key=overlaps.get))
            hits += 1
    total = len(order) + len(target["boxes"])
    return 2 * hits / total if total else 1


@pytest.fixture(scope="module")
def data():
    return scenes(60)


@pytest.mark.parametrize("least", [0.5, 0.75])
def test_scores_are_those_of_a_plain_loop(data, least):
    model = changed(careless)
    check = full(model, data, DIM, task=iw.tasks.Detection(iou=least))
    expected = [
        [plain_f1(model(as_batch(p) * gain)[0], t, least) for p, t in zip(*data, strict=True)]
        for gain in (0.6, 1)
    ]
    np.testing.assert_allclose(in_order(check), expected)
    assert 0.1 < check.reference_score < 0.8
    np.testing.assert_allclose(sum(check.causes.values()), check.drop, atol=1e-12)


def test_map_is_that_of_pycocotools_with_crowds(data, tmp_path):
    folder, file = as_coco(*data, tmp_path)
    content = json.loads(file.read_text())
    for each in content["annotations"][::7]:
        each["iscrowd"] = 1
    file.write_text(json.dumps(content))
    model, expected = changed(careless), []
    check = full(model, (folder, file), DIM, head_classes=NAMES)
    for gain in (1, 0.6):
        results = [
            {"image_id": 7 * at + 3, "category_id": COCO_IDS[label], "score": score}
            | {"bbox": [*box[:2], box[2] - box[0], box[3] - box[1]]}
            for at, picture in enumerate(data[0])
            for found in model(as_batch(picture) * gain)
            for box, score, label in zip(*(each.tolist() for each in found.values()), strict=True)
        ]
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO(file)
            evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
            evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        expected.append(evaluation.stats[0])
    np.testing.assert_allclose(check.mean_ap, expected, atol=1e-6)
    assert f"mAP is {100 * expected[0]:.1f} %" in check.reason


def test_there_is_no_map_after_an_early_stop_and_nothing_is_printed(capsys):
    data, dark = scenes(200), iw.brightness(values=[0.3, 1])
    assert iw.check(detector, data, dark, progress=False).mean_ap is None
    assert full(detector, data, dark).mean_ap == pytest.approx((1, 1))
    assert capsys.readouterr().out == ""


GEOMETRIC = {
    "shift": iw.translation(values=[-30, 0, 12, 45]),
    "shift down": iw.translation(values=[0, 25], axis="y"),
    "mirrored shift": iw.translation(values=[-20, 0, 33], border="reflect"),
    "flip": iw.flip(),
    "scaling": iw.scaling(values=[0.6, 1, 1.7]),
    "mirrored scaling": iw.scaling(values=[0.6, 1], border="reflect"),
    "cropped scaling": iw.scaling(values=[0.7, 1, 1.3], border="crop"),
    "quarter turns": iw.rotation(values=[-90, 0, 90, 180]),
    "small turns": iw.rotation(values=[-10, 0, 10]),
    "shear": iw.shear(values=[0, 15]),
    "joint": iw.rotation(values=[0, 10]) * iw.translation(values=[0, 20]),
}


@pytest.mark.parametrize("sweep", GEOMETRIC.values(), ids=GEOMETRIC)
@pytest.mark.parametrize("is_annotated", [True, False])
def test_an_equivariant_detector_loses_nothing(data, sweep, is_annotated):
    check = full(detector, data if is_annotated else data[0], sweep, max_drop=0.15)
    assert check.task == "detection" and check.label == "within"
    assert check.reference_score == 1
    np.testing.assert_array_equal(check.scores, 1)


@pytest.mark.parametrize("sweep", ["shift", "quarter turns"])
def test_objects_that_leave_do_not_move_the_score_of_an_imperfect_one(data, sweep):
    def color_blind(found, _):
        return found | {"labels": found["labels"].clamp(max=1)}

    check = full(
        changed(color_blind), data, GEOMETRIC[sweep], head_classes=dict(enumerate([0, 1, 2]))
    )
    assert check.reference_score < 0.8
    np.testing.assert_allclose(check.scores - check.scores[1], 0, atol=1e-12)


def test_objects_that_leave_do_not_thin_out_a_loss(data):
    def blind_beside_black(found, image):
        is_shifted = not image[:, :, : image.shape[2] // 2].any()
        return {key: each[: 0 if is_shifted else None] for key, each in found.items()}

    full_ones = [[each[at] for at in range(4, 60, 5)] for each in data]
    check = full(changed(blind_beside_black), full_ones, iw.translation(values=[0, 50]))
    np.testing.assert_array_equal(check.scores, [[1] * 12, [0] * 12])


def test_an_outline_keeps_a_turned_box_tight(data, tmp_path):
    def swollen(found, image):  # It gives a turned ellipse the box of a turned rectangle.
        middle = found["boxes"].view(-1, 2, 2).mean(1).repeat(1, 2)
        is_turned = len(image.unique()) > 10
        return found | {"boxes": middle + (found["boxes"] - middle) * (1.3 if is_turned else 1)}

    sweep, task = iw.rotation(values=[0, 45]), iw.tasks.Detection(iou=0.75)
    outlined = as_coco(*data, tmp_path, outlines=True)
    assert full(detector, outlined, sweep, task=task).drop[1] < 0.005
    assert full(detector, data, sweep, task=task).drop[1] < 0.005
    assert full(changed(swollen), outlined, sweep, task=task).drop[1] > 0.6


def when_dim(change):
    return changed(lambda found, image: change(found) if image.max() < 0.65 else found)


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("missed objects", lambda f: f | {"scores": f["scores"] * 0.1}),
        (
            "wrong classes",
            lambda f: f | {"labels": (f["labels"] + 1) % 3, "scores": f["scores"] ** 0},
        ),
        (
            "drifting boxes",
            lambda f: (
                f
                | {
                    "boxes": f["boxes"]
                    + (f["boxes"][:, [2]] - f["boxes"][:, [0]]) * torch.tensor([0, 0, -0.7, 0]),
                    "scores": f["scores"] ** 0,
                }
            ),
        ),
        (
            "false alarms",
            lambda f: {k: torch.cat([v, v]) for k, v in (f | {"scores": f["scores"] ** 0}).items()},
        ),
    ],
)
def test_each_kind_of_mistake_gets_its_own_loss(data, cause, change):
    check = full(when_dim(change), data, DIM)
    assert check.drop[0] > 0.2
    assert {name: lost[0] for name, lost in check.causes.items() if lost[0]} == pytest.approx(
        {cause: check.drop[0]}
    )
    assert f"The points go to {cause} " in check.reason


def test_a_class_and_a_size_that_are_lost_are_named():
    data = scenes(150, sizes=[(200, 260)])

    def without(is_lost):
        return when_dim(lambda f: f | {"scores": 1.0 - is_lost(f).float()})

    check = full(without(lambda f: f["labels"] == 2), data, DIM, head_classes=NAMES)
    worst = check.slices.iloc[0]
    assert (worst.by, worst.slice, worst["drop"]) == ("class", "blue thing", 1)
    small = without(lambda f: (f["boxes"][:, 2:] - f["boxes"][:, :2]).prod(1) < 32**2)
    drops = full(small, data, DIM).slices.query("by == 'object size'").set_index("slice")["drop"]
    assert drops.to_dict() == {"small": 1, "medium": 0}


@pytest.mark.parametrize("flag", ["iscrowd", "difficult"])
def test_crowds_and_difficult_objects_are_neither_hits_nor_misses(data, flag):
    targets = [each | {flag: each["labels"] == 0} for each in data[1]]
    blind = when_dim(lambda f: f | {"scores": (f["labels"] != 0).float()})
    np.testing.assert_array_equal(full(blind, (data[0], targets), DIM).scores, 1)
    assert full(blind, data, DIM).drop[0] > 0.1


def test_images_without_objects_count(data):
    ghost = {"boxes": [[1, 1, 9, 9]], "scores": [0.9], "labels": [0]}
    model = changed(lambda found, image: found if image.max() > 0.1 else ghost)
    scores = in_order(full(model, data, DIM))[1]
    np.testing.assert_array_equal(scores, np.arange(60) % 5 > 0)


@pytest.mark.parametrize("is_annotated", [True, False])
def test_a_detector_that_finds_nothing_is_never_within(data, is_annotated):
    blind = changed(lambda found, _: {key: each[:0] for key, each in found.items()})
    check = full(blind, data if is_annotated else data[0], DIM, max_drop=0.1)
    assert check.label == "inconclusive"
    assert ("finds 0 of 120" if is_annotated else "detects nothing") in check.reason


def test_matching_finds_every_pair_among_many_boxes():
    random = np.random.default_rng(0)
    starts = random.uniform(0, 900, (400, 2))
    boxes = np.hstack([starts, starts + random.lognormal(3, 1, (400, 2))])
    found = boxes + random.normal(0, 3, boxes.shape)
    zeros = np.zeros(400, np.int64)
    truth = Truth(Placed(boxes, boxes, np.ones(400)), zeros, zeros + COUNTED)
    hits = np.sum(match(found, zeros, truth, 0.3).objects == HIT)
    dicts = (
        {"boxes": torch.tensor(each), "labels": zeros, "scores": torch.linspace(1, 0.6, 400)}
        for each in (found[:150], boxes)
    )
    first, target = dicts
    first["scores"] = first["scores"][:150]
    expected = plain_f1(first, target, 0.3) * 550 / 2
    assert np.sum(match(found[:150], zeros[:150], truth, 0.3).objects == HIT) == round(expected)
    assert 300 < hits < 400
