import copy

import numpy as np
import pytest
import torch
from torch import nn

import invwidgets as iw
from invwidgets.data.fashion import read_sample
from invwidgets.models.builtin import load_builtin
from invwidgets.repairs.plans import PlanScore
from invwidgets.repairs.search import RepairSearch
from invwidgets.scores.table import ScoreTable
from tests.helpers import coarse_pixels, quietly, seeded, small_net

SWEEP = iw.rotation(-15, 15, 5)
IMAGES, LABELS = read_sample()


@pytest.fixture(scope="module")
def model():
    return load_builtin("no-augmentation")


@pytest.fixture(scope="module")
def result(model):
    return quietly(model, None, SWEEP)


def repaired(*args, **options):
    return iw.repair(*args, progress=False, **{"suite": []} | options)


@torch.no_grad()
def accuracies(module, repair, names, sweep=SWEEP):
    """On the repair's reporting images, by running `module` and nothing of ours but the sweep."""
    images = torch.from_numpy(IMAGES[repair.indices, None]) / 255
    scores = [
        module(sweep.fn(images, value)).reshape(len(images), -1) for value in sweep.values.tolist()
    ]
    chosen = [(s[:, 0] > 0).long() if s.shape[1] == 1 else s.argmax(1) for s in scores]
    return np.array([np.mean(np.array(repair.classes)[c] == names[repair.indices]) for c in chosen])


def exported(repair, folder):
    repair.save(folder / "model.pt2")
    return torch.export.load(folder / "model.pt2").module()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"action": "select", "max_features": 40},
        {"action": "merge", "merge": "max"},
        {"action": "combine", "max_drop": 0.08, "off": [3, 16], "refit": True},
        {"action": "refit"},
        {"off": 5},
        {"off": [16], "refit": True},
        {"action": "fine_tune", "epochs": 2},
    ],
    ids=str,
)
def test_the_exported_module_gives_the_reported_accuracy(result, model, options, tmp_path):
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    repair = repaired(result, model, **options)
    assert torch.equal(torch.get_rng_state(), state)
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert type(repair.model) is type(model) and not repair.model.training
    names = np.array(result.classes)[LABELS]
    np.testing.assert_allclose(
        accuracies(exported(repair, tmp_path), repair, names), repair.after.accuracy, atol=1.1e-3
    )
    np.testing.assert_allclose(
        accuracies(model, repair, names), repair.before.accuracy, atol=1.1e-3
    )
    assert not np.isin(repair.indices, result.indices[~result.held_out]).any()
    weight = repair.model.head.weight
    assert repair.features[1] == weight.any(0).sum() <= options.get("max_features", 128)
    assert not weight[:, list(repair.off)].any()


@pytest.mark.slow
def test_a_new_head_and_fine_tuning_reach_their_figures(result, model):
    """The thresholds were read off these weights. They catch a regression, and prove no gain."""
    head, tuned = repaired(result, model), repaired(result, model, action="fine_tune")
    worst = head.before.accuracy.min()
    assert head.after.accuracy.min() >= worst + 0.08
    assert head.after.reference_accuracy >= head.before.reference_accuracy - 0.03
    goal = accuracies(load_builtin("full-rotation"), tuned, np.array(result.classes)[LABELS]).min()
    assert tuned.after.accuracy.min() >= worst + 0.7 * (goal - worst)
    assert len(head.tried()) == 7


def test_it_says_when_nothing_helps():
    repair = repaired(quietly("full-rotation", None, SWEEP), "full-rotation")
    assert repair.action == "none" and "No new head" in repair.summary
    assert torch.equal(repair.model.head.weight, load_builtin("full-rotation").head.weight)


def test_a_selected_layer_is_one_of_the_results_path(result, model):
    repair = repaired(result, model, action="select", max_features=50)
    used = (result.weights[2] != 0).any(1).sum(1)
    layer = result.weights[2][np.flatnonzero(used == repair.features[1])]
    weight = repair.model.head.weight.detach().numpy()
    assert (
        min(np.abs(w / np.abs(w).max() - weight / np.abs(weight).max()).max() for w in layer) < 1e-4
    )
    sparser = [
        repaired(result, model, action="select", max_drop=d).features[1] for d in (0.06, 0.3)
    ]
    assert sparser[0] > sparser[1]


class Planted(nn.Module):
    """The built-in CNN with one more feature: the brightness of a corner, which the head trusts."""

    def __init__(self):
        super().__init__()
        self.net, self.head = load_builtin("full-rotation"), nn.Linear(129, 10)
        own, self.net.head = self.net.head, nn.Identity()
        self.head.weight.data = torch.cat([own.weight.data, 60 * torch.eye(10)[:, :1]], 1)
        self.head.bias.data = own.bias.data

    def forward(self, images):
        return self.head(torch.cat([self.net(images), images[:, 0, :1, 0]], 1))


def test_a_planted_feature_ranks_first_is_located_and_switched_off():
    planted, sweep = seeded(Planted), iw.rotation(-10, 10, 3, fill=1)
    result = quietly(planted, None, sweep, samples=600)
    ranking = iw.rank_features(result, planted, progress=False)
    assert (ranking.index[0], ranking.serves.iloc[0]) == (128, result.classes[0])
    fitted = result.indices[~result.held_out]
    along = quietly(planted, (IMAGES[fitted], LABELS[fitted]), sweep).behavior
    assert ranking.cost.sum() == pytest.approx(
        along.reference_accuracy - along.accuracy.mean(), abs=1e-3
    )
    repair = repaired(result, planted, off=1)
    assert repair.before.accuracy.min() < 0.2 and repair.after.accuracy.min() > 0.6


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda: load_builtin("no-augmentation"), {"layer": "block3"}),
        (lambda: load_builtin("no-augmentation"), {"layer": "hidden.0"}),
        (lambda: coarse_pixels, {}),
        (lambda: small_net()[:6], {}),
        (lambda: nn.Sequential(*small_net()[:7], seeded(lambda: nn.Linear(24, 7))), {}),
        (lambda: nn.Sequential(load_builtin("no-augmentation"), nn.Softmax(1)), {}),
    ],
    ids=["pooled maps", "overwritten in place", "function", "no head", "other classes", "softmax"],
)
def test_other_kinds_of_model(build, options, tmp_path):
    model, data = build(), (IMAGES, LABELS)
    result = quietly(model, data, SWEEP, samples=600, **options)
    repair = repaired(result, model, data, action="combine", task="classification")
    found = accuracies(exported(repair, tmp_path), repair, LABELS.astype(str))
    np.testing.assert_allclose(found, repair.after.accuracy, atol=0.004)
    assert found[2] > 0.45
    again = quietly(repair.model, (IMAGES[repair.indices], LABELS[repair.indices]), SWEEP)
    np.testing.assert_allclose(again.behavior.accuracy, found, atol=0.004)


def test_one_logit_and_a_head_in_another_order_keep_their_outputs(model):
    shoes = np.isin(LABELS, [5, 7, 9]).astype(int)
    binary, turned = copy.deepcopy(model), copy.deepcopy(model)
    binary.head = seeded(lambda: nn.Linear(128, 1))
    binary.head.weight.data = (model.head.weight[7] - model.head.weight[0]).detach()[None]
    turned.head.weight.data, turned.head.bias.data = (
        p.data.roll(3, 0) for p in model.head.parameters()
    )
    for net, labels, options in (
        (binary, shoes, {}),
        (turned, LABELS, {"head_classes": np.roll(range(10), 3).tolist()}),
    ):
        net.output_names, data = None, (IMAGES, labels)
        result = quietly(net, data, SWEEP, samples=600, **options)
        for action in ({"action": "refit"}, {"action": "fine_tune", "epochs": 1}):
            repair = repaired(result, net, data, **action, **options)
            assert repair.model.head.weight.shape == net.head.weight.shape
            assert repair.classes == tuple(map(str, options.get("head_classes", [0, 1])))
            found = accuracies(repair.model, repair, labels.astype(str))
            np.testing.assert_allclose(found, repair.after.accuracy, atol=0.004)
            assert found[2] > 0.75


def test_groups_stay_on_one_side_and_a_saved_result_will_do(model, tmp_path):
    groups = np.arange(len(IMAGES)) // 6
    quietly(model, None, SWEEP, samples=900, groups=groups).save(tmp_path / "result")
    result = iw.load(tmp_path / "result")
    repair = repaired(result, model, groups=groups)
    assert not np.isin(groups[repair.indices], groups[result.indices[~result.held_out]]).any()
    with pytest.raises(ValueError, match="groups"):
        repaired(result, model)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("full-rotation",), {}, "does not predict"),
        (("raw-pixels",), {}, "784 features"),
        (("no-augmentation", (IMAGES, LABELS)), {}, "not the result's"),
        (("no-augmentation", IMAGES), {}, "needs labels"),
        (("no-augmentation", None, iw.rotation()), {}, "other values"),
        (("no-augmentation",), {"action": "tune"}, "fine_tune"),
        (("no-augmentation",), {"epochs": 3}, "does not apply"),
        (("no-augmentation",), {"action": "switch_off"}, "Say which"),
        (("no-augmentation",), {"off": [128]}, "from 0 to 127"),
        (("no-augmentation",), {"action": "select", "max_drop": 0.001}, "Raise max_drop"),
    ],
)
def test_bad_input(result, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        repaired(result, *arguments, **options)


@pytest.mark.parametrize(
    ("refit", "other", "action"),
    [
        # For each, how many of 200 images it gets right untransformed, and at the worst value.
        ((178, 150), (176, 154), "refit"),
        ((178, 150), (176, 170), "combine"),
        ((178, 150), (165, 170), "refit"),
        ((172, 150), (175, 140), "none"),
        ((160, 150), (180, 140), "combine"),
    ],
)
def test_auto_prefers_the_refit_unless_another_head_is_clearly_better(
    result, model, refit, other, action, monkeypatch
):
    def score(_, plan):
        counts = {"refit": refit, "combine": other}.get(plan.action, (180, 100))
        before, after = (1.0 * (np.arange(200) < count) for count in counts)
        table = ScoreTable(reference=before, swept=after[None], groups=np.arange(200))
        return PlanScore(plan=plan, table=table, features_used=5)

    monkeypatch.setattr(RepairSearch, "score", score)
    assert repaired(result, model).action == action
