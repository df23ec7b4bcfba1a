"""A wrong setup is stopped with its cure, a right one never is, and `preview` shows both."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.cli import main
from invwidgets.data import fashion
from invwidgets.models.builtin import load_builtin
from invwidgets.models.names import RECIPES

DIM = iw.brightness(values=[0.9, 1])
QUIET = {"progress": False}
MEAN, STD = (
    torch.tensor(each)[:, None, None] for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
)
SCALES = {
    "none": lambda x: x,
    "imagenet": lambda x: (x - MEAN) / STD,
    "symmetric": lambda x: 2 * x - 1,
    "255": lambda x: 255 * x,
    "none-bgr": lambda x: x.flip(1),
    "imagenet-bgr": lambda x: (x.flip(1) - MEAN) / STD,
}


@cache
def colored():
    """Garments in a color that goes with their class, and noise."""
    (images, labels), random = fashion.read_sample(), np.random.default_rng(0)
    colors = random.uniform(0.2, 1, (10, 3))[labels] + random.normal(0, 0.15, (3000, 3))
    pixels = images[:, None, ::2, ::2] * colors[..., None, None] + random.normal(
        40, 9, (3000, 3, 14, 14)
    )
    return pixels.clip(0, 255).astype(np.uint8), labels


@cache
def trained(scale):
    images, labels = map(torch.tensor, colored())
    with torch.random.fork_rng():
        torch.manual_seed(0)
        parts = (
            nn.Conv2d(3, 12, 3, 2),
            nn.BatchNorm2d(12),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(432, 10),
        )
        model = nn.Sequential(*parts)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for batch in torch.randint(1000, 3000, (150, 64)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                model(SCALES[scale](images[batch] / 255)), labels[batch].long()
            ).backward()
            optimizer.step()
    return model.eval()


def data(labelled=True):
    images, labels = colored()
    noisy = np.where(np.arange(3000) % 6 == 0, np.roll(labels, 1), labels)  # So that none is 90 %.
    return (images[:1000], noisy[:1000]) if labelled else images[:1000]


@pytest.mark.parametrize("scale", list(SCALES)[1:])
def test_a_wrong_scale_is_stopped_with_the_name_that_cures_it(scale):
    with pytest.raises(ValueError, match=f'Pass preprocess="{scale}"'):
        iw.check(trained(scale), data(), DIM, **QUIET)
    named, own = (
        iw.check(trained(scale), data(), DIM, preprocess=each, stop_early=False, **QUIET)
        for each in (scale, SCALES[scale])
    )
    np.testing.assert_array_equal(named.scores, own.scores)
    assert iw.check(trained(scale), data(), DIM, preprocess="none", **QUIET).reference_score < 0.6


@pytest.mark.parametrize(
    "form",
    [
        lambda m: lambda x: m(x),
        lambda m: iw.from_numpy(lambda x: m(torch.tensor(x)).detach().numpy()),
    ],
)
def test_so_is_a_function_that_is_no_better_than_chance_without_it(form):
    with pytest.raises(ValueError, match='Pass preprocess="255"'):
        iw.check(form(trained("255")), data(), DIM, **QUIET)


def test_every_entry_point_stops():
    model, right = trained("imagenet"), trained("none")
    for start in (
        lambda: iw.audit(model, data(), [DIM], **QUIET),
        lambda: iw.analyze(model, data(), DIM, **QUIET),
        lambda: iw.explore(model, data(), DIM, background=False).wait(),
        lambda: iw.explore_audit(model, data(), [DIM], background=False).wait(),
    ):
        with pytest.raises(ValueError, match='Pass preprocess="imagenet"'):
            start()
    with pytest.raises(ValueError, match=r'For the baseline: .* Pass preprocess="imagenet"'):
        iw.audit(right, data(), [DIM], model, **QUIET)


def test_a_repair_takes_a_named_scale_from_its_result(tmp_path):
    turn, model = iw.rotation(-20, 20, 3), trained("imagenet-bgr")
    result = iw.analyze(model, data(), turn, preprocess="imagenet-bgr", lambdas=2, **QUIET)
    repair = iw.repair(result, model, data(), action="refit", suite=[], **QUIET)
    assert repair.before.reference_accuracy > 0.65
    assert "with blue first, less [0.485" in repair.save(tmp_path / "repair.pt2")


@pytest.mark.parametrize("scale", ["imagenet", "symmetric", "255"])
def test_without_labels_the_first_batch_norm_tells_the_scale(scale):
    with pytest.raises(ValueError, match=f'batch norm .* with preprocess="{scale}"'):
        iw.check(trained(scale), data(False), DIM, task="embedding", **QUIET)


@pytest.mark.parametrize("seed", range(6))
def test_a_right_setup_passes_for_a_few_hundred_passes(seed):
    tested, told = (
        iw.check(trained("none"), data(), DIM, 0.05, preprocess=each, seed=seed, **QUIET)
        for each in (None, "none")
    )
    np.testing.assert_array_equal(tested.scores, told.scores)
    assert "from 0 to 1, a scale that fits the targets" in tested.description
    assert 0 < tested.passes - told.passes <= 426


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "untrained"])
@pytest.mark.parametrize("dimming", [1, 0.6])
def test_the_built_in_models_pass_as_a_users_own_also_on_dimmer_images(name, dimming):
    model, (images, labels) = load_builtin(name), fashion.read_sample()
    hidden = nn.Sequential(model, nn.Identity())
    assert iw.preview(hidden, (dimming * images / 255, labels)).problems == []
    assert iw.preview(hidden, dimming * images / 255, task="embedding").problems == []


def test_the_description_says_what_vouches_for_the_scale():
    normed = iw.check(trained("none"), data(False), DIM, task="embedding", **QUIET)
    plain = iw.check(lambda x: x.flatten(1), data(False), DIM, task="embedding", **QUIET)
    assert "from 0 to 1, a scale that fits its first batch norm." in normed.description
    assert "from 0 to 1, which no test could confirm." in plain.description


def test_a_preprocess_that_divides_by_255_again_is_refused():
    with pytest.raises(ValueError, match="nearly black"):
        iw.check(trained("imagenet"), data(), DIM, preprocess=lambda x: (x / 255 - MEAN) / STD)


def test_gray_arrays_reach_a_color_model_as_gray_files_do():
    gray = colored()[0][:64, 0]
    found, wanted = (
        iw.check(trained("none"), each, DIM, task="embedding", preprocess="none", **QUIET).cosine
        for each in (gray, gray[:, None].repeat(3, 1))
    )
    np.testing.assert_array_equal(found, wanted)


def test_the_explorer_refuses_an_embedding_without_its_task_as_the_check_does():
    for embedder in (trained("none")[:-1], nn.Sequential(nn.Flatten(), nn.Linear(588, 24))):
        with pytest.raises(ValueError, match="not known what this model's outputs are") as checked:
            iw.check(embedder, data(), DIM, **QUIET)
        with pytest.raises(ValueError, match="not known") as explored:
            iw.explore(embedder, data(), DIM, background=False).wait()
        assert str(explored.value) == str(checked.value)
    assert iw.analyze(embedder, data(), DIM, lambdas=2, **QUIET).check(0.5).label == "inconclusive"


class TestPreview:
    def test_it_shows_the_checks_own_images_answers_and_score(self):
        found = iw.preview(trained("none"), data())
        check = iw.check(trained("none"), data(), DIM, stop_early=False, **QUIET)
        assert (bool(found), found.problems, found.description) == (True, [], check.description)
        assert found.reference_score == check.scores[1, : found.reference_images].mean()
        images, labels = (each[check.indices[:6]] for each in data())
        answers = trained("none")(torch.tensor(images) / 255).argmax(1).tolist()
        pairs = "; ".join(
            f"{label}: {answer}" for label, answer in zip(labels, answers, strict=True)
        )
        assert f"The first answers are {pairs}." in str(found)
        assert "0 → output 0, 1 → output 1" in str(found)
        assert len(found.plot().axes[0].images) == 6 and "<img" in found._repr_html_()

    def test_it_lists_what_a_check_would_stop_at_and_still_draws(self):
        wrong, unknown = (
            iw.preview(trained("imagenet"), data()),
            iw.preview(trained("none")[:-1], data()),
        )
        assert not wrong and 'Pass preprocess="imagenet"' in wrong.problems[0]
        assert wrong.reference_score < 0.6
        assert "task=" in unknown.problems[0] and np.isnan(unknown.reference_score)
        assert len(unknown.plot().axes[0].images) == 6
        assert "weights are loaded" in iw.preview("untrained").problems[0]
        assert "size=" in iw.preview(trained("none"), data(), size=20).problems[0]

    def test_the_command_ends_with_one_on_a_problem_and_names_the_flag(
        self, tmp_path, capsys, monkeypatch
    ):
        monkeypatch.syspath_prepend(tmp_path)
        (tmp_path / "scaled.py").write_text(
            "from invwidgets.models.builtin import load_builtin\n"
            "net = load_builtin('all-three')\nmodel = lambda x: net(x / 255)"
        )
        command, page = ["preview", f"{tmp_path}/scaled.py:model"], tmp_path / "page.html"
        assert main([*command, "--html", str(page)]) == 1
        assert "Pass --preprocess 255, or" in capsys.readouterr().out
        assert "Preview of" in page.read_text()
        assert main([*command, "--preprocess", "255"]) == 0
        assert capsys.readouterr().out.startswith("no problem found: Right on")
        assert main(["check", *command[1:], "--steps", "3", "--json", "--quiet"]) == 2
        assert (
            main(
                ["check", *command[1:], "--steps", "3", "--json", "--quiet", "--preprocess", "255"]
            )
            != 2
        )
        assert "normalized by" in json.loads(capsys.readouterr().out)["description"]

    def test_audits_and_results_keep_the_same_pictures(self, tmp_path):
        wanted = iw.preview("all-three")._findings
        iw.audit("all-three", None, [DIM], **QUIET).save(tmp_path / "audit")
        iw.analyze("all-three", None, DIM, samples=200, lambdas=2, **QUIET).save(
            tmp_path / "result"
        )
        assert iw.load(tmp_path / "audit")._findings.preview == wanted
        kept = iw.load(tmp_path / "result")._findings.preview
        assert (kept.mapping, len(kept.examples)) == (wanted.mapping, 6)


def test_a_model_that_bears_the_wrong_scale_fairly_well_is_stopped_by_its_batch_norm():
    class Sturdy(nn.Sequential):
        """Its answers are those of its first pixel, but for a few images that need the scale."""

        def forward(self, x):
            first = x[:, 0, 0, 0] + 0 * super().forward(x).sum(1)
            is_scaled = x.amin((1, 2, 3)) < 0
            is_lost = ~is_scaled & (x[:, 0, 0, 1] > 0.93)
            code = torch.where(is_scaled, first * STD[0, 0] + MEAN[0, 0], first).mul(255).round()
            return nn.functional.one_hot((code.long() + is_lost) % 10, 10).float()

    images, labels = data()
    images = images.copy()
    images[:, 0, 0, 0], images[:, 0, 0, 1] = colored()[1][:1000], np.arange(1000) % 256
    with pytest.raises(ValueError, match=r'batch norm .* with preprocess="imagenet"'):
        iw.check(Sturdy(*trained("imagenet")), (images, labels), DIM, task="classification")


def test_a_baseline_that_normalizes_itself_does_not_get_the_models_preprocess_in_silence():
    net = trained("255")

    def baseline(images):
        return net(255 * images.clamp(0, 1))

    with pytest.raises(ValueError, match=r"For the baseline: It gets the model's preprocess="):
        iw.audit(net, data(), [DIM], baseline, preprocess="255", **QUIET)
    assert iw.audit(trained("255"), data(), [DIM], trained("255"), preprocess="255", **QUIET)
