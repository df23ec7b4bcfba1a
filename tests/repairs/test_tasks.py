"""The repairs of embeddings and segmenters, against their files on new images."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn.functional import normalize

import invwidgets as iw
from tests.checks.helpers import as_batch, full_check, transformed
from tests.engine.models import Centered, Discs, discs, embedder, things
from tests.helpers import card_of, quietly

DIM = iw.brightness(values=[0.6, 0.8, 1])


def repaired(result, model, data, *sweep, **options):
    return iw.repair(result, model, data, *sweep, **{"progress": False, "suite": [], **options})


def recall(queries, gallery, data, step=0):
    """Plain recall at one step, with one model for the queries and one for the gallery."""
    images, labels = data
    with torch.no_grad():
        cosines = queries(transformed(images, DIM)[step]) @ normalize(gallery(as_batch(images))).T
    return np.mean(labels[cosines.fill_diagonal_(-1e9).argmax(1)] == labels)


@pytest.fixture(scope="module")
def retrieved():
    return quietly(Centered(), things(), DIM, task="retrieval")


@pytest.fixture(scope="module")
def segmented():
    return quietly(Discs(), discs(), DIM)


@pytest.mark.parametrize("action", ["adapt", "fine_tune"])
def test_an_embedding_stays_one_and_its_report_is_that_of_plain_torch(retrieved, action):
    model, new = Centered(), things(seed=2)
    repair = repaired(retrieved, model, things(), action=action, test=new)
    assert repair.model(as_batch(new[0])).shape == (240, 64) and repair.classes == ()
    assert torch.equal(model.projection.weight, torch.eye(64))
    rows = repair.table().set_index("kind")
    assert rows.before["worst"] == pytest.approx(recall(model, model, new))
    assert rows.after["worst"] == pytest.approx(recall(repair.model, repair.model, new))
    old = [recall(repair.model, model, new, step) for step in (0, 2)]
    assert rows.after["old gallery"].tolist() == pytest.approx(old)
    assert rows.low["worst"] > 0 and "must be embedded again" in repair.summary
    assert "accuracy" not in repair.summary


def test_the_diagnosis_and_the_report_foretell_the_gain_on_new_images():
    gallery, known, other = ([each[at::3] for each in things(200, 9)] for at in range(3))
    for model, data, new, task in (
        (Centered(), tuple(known), tuple(other), iw.tasks.Retrieval(gallery=tuple(gallery))),
        (Discs(), discs(), discs(seed=2), "segmentation"),
    ):
        result = quietly(model, data, DIM, task=task)
        repair = repaired(result, model, data, task=task)
        assert not set(repair.indices) & set(result.indices[~result.held_out])
        row = repair.table().iloc[0]
        before, after = (
            full_check(m, new, DIM, task=task).mean_scores for m in (model, repair.model)
        )
        gain = after.min() - before.min()
        assert gain > result.diagnosis.lost / 2 and row.low < gain < row.high
        assert result.diagnosis.new_head == pytest.approx(gain, abs=0.05)


@pytest.mark.parametrize("task", ["embedding", "verification"])
def test_the_other_tasks_of_an_embedding_are_cured_too(task):
    data, sweep = things(120, 4), iw.brightness(values=[0.3, 1])
    data = data[0] if task == "embedding" else data
    result = quietly(Centered(), data, sweep, task=task)
    rows = repaired(result, Centered(), data, action="adapt").table().set_index("kind")
    assert rows.low["worst"] > 0 and ("strangers" in rows.index) == (task == "verification")
    assert result.diagnosis.advice == "adapt"


def test_a_separate_gallery_is_embedded_again():
    images, labels = things(80)
    gallery, data = (images[1::2], labels[1::2]), (images[::2], labels[::2])
    task = iw.tasks.Retrieval(gallery=gallery)
    result = quietly(Centered(), data, DIM, task=task)
    repair = repaired(result, Centered(), data, action="fine_tune", epochs=5, task=task)
    checked = full_check(
        repair.model, (data[0][repair.indices], data[1][repair.indices]), DIM, task=task
    )
    np.testing.assert_allclose(repair.after.accuracy, checked.mean_scores)
    with pytest.raises(ValueError, match="a separate gallery"):
        repaired(result, Centered(), data)


def test_an_embedding_from_a_layer_or_a_field_is_what_the_repair_returns():
    class Pair(Centered):
        def forward(self, images):
            return {"embedding": super().forward(images), "other": images.flatten(1)[:, :3]}

    inner = nn.Sequential(Centered(), nn.Linear(64, 3))
    for model, options in ((Pair(), {}), (inner, {"layer": "0"})):
        result = quietly(model, things(), DIM, task="retrieval", **options)
        for action in ("adapt", "fine_tune"):
            repair = repaired(result, model, things(), action=action, test=(new := things(seed=2)))
            assert repair.after.accuracy[0] == pytest.approx(
                recall(repair.model, repair.model, new)
            )


def test_a_refit_changes_only_a_segmenters_last_layer(segmented):
    repair, original = repaired(segmented, Discs(), discs(), action="refit"), Discs()
    assert torch.equal(repair.model.smooth.weight, original.smooth.weight)
    images, masks = (each[repair.indices] for each in discs())
    with pytest.warns(UserWarning, match="repaired on 120 of"):
        full_check(repair.model, discs(), DIM)
    for model, side in ((original, repair.before), (repair.model, repair.after)):
        np.testing.assert_allclose(
            side.accuracy, full_check(model, (images, masks), DIM).mean_scores
        )
    assert repair.after.accuracy.min() > 0.9 > 0.5 > repair.before.accuracy.min()


def test_fine_tuning_moves_the_masks_with_the_images():
    """With masks that stayed, it would learn to miss the discs of shifted images."""
    sweep = iw.translation(values=[-45, -40, 40, 45])
    repair = repaired(
        quietly(Discs(), discs(), sweep), Discs(), discs(), action="fine_tune", learning_rate=0.05
    )
    assert repair.after.accuracy.min() > 0.9
    assert not torch.equal(repair.model.smooth.weight, Discs().smooth.weight)


@pytest.mark.parametrize("form", ["no masks", "sigmoid", "softmax", "overlapping", "wide kernel"])
def test_a_segmenter_of_any_form_is_refitted_and_fine_tuned(form):
    model, (images, masks), task = Discs(), discs(), "segmentation"
    weight, bias = model.head.weight.data, model.head.bias.data
    if form == "sigmoid":
        model.head = nn.Conv2d(2, 1, 1)
        model.head.weight.data, model.head.bias.data = weight[1:], bias[1:]
    elif form == "wide kernel":
        model.head = nn.Conv2d(2, 2, 3, padding=1)
        model.head.weight.data, model.head.bias.data = nn.functional.pad(weight, [1] * 4), bias
    elif form == "overlapping":
        masks, task = np.stack([1 - masks, masks], 1), iw.tasks.Segmentation(overlapping=True)
    model = nn.Sequential(
        model, {"sigmoid": nn.Sigmoid(), "softmax": nn.Softmax(1)}.get(form, nn.Identity())
    )
    data = images if form == "no masks" else (images, masks)
    result = quietly(model, data, DIM, task=task)
    for options in (
        {"action": "refit"},
        {"action": "fine_tune", "epochs": 6, "learning_rate": 0.02},
    ):
        assert repaired(result, model, data, **options).table().change[0] > 0.1


def test_what_does_not_apply_is_refused_with_what_does(retrieved, segmented):
    for arguments, options, message in [
        ((retrieved, Centered(), things()), {"action": "refit"}, "Choose 'adapt' or 'fine_tune'"),
        ((segmented, Discs(), discs()), {"action": "adapt"}, "Choose 'refit' or 'fine_tune'"),
        ((segmented, Discs(), discs()), {"max_features": 3}, "max_features does not apply"),
        ((retrieved, Centered(), things()), {"task": "embedding"}, "task='retrieval'"),
        ((retrieved, Centered(), things()), {"top_k": 2}, "another top_k="),
        ((segmented, Discs(), discs()[0]), {}, "not the result's masks"),
        ((retrieved, Centered(), things(seed=3)), {}, "do not give the result's scores"),
    ]:
        with pytest.raises(ValueError, match=message):
            repaired(*arguments, **options)
    with pytest.raises(ValueError, match="classifier's head"):
        iw.rank_features(retrieved, Centered(), things())
    function = quietly(lambda x: torch.cat([1 - x, x], 1), discs(), DIM)
    assert "ends in a convolution" in function.diagnosis.summary


def test_an_embedding_whose_task_was_forgotten_does_not_become_a_classifier_unasked():
    for model in (Centered(), embedder):
        result = quietly(model, things(), DIM)
        with pytest.raises(ValueError, match='analyze again with task="retrieval"'):
            repaired(result, model, things())
        asked = repaired(result, model, things(), action="refit", task="classification")
        assert asked.model(as_batch(things()[0])).shape == (240, 40)


def test_a_small_audit_is_repaired_and_keeps_the_names_of_its_classes():
    task = iw.tasks.Segmentation(class_names=["ground", "disc"])
    audit = iw.audit(Discs(), discs(80), [DIM], task=task, progress=False)
    repair = repaired(audit, Discs(), discs(80))
    assert repair.classes == ("ground", "disc") and len(repair.indices) >= 30


def test_auto_changes_nothing_where_the_cure_does_not_help():
    sweep, images = iw.brightness(values=[0.999, 1]), discs()[0]
    repair = repaired(quietly(Discs(), images, sweep, task="segmentation"), Discs(), images)
    assert repair.action == "none" and "No new last layer clearly helps" in repair.summary
    assert len(repair.tried()) == 2


@pytest.mark.slow
def test_saved_files_run_without_invwidgets(retrieved, segmented, tmp_path):
    for result, model, data in ((retrieved, Centered(), things()), (segmented, Discs(), discs())):
        repair, batch = repaired(result, model, data), as_batch(data[0][:7])
        repair.save(tmp_path / "model.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        expected = repair.model(batch).detach()
        np.testing.assert_allclose(
            session.run(None, {"images": batch.numpy()})[0], expected, atol=1e-4
        )
        assert b"models.py" not in (tmp_path / "model.onnx").read_bytes()
        with pytest.warns(UserWarning, match="repaired on"):
            full_check(tmp_path / "model.onnx", data, DIM, task=result.settings["task"])
    repair.save(tmp_path / "model.pt2")
    torch.save((batch, expected), tmp_path / "pair.pt")
    program = (
        "import sys, torch; sys.modules['invwidgets'] = None; x, y = torch.load('pair.pt'); "
        "torch.testing.assert_close(torch.export.load('model.pt2').module()(x), y)"
    )
    assert (
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False).returncode == 0
    )


def test_an_onnx_file_that_gives_other_outputs_is_not_written(segmented, tmp_path, monkeypatch):
    repair, run = repaired(segmented, Discs(), discs()), onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: [run(*given)[0] + 0.1])
    with pytest.raises(ValueError, match="would not give the model's outputs"):
        repair.save(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_an_audit_is_repaired_for_what_breaks_it(fashion, tmp_path):
    mild = iw.contrast(values=[0.99, 1])
    for model, data, sweep, options in (
        (Discs(), discs(), DIM, {}),
        (Centered(), things(), DIM, {"task": "retrieval", "top_k": 2}),
        ("no-augmentation", None, iw.rotation(-15, 15, 3), {"samples": 600}),
    ):
        audit = iw.audit(model, data, [mild, sweep], max_drop=0.03, progress=False, **options)
        audit.save(tmp_path / "audit")
        rows = (
            repaired(iw.load(tmp_path / "audit"), model, data).table().query("kind == 'repaired'")
        )
        assert rows.figure.str.startswith(sweep.name).tolist() == [True] and (rows.low > 0).all()
    with pytest.raises(ValueError, match="do not give the result's scores"):
        repaired(audit, "untrained", None)
    with pytest.raises(ValueError, match="No transform of the audit"):
        repaired(iw.audit(Discs(), discs(), [mild], progress=False), Discs(), discs())
    own = iw.Sweep(lambda x, v: x * v, [0.5, 1], "dusk", identity=1)
    audit = iw.audit(Discs(), discs(), [own], progress=False)
    with pytest.raises(ValueError, match="breaks under dusk"):
        repaired(audit, Discs(), discs())
    assert repaired(audit, Discs(), discs(), [own]).action == "refit"


def test_the_widget_offers_a_segmenters_cures_and_compares_the_repair(segmented):
    widget = iw.explore_repair(segmented, Discs(), discs(), suite=[])
    assert widget.wait().action == "none"
    widget.recommend()
    assert widget.wait().action == "refit" and card_of(widget, "accuracy")["title"] == "Mean IoU"
    widget.fine_tune(epochs=1)
    assert widget.wait().action == "fine_tune"
    widget.undo()
    assert widget.add_to_explorer().wait().behavior.accuracy.min() > 0.9
    for wrong in (lambda: widget.choose("merge"), lambda: widget.switch_off(1)):
        with pytest.raises(ValueError, match=r"does not apply|only for a classifier"):
            wrong()
    widget.close()
