"""The audit of one model: its labels, its passes, and what it refuses."""

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets.audits.api import open_audit
from tests.audits.helpers import (
    COUNT,
    DATA,
    OPTIONS,
    ROWS,
    SUITE,
    audit,
    labels_of,
    model_with,
    nudge,
)
from tests.checks.helpers import full_check
from tests.helpers import coarse_pixels

MIXED = model_with(0.0, 0.6, 0.02)


def test_rows_come_worst_first_and_the_worst_decides():
    found = audit(MIXED)
    assert list(labels_of(found).items()) == [
        ("b", "outside"),
        ("c", "inconclusive"),
        ("a", "within"),
    ]
    assert (found.label, bool(found), list(found)) == ("outside", False, ["b", "c", "a"])
    assert found.reason.startswith(
        "Right on 100 % of 384 images. Of 3 transforms, 1 breaks it, 1 holds and 1 is undecided. "
        "The worst is b,"
    )
    assert found["a"].safe_range == (0, 1)
    assert audit(MIXED, sweeps=SUITE[::2]).label == "inconclusive"
    assert audit(MIXED, sweeps=SUITE[0])


def test_the_mildest_failure_is_found_cheaply():
    found = audit(model_with(0.0, 0.8, 0.0), sweeps=[nudge(1, np.linspace(0, 1, 9))])
    assert found["b"].breaks_at[1] <= 0.375
    assert found["b"].passes <= 8 * COUNT / 5


def test_without_stopping_each_row_has_the_scores_of_its_check(fashion):
    suite = [iw.rotation(steps=3, border="crop"), iw.blur(steps=3), iw.jpeg(steps=2), iw.flip()]
    found = iw.audit("no-augmentation", fashion, suite, stop_early=False, progress=False)
    for sweep in suite:
        alone = full_check("no-augmentation", fashion, sweep)
        np.testing.assert_array_equal(found[sweep.name].scores, alone.scores)
        np.testing.assert_allclose(found[sweep.name].drop, alone.drop)
    assert found["rotation"].reference_score != found["blur"].reference_score


@pytest.mark.parametrize(
    "task",
    [{"head_classes": [0, 1]}, {"head_classes": None, "score": lambda a, b, _: (a == b)[:, 0]}],
)
def test_all_sweeps_share_one_reference_pass(task):
    found = audit(MIXED, stop_early=False, **task)
    assert 10 * COUNT <= found.passes < 10 * COUNT + 30
    assert [found[name].passes for name in "abc"] == [3 * COUNT] * 3


def test_all_tests_of_the_suite_share_the_risk_of_a_wrong_outside():
    alone, among = (audit(MIXED, sweeps=suite, stop_early=False) for suite in (SUITE[1:2], SUITE))
    drops = among["b"]._findings.drops
    for found, tests in ((alone, 3), (among, 9)):  # The slices take a fifth.
        assert found.table().drop_low[0] == pytest.approx(drops.low(tests / 0.8)[3])


@pytest.mark.slow
def test_the_error_rates_hold_over_a_suite_at_the_boundary():
    """Every value of every sweep loses exactly the limit, on rows of its own."""

    def failing(column):
        def marked(rows, value):
            rows[:, 1] = rows[:, 2 + 2 * column + value - 1] if value else 1
            return rows

        return iw.Sweep(marked, [0, 1, 2], str(column), identity=0)

    def model(rows):
        return (2 * rows[:, :1] - 1) * (1 - 2 * (rows[:, 1:2] < 0.2).float())

    random, labels, found = np.random.default_rng(0), np.arange(200) % 2, []
    for _ in range(25):
        rows = np.column_stack([labels, np.ones(200), random.random((200, 12))]).astype("f4")
        suite = list(map(failing, range(6)))
        found.append(audit(model, (rows, labels), suite, max_drop=0.2, confidence=0.6).label)
    assert found.count("outside") <= 0.2 * len(found)
    assert "within" not in found


def test_the_intervals_do_not_depend_on_the_limit_and_no_image_is_scored_twice():
    run = open_audit(MIXED, DATA, SUITE, None, OPTIONS)
    for limit in (0.5, 0.02, 0.001, 0.5):
        list(run.steps(limit, lambda: None, safe_ranges=True))
    assert run.passes < 10 * COUNT + 30
    loose, strict = (audit(MIXED, max_drop=limit)["a"]._findings.drops for limit in (0.011, 0.01))
    assert loose.risk_high.tolist() == strict.risk_high.tolist()


def test_a_transform_that_raises_loses_none_of_the_others():
    def breaks_late(rows, value):
        assert value < 1, "too strong"
        return rows + 0.001 * value

    bad = iw.Sweep(breaks_late, [0, 0.5, 1], "bad", identity=0)
    never = iw.Sweep(lambda *_: None, [0, 1], "never", identity=0)
    found = audit(MIXED, sweeps=[bad, never, SUITE[0]])
    assert labels_of(found) == {"bad": "failed", "never": "failed", "a": "within"}
    assert found.label == "inconclusive"
    assert "Failed with an error: bad, never." in found.reason
    with pytest.raises(ValueError, match=r"since it failed\. AssertionError: too strong"):
        found["bad"]


def test_a_failure_that_is_shown_outlasts_an_error_at_another_value():
    def fails_midway(rows, value):
        assert value != 0.25
        return SUITE[1].fn(rows, value)

    found = audit(
        MIXED,
        sweeps=[iw.Sweep(fails_midway, [0, 0.25, 0.5, 1], "b", identity=0)],
    )
    assert found.label == "outside"
    assert "Failed with an error: b" in found.reason


def test_a_transform_that_changes_nothing_is_never_within():
    found = audit(MIXED, sweeps=[SUITE[0], iw.Sweep(lambda rows, _: rows, [0, 1], identity=0)])
    assert found.label == "inconclusive"
    assert "changes no pixels" in found.reason


def test_the_floor_is_a_row_of_its_own():
    data = DATA[0], np.where(ROWS[:, 1] < 0.2, 1 - DATA[1], DATA[1])
    low, high = (audit(MIXED, data, SUITE[:1], min_score=floor) for floor in (0.7, 0.9))
    assert (low.label, labels_of(high)) == ("within", {"untransformed": "outside", "a": "within"})
    assert "is below your floor of 90 %" in high.reason


@pytest.mark.parametrize(
    ("bands", "gray", "skipped"),
    [
        (1, False, {"hue", "white_balance"}),
        (3, True, {"hue"}),
        (3, False, set()),
        (5, False, {"hue", "white_balance", "jpeg"}),
    ],
)
def test_the_camera_lists_what_cannot_apply(bands, gray, skipped):
    images = np.random.default_rng(0).random((12, 1 if gray else bands, 16, 16), "f4")
    images = np.broadcast_to(images, (12, bands, 16, 16)).copy()
    found = iw.audit(coarse_pixels, images, task="embedding", layout="NCHW", progress=False)
    labels = labels_of(found)
    assert set(labels) == {sweep.name for sweep in iw.camera()}
    assert {name for name in labels if labels[name] == "not applicable"} == skipped
    assert "failed" not in labels.values()


def test_an_audit_of_nothing_is_not_within(fashion):
    found = iw.audit("all-three", fashion, [iw.hue()], progress=False)
    assert found.label == "inconclusive"
    assert "None of the transforms applies" in found.reason


def test_the_camera_does_not_blame_its_own_borders():
    geometric = [sweep.fn for sweep in iw.camera() if sweep.fn.kind.geometric]
    assert {(each.border, each.interpolation) for each in geometric} == {("reflect", "bicubic")}
    assert len(iw.camera()) >= 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sweeps": []}, "There are 0 sweeps"),
        ({"sweeps": [SUITE[0], nudge(0)]}, "Two rows would have the name 'a'"),
        ({"sweeps": {"untransformed": SUITE[0]}}, "Two rows"),
        ({"sweeps": ["rotation"]}, "must be a Sweep"),
        ({"sweeps": None}, "default suite needs images"),
        ({"sweep": SUITE[0]}, "Did you mean 'sweeps'"),
        ({"baseline": 0.01}, "pass max_drop=0.01"),
        ({"max_dorp": 0.1}, "max_drop"),
        ({"max_drop": 2}, "One point is 0.01"),
    ],
)
def test_bad_input_is_refused_before_any_work(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        audit(lambda _: pytest.fail("it ran"), **options)


def test_a_dict_names_its_sweeps_and_leaves_them_alone():
    joint = SUITE[0] * SUITE[1]
    found = audit(MIXED, sweeps={"mild": SUITE[0], "both": joint})
    assert labels_of(found) == {"both": "outside", "mild": "within"}
    assert (SUITE[0].name, joint.name, found["both"].scores.shape) == ("a", "a × b", (4, 4, COUNT))


def test_scalars_are_flat_floats_that_agree_with_the_table():
    found = audit(MIXED)
    scalars, table = found.scalars(), found.table().set_index("transform")
    assert {type(value) for value in scalars.values()} == {float}
    assert scalars["worst_drop"] == scalars["b/worst_drop"] == table["drop"]["b"]
    assert (scalars["outside"], scalars["transforms_within"], scalars["a/safe_high"]) == (1, 1, 1)


def test_a_segmenter_gets_its_masks_moved_by_each_sweep():
    masks = torch.zeros(400, 16, 16, dtype=torch.long)
    for at, mask in enumerate(masks):
        mask[at % 7 + 2 : 12, at % 5 + 2 : 9 + at % 3] = 1
    images = (
        0.8 * masks[:, None]
        + torch.rand(400, 1, 16, 16, generator=torch.Generator().manual_seed(0)) / 10
    )
    quarter = iw.rotation(-90, 90, 3, interpolation="nearest")
    suite = [
        quarter,
        iw.flip(),
        quarter * iw.flip(axis="y") * iw.brightness(0.9, 1, 2),
        iw.Sweep(lambda x, v: x.roll(v, 3), [0, 4], "roll", identity=0),
    ]
    found = iw.audit(lambda x: x - 0.4, (images, masks), suite, max_drop=0.02, progress=False)
    assert list(labels_of(found).values()) == ["failed", "within", "within", "within"]
    assert "moves pixels" in found.table().reason[0]


def test_a_sweep_that_ruins_its_own_reference_is_named_and_meets_the_floor(fashion):
    arguments = "no-augmentation", fashion, [iw.scaling(values=[0.6, 1], border="crop")]
    plain, floored = (
        iw.audit(*arguments, max_drop=0.05, min_score=floor, progress=False)
        for floor in (None, 0.8)
    )
    score = 100 * plain["scaling"].reference_score
    sentence = f"even the reference is changed, and scores {score:.0f} % on 32 images."
    assert sentence in plain.reason
    assert floored.label == floored["scaling"].label == "outside"
    assert "is below your floor of 80 %" in floored.reason.partition("Under scaling")[2]


def test_a_joint_sweep_runs_if_one_factor_applies(fashion):
    suite = [
        iw.rotation(-40, 40, 3) * iw.white_balance(steps=3),
        iw.hue(steps=3) * iw.white_balance(steps=3),
    ]
    found = iw.audit("no-augmentation", fashion, suite, progress=False)
    assert list(labels_of(found).values()) == ["outside", "not applicable"]


@pytest.mark.parametrize(
    ("model", "limit", "cause"), [("untrained", 0.05, "chance"), ("all-three", 0.95, "your limit")]
)
def test_nothing_to_lose_is_said_right_after_the_score(fashion, model, limit, cause):
    found = iw.audit(
        model, fashion, [iw.gamma(steps=3), iw.blur(steps=2)], max_drop=limit, progress=False
    )
    assert found.label == "inconclusive"
    assert found.reason.split(". ")[1].endswith(f"than {cause}, so it has nothing to lose")
    assert "settle" not in found.reason


def test_grouped_images_ask_for_new_subjects():
    reason = audit(MIXED, sweeps=SUITE[:1], groups=np.arange(COUNT) // 20).reason
    assert "more images of new subjects would" in reason and "in so few groups can show" in reason
