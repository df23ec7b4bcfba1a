"""A mean cannot hide a class or a slice: what decides, what it costs, and where it shows."""

import json
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import jaccard_score

import invwidgets as iw
from invwidgets.audits.reports import as_json, as_markdown
from invwidgets.cli import main
from invwidgets.surveys.records import WorstDrop
from invwidgets.surveys.summaries import drops_of_analysis, drops_of_audit

RAW = {"layout": "raw", "progress": False, "task": "classification"}
FULL = {"stop_early": False}
SWEEP = iw.Sweep(lambda rows, step: rows.roll(-int(step), 1), [0, 1, 2, 3], "wear", identity=0)


def items(labels, lost, at=(1, 2, 3), wrong=None):
    """Rows that hold the model's answer at each value. It is right except where `lost`."""
    wrong = (labels == 0) * 1 if wrong is None else wrong
    lost = np.broadcast_to(lost, (4, len(labels))) & np.isin(range(4), at)[:, None]
    return (np.where(lost, wrong, labels).T + np.arange(4) / 10).astype(np.float32), labels


def model_of(classes):
    return lambda rows: torch.nn.functional.one_hot(rows[:, 0].long(), classes).float()


def check(data, max_drop=0.03, **options):
    return iw.check(model_of(data[1].max() + 1), data, SWEEP, max_drop, **RAW, **options)


def audit(data, max_drop=0.03, model=None, **options):
    model = model or model_of(data[1].max() + 1)
    return iw.audit(model, data, [SWEEP], max_drop=max_drop, **RAW, **options)


def analyze(data, **options):
    return iw.analyze(model_of(data[1].max() + 1), data, SWEEP, lambdas=2, **RAW, **options)


def rare(count, every):
    """Two common classes, and a third of one image in `every`."""
    return np.where(np.arange(count) % every == 0, 2, np.arange(count) // 7 % 2)


TUMOURS = items(rare(2000, 50), rare(2000, 50) == 2)


@pytest.mark.parametrize("stop_early", [True, False])
@pytest.mark.parametrize("at", [(3,), (2,)], ids=["at the end", "between safe values"])
def test_a_rare_class_that_is_lost_makes_it_outside_and_comes_first(at, stop_early):
    found = check(items(TUMOURS[1], TUMOURS[1] == 2, at), 0.05, stop_early=stop_early)
    assert found.label == "outside"
    assert found.reason.startswith(f"The class 2 loses 100 points at {at[0]} (")
    assert "100 % of the new mistakes are called class 0." in found.reason
    assert found.breaks_at == (None, at[0])
    assert found.safe_range is None or found.safe_range[1] < at[0]
    worst = found.slices.iloc[0]
    assert worst[["by", "slice", "value", "score", "drop", "label"]].tolist() == [
        *("class", "2", at[0], 0, 1, "outside")
    ]
    assert all(TUMOURS[1][int(name.split()[1])] == 2 for name in found.fragile)


def test_a_limit_of_one_gives_the_mean_alone():
    assert check(TUMOURS, 0.05, max_slice_drop=1).label == "within"
    assert analyze(TUMOURS, max_slice_drop=1).check(0.05).label == "within"
    result = analyze(TUMOURS)
    assert [result.check(0.05, max_slice_drop=at).label for at in (None, 1)] == [
        "outside",
        "within",
    ]
    with pytest.raises(AssertionError, match="The class 2 loses"):
        iw.testing.assert_invariant(result, max_drop=0.05)


def test_a_slice_takes_images_from_beyond_the_sample_which_stay_out_of_the_mean():
    labels = rare(50_000, 1000)
    found = check(items(labels, labels == 2))
    assert found.label == "outside"
    assert (labels[found.indices] == 2).sum() < 5 and found.slices.images[0] == 20
    seen = np.isfinite(found.scores[3])
    assert found.drop[3] == pytest.approx(np.mean(labels[found.indices[seen]] == 2))
    assert "more for its slices" in found.notes[0]


def test_a_slice_that_looks_bad_is_followed_up_until_it_is_settled():
    labels, chance = rare(50_000, 200), np.random.default_rng(0).random(50_000)
    found = check(items(labels, (labels == 2) & (chance < 0.4)))
    assert (found.label, found.slices.images[0] > 20) == ("outside", True)


def test_a_slice_that_is_too_small_to_show_is_in_doubt_or_counted():
    labels = rare(2000, 500)
    doubted, fine = check(items(labels, labels == 2)), check(items(labels, False))
    assert (doubted.label, doubted.more_images, doubted.safe_range) == ("inconclusive", None, None)
    assert doubted.reason.startswith("The class 2 loses 100 points")
    assert "on 4 images" in doubted.reason and "too few to settle" in doubted.reason
    assert fine.label == "within"
    assert "Of 3 slices, 1 was too small to judge" in fine.reason


def test_an_analysis_is_not_within_on_fewer_images_of_a_slice_than_a_check_takes():
    found = analyze(items(rare(20_000, 500), False)).check(0.03)
    assert found.label == "inconclusive"
    assert "too few images of 1 slice" in found.reason


def test_forty_equal_classes_raise_no_alarm_and_cost_little():
    costs = []
    for seed in range(8):
        labels = np.arange(2000) % 40
        data = items(labels, np.random.default_rng(seed).random((4, 2000)) < 0.01)
        found, alone = (check(data, max_slice_drop=limit, seed=seed) for limit in (None, 1))
        assert (found.label, alone.label) == ("within", "within")
        assert len(found.slices) == 40 and found.slices.images.min() >= 20
        costs.append(found.passes / alone.passes)
    assert np.median(costs) < 1.5


def test_only_a_hundred_slices_are_tried_and_each_way_to_slice_has_its_share():
    labels = np.arange(30_000) % 300
    found = check(
        items(labels, False), 0.05, by={"site": np.arange(30_000) % 997 == 0}, samples=600
    )
    tried = found.slices.query("images >= 20")
    assert (found.label, len(tried), set(tried.by)) == ("within", 100, {"class", "site"})
    assert "Of 302 slices, 202 were too small to judge" in found.reason


def test_the_slices_are_what_a_data_frame_gives():
    random = np.random.default_rng(0)
    labels, cameras = np.arange(1500) % 3, random.choice(list("abcd"), 1500)
    lost = random.random((4, 1500)) < np.where(cameras == "c", 0.5, 0.05)
    data = items(labels, lost)
    for found in (
        check(data, 0.2, by={"camera": cameras}, **FULL),
        audit(data, 0.2, by={"camera": cameras}, **FULL)["wear"],
        analyze(data, by={"camera": cameras}).check(0.2),
    ):
        assert found.reason.startswith("The slice camera = c loses")
        assert list(found.slices.columns) == [
            "by",
            "slice",
            "images",
            "value",
            "score",
            "drop",
            "low",
            "high",
            "label",
        ]
        assert found.slices.label.tolist() == ["outside", *["within"] * 6]
        for row in found.slices.itertuples():
            members = cameras == row.slice if row.by == "camera" else labels == int(row.slice)
            drops = lost[1:, members].mean(1)
            assert (row.images, row.value) == (members.sum(), drops.argmax() + 1)
            assert (row.drop, row.score) == pytest.approx((drops.max(), 1 - drops.max()))
            assert row.low < row.drop < row.high


def test_slices_that_are_the_groups_are_judged_and_few_groups_leave_a_doubt():
    labels, speakers = np.arange(1200) % 2, np.arange(1200) // 6
    data, options = items(labels, speakers < 3), {"groups": speakers, "max_drop": 0.1}
    assert check(data, **options).label == "within"
    found = check(data, by=speakers < 3, **options)
    assert found.label == "inconclusive" and "from too few groups" in found.reason
    speakers //= 34
    found = check(items(labels, speakers == 4), 0.2, groups=speakers, by=speakers)
    assert found.reason.startswith("The slice 4 loses 100 points")
    assert found.label == "outside"


def test_without_labels_the_predicted_classes_are_the_slices():
    found = iw.check(model_of(3), TUMOURS[0], SWEEP, 0.05, **RAW)
    assert (found.label, found.slices.slice[0]) == ("outside", "output 2")


def test_an_embedding_has_slices_beyond_its_gallery():
    vectors = np.random.default_rng(0).normal(size=(20_000, 16)).astype(np.float32)
    vectors[:, 0] = is_night = np.arange(20_000) % 400 == 0
    turn = iw.Sweep(lambda x, by: torch.where(by * x[:, :1] > 0, -x, x), [0, 1], identity=0)
    options = RAW | {"task": "embedding", "samples": 500}
    assert iw.check(lambda x: x, vectors, turn, 0.03, **options).label == "within"
    found = iw.check(lambda x: x, vectors, turn, 0.03, by={"night": is_night}, **options)
    assert found.reason.startswith("The slice night = True loses 100 points")
    assert "in a gallery of 500" in found.reason


def test_mistakes_that_go_anywhere_get_no_sentence():
    random, labels = np.random.default_rng(0), np.arange(2000) % 10
    lost, others = random.random(2000) < 0.3, (labels + random.integers(1, 10, 2000)) % 10
    assert "mistakes" not in check(items(labels, lost, wrong=others), **FULL).reason
    cats = np.where((random.random(2000) < 0.7) & (labels != 3), 3, others)
    share = 100 * np.mean(cats[lost] == 3)
    sentence = f"{share:.0f} % of the new mistakes are called class 3."
    assert sentence in check(items(labels, lost, wrong=cats), **FULL).reason
    assert sentence in str(analyze(items(labels, lost, wrong=cats)))


class TestSegmenters:
    DIM = iw.brightness(values=[0.7, 1])

    @staticmethod
    def model(images):
        """Right on gray levels of 40, 240 and 160. When dimmed, it calls the last the first."""
        return torch.cat([0.48 - images, images - 0.64, -((images - 0.63) ** 2) * 9 + 0.2], 1)

    @staticmethod
    def data(count, every):
        masks = np.zeros((count, 12, 12), np.uint8)
        for index, mask in enumerate(masks):
            mask[index % 6 :][:5, 6:], mask[:3, index % 3 :][:, :3] = 1, 2 * (index % every == 0)
        noise = np.random.default_rng(0).integers(0, 4, masks.shape)
        return (np.array([40, 240, 160])[masks] + noise).astype(np.uint8), masks

    def test_each_class_has_its_iou_by_name_on_the_images_that_have_it(self):
        (images, masks), names = self.data(90, 3), ["road", "car", "sky"]
        task = iw.tasks.Segmentation(class_names=names)
        found = iw.check(self.model, (images, masks), self.DIM, task=task, progress=False, **FULL)
        predicted = self.model(0.7 * torch.tensor(images)[:, None] / 255).argmax(1).numpy()
        assert sorted(found.slices.slice) == sorted(names)
        for row in found.slices.itertuples():
            code = names.index(row.slice)
            pairs = [
                (m.ravel() == code, p.ravel() == code)
                for m, p in zip(masks, predicted, strict=True)
            ]
            ious = [jaccard_score(*pair) for pair in pairs if pair[0].any()]
            assert (row.images, row.score) == (len(ious), pytest.approx(np.mean(ious)))
            assert f"class {row.slice} " in str(found)

    def test_a_rare_defect_is_found_among_the_masks_beyond_the_sample(self):
        images, masks = self.data(3000, 100)
        masks[masks == 1], images[images > 200] = 0, 40
        found = iw.check(self.model, (images, masks), self.DIM, 0.05, samples=300, progress=False)
        assert found.reason.startswith("The class 2 loses 100 points")
        assert "mostly called class 0" in found.reason

    def test_names_must_fit_the_model(self):
        with pytest.raises(ValueError, match="class_names has 2 names, and the model has 3"):
            iw.check(
                self.model, self.data(9, 1), task=iw.tasks.Segmentation(class_names=["a", "b"])
            )


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_slice_that_only_the_new_model_loses_is_found_against_a_baseline(is_saved, tmp_path):
    labels = rare(20_000, 500)
    answers = items(labels, labels == 2)[0]
    data, new = (
        (np.hstack([answers, np.tile(labels[:, None], 4)]).astype(np.float32), labels),
        model_of(3),
    )

    def old(rows):
        return new(rows[:, 4:])

    baseline = old
    if is_saved:
        audit(data, model=old, **FULL).save(baseline := tmp_path / "old.iwa")
    found = audit(data, baseline=baseline)
    assert found.label == "outside"
    assert found.reason.startswith("Under wear, the class 2 loses 100 points to the baseline")
    assert audit(data, model=old, baseline=baseline).label == "within"


def test_a_saved_baseline_is_refused_if_an_image_of_a_slice_has_changed():
    data = items(rare(20_000, 500), False)
    earlier = audit(data, **FULL)
    data[0][earlier._findings.all_indices[-1], 1] = 1
    with pytest.raises(ValueError, match="other images"):
        audit(data, baseline=earlier)


def test_every_form_of_an_audit_shows_the_slice(tmp_path):
    made = audit(TUMOURS, 0.05, by={"<b>|site": TUMOURS[1] % 2})
    made.save(tmp_path / "audit")
    for found in (made, iw.load(tmp_path / "audit")):
        assert str(found).startswith("outside: Under wear, the class 2 loses 100 points")
        assert found.table().worst_slice[0] == "class 2"
        assert found.scalars()["wear/worst_slice_drop"] == 1
        assert "| wear | class 2 |" in as_markdown(found._findings, found._answers)
        answer = json.loads(json.dumps(as_json(found._findings, found._answers), allow_nan=False))
        assert answer["slices"] == found.slices.to_dict("records") == made.slices.to_dict("records")
        (table,) = (axes.tables[0] for axes in found["wear"].plot().axes if axes.tables)
        assert table[1, 0].get_text().get_text().strip() == "class 2"
        assert "<b>|" not in found["wear"]._repr_html_()


def test_a_result_keeps_its_slices_in_a_file_and_shows_them(tmp_path):
    made = analyze(TUMOURS, by={"site": np.arange(2000) % 4})
    made.save(tmp_path / "result")
    loaded = iw.load(tmp_path / "result")
    assert loaded.check(0.05, confidence=0.9).slices.equals(made.check(0.05, confidence=0.9).slices)
    assert "the class 2 loses 100 points" in str(loaded).splitlines()[0]
    assert "site 0" in str(loaded)


@pytest.mark.parametrize("share", [0.3, 1])
def test_a_survey_gives_the_checks_label_at_any_limit(share):
    labels = rare(2000, 25)
    data = items(labels, (labels == 2) & (np.random.default_rng(0).random(2000) < share))
    result, audited = analyze(data), audit(data, **FULL)._findings
    seen = set()
    for drops, limit in product(
        (drops_of_analysis(result._findings), drops_of_audit(audited)), np.arange(0, 0.95, 0.03)
    ):
        seen.add(label := result.check(limit).label)
        assert WorstDrop.of_all(drops.values()).label(limit) == label
    assert len(seen) == 3


def test_the_command_takes_a_column_or_a_function_and_skips_broken_extras(
    tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    lines, random = ["file,label,Camera"], np.random.default_rng(0)
    for index in range(600):
        label, is_dim = index % 2, index % 20 == 1
        level = 60 if label == 0 else 160 if is_dim else 230
        Image.fromarray((level + random.integers(0, 9, (8, 8))).astype(np.uint8)).save(
            f"{index}.png"
        )
        lines.append(f"{index}.png,{label},{'old' if is_dim else 'new'}")
    (tmp_path / "table.csv").write_text("\n".join(lines))
    for index in range(1, 600, 100):
        (tmp_path / f"{index}.png").write_bytes(b"broken")
    (tmp_path / "sliced.py").write_text(
        "model = lambda x: x.mean((2, 3)) - 0.5\nage = lambda path: int(path.stem) % 20 == 1"
    )
    command = "check sliced.py:model table.csv --transform brightness --values 0.7 1 --quiet"
    command = [*command.split(), "--max-drop", "0.2", "--skip-broken", "--samples", "100"]
    assert main(command) == 0
    assert "name it in --by" in capsys.readouterr().out
    assert main([*command, "--by", "camera"]) == 1
    assert capsys.readouterr().out.startswith("outside: The slice camera = old loses 100 points")
    assert main([*command, "--by", "sliced.py:age"]) == 1
    assert main([*command, "--by", "camera", "--max-slice-drop", "1"]) == 0
    assert main([*command, "--by", "lens"]) == 2
    assert "Its columns are 'file', 'label', 'Camera'" in capsys.readouterr().err


def test_a_within_names_a_slice_that_looks_worse_than_it_can_be_shown_to_be():
    labels = rare(2000, 50)
    found = check(items(labels, np.arange(2000) % 350 == 0), **FULL)
    assert found.label == "within"
    assert "though class 2 may, with 15 points at" in found.reason


def test_a_large_slice_just_beyond_its_limit_is_in_doubt():
    labels, speakers = np.arange(1500) % 2, np.arange(1500) // 250
    found = check(items(labels, np.arange(1500) < 63), 0.1, by={"speaker": speakers})
    assert (found.label, found.safe_range) == ("inconclusive", None)
    assert found.reason.startswith("The slice speaker = 0 loses 25 points")
    assert found.slices.label[0] == "in doubt"


def test_a_within_names_a_class_that_had_nothing_to_lose():
    rows, labels = items(rare(2000, 50), False)
    rows[labels == 2] -= 1
    found = check((rows, labels))
    assert found.label == "within" and "class 2 had no more than that to lose" in found.reason
