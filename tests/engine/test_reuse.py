"""What is reused, and what serves as a baseline. A false reuse would be a wrong number."""

import io
import platform
import sys
from collections import OrderedDict, namedtuple
from functools import cache, partial

import numpy as np
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.features import cache as cache_module, reader, spill
from invwidgets.models.builtin import load_builtin
from invwidgets.models.loading import load_model
from tests.engine import models
from tests.engine.models import IMAGES, LABELS, MASKS

DATA, DIM = (IMAGES, LABELS), iw.brightness(values=[0.5, 1])
TRIALS = 6  # passes


@pytest.fixture(autouse=True)
def _every_chunk_is_worth_it(monkeypatch):
    monkeypatch.setattr(cache_module, "WORTH_SECONDS", 0)


def audit(model, data=DATA, sweeps=(DIM,), **options):
    return iw.audit(model, data, sweeps, progress=False, **{"stop_early": False} | options)


NETS = """
import torch
from tests.engine.models import classifier
__version__ = "1.0"
class Net(torch.nn.Module):
    def forward(self, images):
        return classifier(images + 0.5 - images.mean((1, 2, 3), keepdim=True)){}
"""


def test_changed_code_of_an_installed_package_is_never_served_old_scores(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def label(change):
        (folder / "ournets.py").write_text(NETS.format(change))
        monkeypatch.delitem(sys.modules, "ournets", raising=False)
        return audit(__import__("ournets").Net(), max_drop=0.1).label

    assert label("") == "within"
    assert label(" * (images.mean((1, 2, 3))[:, None] - 0.35).sign()") == "outside"


def test_a_name_or_a_file_is_kept_on_disk_until_its_weights_change(fashion, tmp_path):
    @cache  # No two exports have the same bytes.
    def exported(name):
        batch = {0: torch.export.Dim.AUTO}
        program = torch.export.export(
            load_builtin(name), (torch.rand(2, 1, 28, 28),), None, dynamic_shapes=[batch]
        )
        torch.export.save(program, content := io.BytesIO())
        return content.getvalue()

    def export(name):
        (tmp_path / "model.pt2").write_bytes(exported(name))
        return tmp_path / "model.pt2"

    def with_checkpoint(name):
        torch.save(load_builtin(name).state_dict(), tmp_path / "weights.pt")
        return load_model("untrained", tmp_path / "weights.pt")

    for make in (str, export, with_checkpoint):
        names = ("all-three", "all-three", "full-rotation")
        options = {"samples": 40, "max_slice_drop": 1}
        passes = [audit(make(name), fashion, **options).passes - TRIALS for name in names]
        assert passes == [80, 0, 80]


def test_a_model_and_its_baseline_share_no_outputs_under_one_key():
    def model(dark):
        return lambda x: models.classifier(x) * torch.where(x.mean() < 0.35, dark, 1)

    found = audit(model(-1), baseline=model(1), cache_key="1")
    assert found["brightness"].drop[0] > 0.1


def first_tensor(output):
    return torch.as_tensor(torch.utils._pytree.tree_leaves(output)[0])


@pytest.mark.parametrize(
    "form",
    [
        lambda scores: scores.bfloat16(),
        lambda scores: OrderedDict(a=scores.numpy(), b=[None, "text", 1, 2.5, np.float32(1)]),
        lambda scores: (scores, [{"boxes": row[row > 0]} for row in scores]),
    ],
    ids=["bfloat16", "arrays and plain values", "one dict for each image"],
)
def test_the_outputs_for_a_score_come_back_from_disk_as_they_were(form):
    seen = []

    def score(outputs, reference_outputs, targets):
        seen.append(repr((outputs, reference_outputs)))
        return first_tensor(outputs).argmax(1) == targets

    def model(images):
        return form(models.classifier(images))

    first, second = (audit(model, score=score, cache_key="1") for _ in range(2))
    assert first.passes - second.passes == 360
    assert seen[: len(seen) // 2] == seen[len(seen) // 2 :]


def test_outputs_that_no_file_can_hold_are_computed_again_with_a_note():
    Output = namedtuple("Output", "scores")

    def model(images):
        return Output(models.classifier(images))

    def score(outputs, _, targets):
        return outputs.scores.argmax(1) == targets

    found = [audit(model, score=score, cache_key="1") for _ in range(2)]
    assert [each.passes for each in found] == [TRIALS + 360] * 2
    assert sum("could not be cached" in note for note in found[1].notes) == 1


def test_large_untransformed_outputs_are_computed_once_for_all_sweeps(monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BYTES", 5000)
    found = audit(models.classifier, sweeps=[DIM, iw.flip()], score=models.probability_of_label)
    assert found.passes == TRIALS + 3 * 180


def test_a_slow_run_says_once_how_to_keep_it(monkeypatch, fashion):
    def hints(found):
        return sum("cache_key=" in note for note in found.notes)

    assert hints(audit(models.classifier)) == 0
    monkeypatch.setattr(reader, "SLOW_SECONDS", 0)
    assert hints(audit(models.classifier, baseline=models.classifier)) == 1
    assert hints(iw.analyze(models.classifier, DATA, DIM, lambdas=2, progress=False)) == 1
    for options in ({"cache_key": "1"}, {"cache": False}):
        assert hints(audit(models.classifier, **options)) == 0
    assert hints(audit("untrained", fashion, samples=40)) == 0


def test_an_explorer_notices_a_change_that_shows_at_one_value_only(explore):
    class Net(nn.Module):
        dark = 1

        def forward(self, images):
            return models.classifier(images) * (self.dark if images.mean() < 0.35 else 1)

    def there_and_back():
        explorer.steps = 3
        explorer.steps = 2
        return explorer.wait()

    explorer = explore(Net(), DATA, sweep=DIM, samples=180, lambdas=2)
    old = explorer.wait()
    assert there_and_back() is old
    Net.dark = -1
    assert there_and_back().behavior.accuracy[0] < 0.05 < old.behavior.accuracy[0]


def test_an_explorer_scores_anew_with_a_changed_score(explore):
    scale = [1]

    def score(*given):
        return scale[0] * models.probability_of_label(*given)

    explorer = explore(models.classifier, DATA, sweep=DIM, samples=180, lambdas=2, score=score)
    before, scale[0], explorer.steps = explorer.wait().check().drop[0], 0.5, 3
    explorer.steps = 2
    assert explorer.wait().check().drop[0] == pytest.approx(before / 2)


def constant(value):
    def score(outputs, reference_outputs, targets):
        return torch.full((len(outputs),), value)

    return score


def scaled(factor, *given):
    return factor * models.probability_of_label(*given)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (constant(0.9), constant(0.5)),
        (partial(scaled, 0.9), partial(scaled, 0.5)),
        (constant(0.9), models.probability_of_label),
    ],
)
def test_a_baseline_needs_the_same_score(old, new):
    earlier = audit(models.classifier, score=old)
    assert audit(models.classifier, score=old, baseline=earlier)["brightness"].drop.max() == 0
    with pytest.raises(ValueError, match="its score= is another"):
        audit(models.classifier, score=new, baseline=earlier)


def test_scores_without_name_or_source_are_no_baseline():
    old, new = (eval(f"lambda a, b, c: torch.full((len(a),), {each})") for each in (0.9, 0.5))
    with pytest.raises(ValueError, match="no name to know it by"):
        audit(models.classifier, score=new, baseline=audit(models.classifier, score=old))


def test_a_baseline_outlasts_upgrades_and_another_way_to_draw_samples(tmp_path, monkeypatch):
    data = IMAGES, MASKS
    audit(models.segmenter, data, samples=60).save(tmp_path / "old")
    monkeypatch.setattr(platform, "python_version", lambda: "3.99.0")
    monkeypatch.setattr(np, "__version__", "9")
    monkeypatch.setattr("invwidgets.scores.check.shuffled", lambda order, *_: order.indices[::-1])
    found = audit(models.segmenter, data, baseline=tmp_path / "old", seed=5)["brightness"]
    assert found.drop.tolist() == [0, 0]
    np.testing.assert_array_equal(found.indices, iw.load(tmp_path / "old")["brightness"].indices)
