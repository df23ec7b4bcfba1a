"""The workbench's steps: what they ask, what they keep, and what a user may put in."""

import io
import shutil
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

import invwidgets as iw
from invwidgets.models.builtin import load_builtin
from invwidgets.widgets.model_picker import checked_name
from tests.detection.scenes import NAMES, as_coco, as_yolo, detector, scenes
from tests.engine.models import Centered, Discs, discs, things
from tests.helpers import card_of, grid_of
from tests.widgets.actions import click_row, upload

TURN, DIM = iw.rotation(values=[-30, 0, 30]), iw.brightness(values=[0.4, 0.7, 1])
NOW = {"background": False, "max_drop": 0.03}


def case(task):
    """A model that dim light breaks, its data, and its options."""
    return {
        "retrieval": lambda: (Centered(), things(), {"task": "retrieval"}),
        "segmentation": lambda: (Discs(), discs(), {}),
        "detection": lambda: (detector, scenes(120), {"head_classes": NAMES}),
    }[task]()


def press(widget, row, button):
    widget.step = "audit"
    if widget.transform != row:
        click_row(widget, row)
    widget._bench.audit.buttons[button].click()
    assert (widget.step, widget._bench._notice.value) == (button, "")


def png(pixels):
    Image.fromarray(np.asarray(pixels)).save(content := io.BytesIO(), "png")
    return content.getvalue()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, each in files.items():
            archive.writestr(name, each)
    return content.getvalue()


@pytest.mark.parametrize("task", ["classification", "retrieval", "segmentation", "detection"])
def test_one_images_score_is_the_one_that_a_check_adds(opened, fashion, task):
    model, data, options = ("no-augmentation", fashion, {}) if task[0] == "c" else case(task)
    sweep = TURN if task[0] == "c" else DIM
    widget = opened(model, data, [sweep], stop_early=False, **options, **NOW)
    found = widget.wait()[sweep.name]._findings
    press(widget, sweep.name, "image")
    panel = widget._bench._image
    assert found.examples and card_of(panel, "image")["title"] == found.examples[0].name
    steps = np.searchsorted(panel._sweep().values, sweep.values)
    for example in found.examples[:3]:
        panel.show_image(example.name, example.step)
        seen = list(panel._watched.values())[-1].seen
        row = int(np.flatnonzero(found.indices == panel._request.index)[0])
        scores = [seen[int(at)].score for at in steps]
        np.testing.assert_allclose(scores, found.table.swept[:, row], atol=1e-6)
        assert scores[example.step] < max(scores) and panel._step() == steps[example.step]
    answer = {"classification": "bars", "retrieval": "groups"}.get(task)
    assert card_of(panel, "answer 0")[answer] if answer else card_of(panel, "image")["legend"]


def test_the_probabilities_of_one_image_are_the_models_own(opened, fashion):
    widget = opened("no-augmentation", fashion, [TURN], "all-three", **NOW)
    widget.step = "image"
    panel = widget._bench._image
    panel.show_image("17", 2)
    turned = TURN.fn(torch.as_tensor(np.array(fashion[0][17:18]))[:, None] / 255, 30)
    for number, name in enumerate(["no-augmentation", "all-three"]):
        card = card_of(panel, f"answer {number}")
        with torch.no_grad():
            expected = load_builtin(name)(turned).softmax(1)[0].topk(5).values
        assert card["title"] == name
        np.testing.assert_allclose([bar[1] for bar in card["bars"]], expected, atol=1e-5)


def test_an_uploaded_photo_is_held_to_its_own_answer_and_a_wrong_name_is_said(opened, fashion):
    widget = opened("no-augmentation", fashion, [TURN], **NOW)
    widget.step = "image"
    panel = widget._bench._image
    upload(panel, "mine.png", png(fashion[0][3]))
    assert card_of(panel, "image")["title"] == "mine.png"
    assert "against its untransformed answer" in card_of(panel, "score")["subtitle"]
    assert "✓" not in str(card_of(panel, "answer 0")["bars"])
    upload(panel, "bad.png", b"no picture")
    assert "The upload failed. bad.png" in grid_of(panel).status["message"]
    panel._choose("find", "nothing.jpg")
    assert "has no image 'nothing.jpg'" in grid_of(panel).status["message"]
    assert card_of(panel, "image")["title"] == "mine.png"


def test_examples_come_from_values_that_break_the_model(fashion):
    sweep = iw.rotation(values=[0, 1, 2, 40])
    found = iw.check("no-augmentation", fashion, sweep, max_drop=0.05, stop_early=False)._findings
    assert {each.step for each in found.examples} == {3}


def test_repairs_and_the_explorer_stay_while_other_steps_and_rows_are_opened(opened, fashion):
    widget = opened("no-augmentation", fashion, [TURN, DIM], **NOW)
    press(widget, "rotation", "cure")
    first = widget._bench.cures.shown
    first.fine_tune(epochs=1)
    press(widget, "brightness", "why")
    explorer = widget._bench._explorer
    assert explorer.wait().values.tolist() == DIM.values.tolist()
    press(widget, "brightness", "cure")
    assert widget._bench.cures.shown is not first
    press(widget, "rotation", "why")
    assert widget._bench._explorer is explorer
    assert explorer.wait().values.tolist() == TURN.values.tolist()
    press(widget, "rotation", "cure")
    assert widget._bench.cures.shown is first and first.wait().action == "fine_tune"


@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 3},
        {"score": lambda outputs, _, targets: outputs.softmax(1)[range(len(targets)), targets]},
        {"baseline": "all-three"},
    ],
    ids=["top_k", "score", "baseline"],
)
def test_why_asks_the_audits_question(opened, fashion, options):
    widget = opened("no-augmentation", fashion, [TURN], stop_early=False, **options, **NOW)
    press(widget, "rotation", "why")
    explorer, audited = widget._bench._explorer, widget.wait()["rotation"]
    np.testing.assert_allclose(explorer.wait().behavior.accuracy, audited.mean_scores, atol=1e-6)
    if "baseline" in options:
        assert explorer.pinned == "all-three"
        assert "In the audit, against all-three" in str(grid_of(explorer).cards)


@pytest.mark.parametrize("task", ["classification", "retrieval", "segmentation", "detection"])
def test_a_repair_comes_back_as_an_audit_against_its_original(opened, fashion, task):
    model, data, options = ("no-augmentation", fashion, {}) if task[0] == "c" else case(task)
    sweep = TURN if task[0] == "c" else DIM
    widget = opened(model, data, [sweep], name="mine", stop_early=False, **options, **NOW)
    original = widget._bench
    if task != "detection":  # A plain function has no features.
        press(widget, sweep.name, "why")
        np.testing.assert_allclose(
            original._explorer.wait().behavior.accuracy,
            widget.wait()[sweep.name].mean_scores,
            atol=1e-6,
        )
    press(widget, sweep.name, "cure")
    repairer = original.cures.shown
    repair = repairer.wait()
    repairer.add_to_explorer()
    assert (widget.step, widget.model) == ("audit", "mine (repaired) against mine")
    proof = widget.wait()[widget.transform]
    np.testing.assert_allclose(proof.mean_scores, repair.after.accuracy, atol=1e-6)
    before = proof._findings.table.baseline.mean(1)
    assert before.min() < proof.mean_scores.min()
    comparison, unseen = widget.model, widget.data
    widget.step = "cure"
    assert (widget._bench, widget.model, widget.data != unseen) == (original, "mine", True)
    widget.model = comparison
    assert (widget.step, widget.data, widget.wait().passes > 0) == ("audit", unseen, True)


def test_too_few_images_for_a_repair_are_said_before_any_work(opened, fashion):
    widget = opened("no-augmentation", fashion, [TURN], samples=59, **NOW)
    widget.step = "cure"
    assert "at least 60 images" in widget._bench._notice.value and not widget._bench.cures.repairs


def test_a_model_is_added_by_its_name_and_both_audits_stay(opened, fashion):
    widget = opened("no-augmentation", fashion, [TURN], **NOW)
    first = widget.wait()
    widget._picker.field.value = "full-rotation"
    assert (
        widget.model == "full-rotation"
        and widget.wait()["rotation"].reason != first["rotation"].reason
    )
    widget._picker.field.value = "no-such-model"
    assert "not the name of a library's model" in widget._picker.status.value
    widget.model = "no-augmentation"
    assert widget.wait().passes == first.passes and first["rotation"].label == "outside"


@pytest.mark.parametrize(
    "text",
    [
        *("model.py:build", "os:system", "/etc/hostname", "weights.pt", "hf:../up", "hf:/abs/path"),
        *("timm:local-dir:here", "timm:hf-hub:a/b", "hf:here", "hf:a/b/c", "hf:~/x", "timm:a b"),
    ],
)
def test_the_field_takes_no_code_and_no_path(text, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="not the name"):
        checked_name(text)
    assert checked_name(" hf:facebook/dinov2-small ") == "hf:facebook/dinov2-small"


def test_an_upload_with_splits_or_a_table_gives_a_menu(opened, fashion):
    images, labels = (np.asarray(each[:120]) for each in fashion[:2])
    widget = opened("no-augmentation", fashion, [TURN], stop_early=False, **NOW)
    given = opened("no-augmentation", (images[60:], labels[60:]), [TURN], stop_early=False, **NOW)
    expected = given.wait()["rotation"].mean_scores
    files = {
        f"set/{'test' if at >= 60 else 'train'}/{labels[at]}/{at}.png": png(images[at])
        for at in range(120)
    }
    upload(widget, "splits.zip", zipped(files))
    assert list(widget._datasets)[1:] == ["splits.zip: test", "splits.zip: train"]
    np.testing.assert_allclose(widget.wait()["rotation"].mean_scores, expected)
    table = "file,label\n" + "".join(f"{at}.png,{labels[at]}\n" for at in range(60, 120))
    files = {f"{at}.png": png(images[at]) for at in range(60, 120)} | {"labels.csv": table}
    upload(widget, "table.zip", zipped(files))
    assert widget.data == "table.zip"
    np.testing.assert_allclose(widget.wait()["rotation"].mean_scores, expected)


def test_masks_are_uploaded_with_their_images(opened):
    images, masks = discs(40)
    widget = opened(Discs(), (images, masks), [DIM], stop_early=False, **NOW)
    expected = widget.wait()["brightness"].mean_scores
    files = {f"images/{at}.png": png(each) for at, each in enumerate(images)}
    upload(
        widget, "m.zip", zipped(files | {f"masks/{at}.png": png(m) for at, m in enumerate(masks)})
    )
    assert widget.data == "m.zip"
    np.testing.assert_allclose(widget.wait()["brightness"].mean_scores, expected)


@pytest.mark.parametrize("write", [as_coco, as_yolo])
def test_annotations_are_uploaded_with_their_photos(opened, tmp_path, write):
    data = scenes(30)
    widget = opened(detector, data, [DIM], head_classes=NAMES, stop_early=False, **NOW)
    expected = widget.wait()["brightness"].mean_scores
    write(*data, tmp_path / "set")
    shutil.make_archive(tmp_path / "boxes", "zip", tmp_path / "set")
    upload(widget, "boxes.zip", (tmp_path / "boxes.zip").read_bytes())
    assert widget.data.startswith("boxes.zip")
    np.testing.assert_allclose(widget.wait()["brightness"].mean_scores, expected)
