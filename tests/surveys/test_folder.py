"""What a survey reuses from its folder, what it computes again, and what it refuses."""

import shutil
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import invwidgets as iw
from invwidgets.runtime.files import atomic_write
from invwidgets.surveys import inputs, worker
from invwidgets.surveys.inputs import SurveyInputs
from invwidgets.surveys.records import Record, write_records
from tests.helpers import coarse_pixels, small_net
from tests.surveys.helpers import ROOT, SWEEP

IMAGES = (np.arange(40 * 64).reshape(40, 8, 8) % 251).astype(np.uint8)
ARRAYS = IMAGES, np.arange(40) % 2


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def photos(tmp_path):
    """`ARRAYS` as files."""
    for index, image in enumerate(IMAGES):
        path = tmp_path / "photos" / "ab"[index % 2] / f"{index:02}.pgm"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"P5 8 8 255\n" + image.tobytes())
    return tmp_path / "photos"


@pytest.fixture
def analyzed(surveyed, out, monkeypatch):
    """Runs a survey in `out`, and returns the names of the models that it analyzed."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    names, summarize = [], worker.summarize
    monkeypatch.setattr(worker, "summarize", lambda f: names.append(f.info.model) or summarize(f))

    def survey(*arguments, **options):
        names.clear()
        assert not surveyed(*arguments, folder=out, **options).failures
        return sorted(names)

    return survey


def edit(photo):
    """Change one pixel, and keep the file's size."""
    content = bytearray(photo.read_bytes())
    content[-1] ^= 1
    photo.write_bytes(content)


def save_weights(path, shift=0):
    torch.save({k: v + shift for k, v in small_net().state_dict().items()}, path)


def notebook(source):
    names = {"__name__": "__main__", "coarse_pixels": coarse_pixels, "np": np}
    exec(source, names)
    return names


def test_every_usual_suffix_of_a_checkpoint_is_taken(analyzed, folder, tmp_path):
    (weights := tmp_path / "weights").mkdir()
    for name in (names := ["a.pth.tar", "b.th"]):
        save_weights(weights / name)
    assert analyzed(weights, folder, architecture=small_net) == names


def test_only_new_and_changed_models_are_analyzed_again(analyzed, folder, out, tmp_path):
    weights = tmp_path / "weights"
    weights.mkdir()
    for name in ("a.pt", "b.pt", "c.pth"):
        save_weights(weights / name)
    assert len(analyzed(weights, folder, architecture=small_net, cache_key="1")) == 3
    save_weights(weights / "b.pt", 0.01)
    save_weights(weights / "d.pt")
    next(out.glob("c-*.iws")).write_bytes(b"PK\x03\x04 cut short")
    assert analyzed(weights, folder, architecture=small_net, cache_key="1") == [
        "b.pt",
        "c.pth",
        "d.pt",
    ]
    for change, cause in (
        ({"sweep": iw.scaling(steps=3)}, "another sweep"),
        ({"seed": 1}, "options"),
    ):
        with pytest.raises(ValueError, match=cause):
            analyzed(["untrained"], folder, **change)


def test_a_damaged_result_is_computed_again(analyzed, out):
    analyzed(["untrained"])
    (file,) = out.glob("*.iw")
    whole = file.read_bytes()
    middle = len(whole) // 2
    for damaged in (whole[:middle], b"", whole[:middle] + bytes(200) + whole[middle + 200 :]):
        assert analyzed(["untrained"]) == []
        file.write_bytes(damaged)
        assert analyzed(["untrained"]) == ["untrained"]


def test_new_metadata_needs_no_analysis(analyzed, out):
    analyzed(["untrained"], metadata={"untrained": {"epochs": 1}})
    assert analyzed(["untrained"], metadata={"untrained": {"epochs": 2}}) == []
    assert iw.load_survey(out).table().epochs.tolist() == [2]


@pytest.mark.parametrize("role", ["preprocess", "sweep"])
def test_a_changed_global_of_shared_code_is_refused(analyzed, role):
    names = notebook("POWER = 1\ndef f(x, value=1): return x ** (POWER * value)")
    options = {role: names["f"] if role == "preprocess" else iw.Sweep(names["f"], [0.5, 2])}
    options["cache_key"] = "1"
    assert analyzed(["untrained"], **options) == ["untrained"]
    assert analyzed(["untrained"], **options) == []
    names["POWER"] = 2
    with pytest.raises(ValueError, match="other code"):
        analyzed(["untrained"], **options)


@pytest.mark.parametrize("role", ["model", "preprocess"])
@pytest.mark.parametrize("cache_key", [None, "gain 1"])
def test_code_that_reads_a_file_is_reused_only_on_a_promise(analyzed, tmp_path, role, cache_key):
    np.save(gain := tmp_path / "gain.npy", 1)
    function = notebook(f"f = lambda x: x[..., :9, :9] * int(np.load({str(gain)!r}))")["f"]
    models, options = {"f": function}, {"cache_key": cache_key}
    if role == "preprocess":
        models, options["preprocess"] = {"f": coarse_pixels}, function
    analyzed(models, **options)
    assert analyzed(models, **options) == ([] if cache_key else ["f"])


NETS = """
import torch
from dataclasses import replace
from pathlib import Path
from survey_test_layers import finish
from tests.helpers import small_net

def build():
    net = small_net()
    net.load_state_dict(torch.load(Path(__file__).with_name("own.pt")))
    net.register_forward_pre_hook(finish)
    return net
"""


def test_a_python_file_is_run_anew_unless_a_key_vouches_for_it(analyzed, out, tmp_path):
    def matrix():
        return iw.load_survey(out).result("nets.py:build").matrix()

    (tmp_path / "nets.py").write_text(NETS)
    neighbor, models = tmp_path / "survey_test_layers.py", [f"{tmp_path}/nets.py:build"]
    neighbor.write_text("finish = lambda module, inputs: inputs[0]")
    save_weights(tmp_path / "own.pt")
    analyzed(models)
    before = matrix()
    neighbor.write_text("finish = lambda module, inputs: inputs[0].sqrt()")
    with pytest.warns(UserWarning, match="computed again.*cache_key"):
        assert analyzed(models) == ["nets.py:build"]
    assert not np.allclose(matrix(), before)
    assert [len(analyzed(models, cache_key=key)) for key in "aab"] == [1, 0, 1]


def test_a_task_left_on_the_cluster_is_not_taken_if_its_model_may_have_changed(
    analyzed, client, tmp_path, monkeypatch
):
    file, models = tmp_path / "left.py", [f"{tmp_path}/left.py:f"]
    file.write_text("f = lambda x: x[:, 0, 14, 8:20]")
    with monkeypatch.context() as killed:
        killed.setattr(client, "unpublish_dataset", lambda name: None)
        analyzed(models)
    file.write_text("f = lambda x: x[:, 0, 14, 8:20] ** 2")
    assert analyzed(models) == ["left.py:f"]
    assert not client.list_datasets()


def test_an_edited_photo_is_refused_and_a_moved_one_is_not(analyzed, photos, tmp_path):
    assert analyzed(["raw-pixels"], photos, samples=40)
    moved = shutil.copytree(photos, tmp_path / "moved", copy_function=shutil.copyfile)
    assert analyzed(["raw-pixels"], moved, samples=40) == []
    edit(moved / "a" / "02.pgm")
    with pytest.raises(ValueError, match="other images"):
        analyzed(["raw-pixels"], moved, samples=40)


def key(data, **options):
    return SurveyInputs(data, SWEEP, options, 0.01).key


def test_the_key_notices_any_photo(photos, tmp_path):
    keys = {key(photos)}
    for photo in photos.glob("*/*"):
        edit(photo)
        keys.add(key(photos))
    assert len(keys) == 41

    moved = shutil.copytree(photos, tmp_path / "moved")
    here, there = (sorted(root.glob("*/*")) for root in (photos, moved))
    assert key(here) == key(there)
    assert key([*map(Image.open, here)]) == key([*map(Image.open, there)])
    edit(there[1])
    assert key(here) != key(there)
    assert key([*map(Image.open, here)]) != key([*map(Image.open, there)])


def test_of_very_many_photos_the_key_reads_those_that_are_analyzed(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_PHOTOS_HASHED", 10)
    copy = shutil.copytree(folder, tmp_path / "copy")
    result = iw.analyze(coarse_pixels, copy, SWEEP, samples=20, lambdas=2, progress=False)
    files, keys = sorted(copy.glob("*/*")), {key(copy, samples=20)}
    for index in result.indices:
        edit(files[index])
        keys.add(key(copy, samples=20))
    assert len(keys) == 21


def test_options_count_by_their_values():
    assert key(ARRAYS) == key(ARRAYS, seed=0, lambdas=20, layer=None, cache=True, device="cpu")
    assert key(ARRAYS, size=8, lambdas=[1, 2]) == key(ARRAYS, lambdas=(2.0, 1.0), size=(8, 8))
    changes = [{}, {"seed": 1}, {"samples": 30}, {"groups": range(40)}, {"head_classes": [1, 0]}]
    assert len({key(ARRAYS, **change) for change in changes}) == len(changes)


def test_the_key_of_version_3_stays_as_it_is(photos):
    """If this fails, every folder on disk is refused."""
    options = {"seed": 1, "lambdas": [0.1], "size": 8}
    assert [part[:20] for part in key(photos, **options).split()] == [
        "3",
        "options=bad5a9e80012",
        "sweep=860bbf25d026fa",
        "images=f6bf03ab881b3",
        "code=96b30a10c4b43d3",
        "baseline=59fc50d4107",
    ]


@pytest.mark.parametrize("kind", ["analyses", "audits"])
def test_results_under_keys_of_version_2_are_set_aside_whole(analyzed, out, kind):
    shutil.copytree(ROOT / "tests/samples/release-a1b28c0" / f"survey-of-{kind}", out)
    files = contents(out)
    with pytest.warns(UserWarning, match="earlier invwidgets.*version-2"):
        assert analyzed(["untrained"]) == ["untrained"]
    assert contents(out / "version-2") == files
    assert analyzed(["untrained"]) == []


def test_a_replaced_baseline_is_refused(out, tmp_path):
    def save(model):
        iw.audit(model, None, [SWEEP], samples=60, stop_early=False, progress=False).save(file)

    def survey():
        return iw.survey(["untrained"], None, [SWEEP], baseline=file, folder=out, **options)

    file, options = tmp_path / "release.iwa", {"samples": 60, "workers": 1, "progress": False}
    save("untrained")
    before = SurveyInputs(None, [SWEEP], {"baseline": file, "samples": 60}, 0.01).key
    out.mkdir()
    write_records(out / "a-0123456789.iws", [Record("a", None, "failed")], before)
    save("full-rotation")
    with pytest.raises(ValueError, match="another baseline"):
        survey()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.iw*")}


def test_a_failure_never_replaces_a_good_result(analyzed, surveyed, out, tmp_path):
    save_weights(weights := tmp_path / "a.pt")
    analyzed([weights, "untrained"], architecture=small_net, cache_key="1")
    files, good = contents(out), iw.load_survey(out).table()
    with pytest.warns(UserWarning, match="keeps an earlier result for 1"):
        rerun = surveyed([weights, "untrained"], folder=out)
    assert list(rerun.failures) == ["a.pt"]
    assert contents(out) == files
    with pytest.warns(UserWarning, match=r"such as a.pt.*earlier run"):
        loaded = iw.load_survey(out)
    assert loaded.table().last_run.tolist() == ["failed", "done"]
    pd.testing.assert_frame_equal(*(t.drop(columns="last_run") for t in (loaded.table(), good)))
    assert loaded.result("a.pt")
    assert analyzed([weights, "untrained"], architecture=small_net, cache_key="1") == []
    assert set(iw.load_survey(out).table().last_run) == {"done"}


@pytest.mark.parametrize("full_at", [".iw", ".iws"])
def test_a_full_disk_leaves_the_earlier_result(analyzed, out, monkeypatch, full_at):
    analyzed({"a": "untrained"})
    files = contents(out)

    @contextmanager
    def failing(path):
        with atomic_write(path) as file:
            full = mock.Mock(**{"flush.side_effect": OSError("No space left")})
            yield full if path.suffix == full_at else file

    monkeypatch.setattr("invwidgets.surveys.folder.atomic_write", failing)
    with pytest.raises(OSError, match="No space"):
        analyzed({"a": "full-rotation"})
    assert contents(out) == files
    with pytest.warns(UserWarning, match="never got to"):
        assert iw.load_survey(out).table().last_run.tolist() == ["unfinished"]


def test_models_that_a_run_leaves_out_stay_and_are_marked(analyzed, out, tmp_path):
    analyzed(["raw-pixels", "untrained"])
    files = contents(out)
    analyzed(["untrained"])
    assert contents(out) == files
    iw.load_survey(out).save(tmp_path / "file")
    for survey in map(iw.load_survey, (out, tmp_path / "file")):
        assert survey.table().last_run.tolist() == ["left out", "done"]
        assert "1 from an earlier run" in repr(survey)
        assert iw.gallery(survey, filters={"last_run": "done"}).shown == ["untrained"]
    analyzed(["untrained"], metadata={"untrained": {"last_run": "Monday"}})
    row = iw.load_survey(out).table().iloc[1]
    assert (row.last_run, row.invwidgets_last_run) == ("Monday", "done")


def test_the_samples_of_the_last_run_open(out):
    samples = ROOT / "tests" / "samples"
    assert iw.load_survey(samples / "survey-v3.iws").table().last_run.tolist() == [
        "left out",
        "done",
    ]
    shutil.copytree(samples / "release-0.1.0" / "survey", out)
    assert "last_run" not in iw.load_survey(out).table()
    shutil.copy(samples / "survey-run-v1.json", out / "survey-run-9.json")
    assert iw.load_survey(out).table().last_run.tolist() == ["left out", "done"]
    (out / "survey-run-10.json").write_text("{")
    with pytest.raises(ValueError, match=r"10\.json is damaged"):
        iw.load_survey(out)


def test_the_sample_of_version_4_opens_with_its_slices():
    survey = iw.load_survey(ROOT / "tests" / "samples" / "survey-v4.iws")
    assert [survey.table(limit).check[0] for limit in (0.05, 0.95)] == ["outside", "within"]
    assert survey.table().drop_wear[0] == 0.02
