"""Retrieval against a few lines of plain torch."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize

import invwidgets as iw
from invwidgets.cli import main
from invwidgets.models.wrapper import HEADLESS_ATTRIBUTE
from invwidgets.tasks import gallery as galleries
from tests.checks.helpers import as_batch, check, full_check, in_data_order, transformed
from tests.engine.models import Centered, embedder, things

IMAGES, LABELS = things()
DIM = iw.brightness(values=[0.5, 0.75, 1])


def plain(images, labels, top_k=1, gallery=None):
    """Whether each image finds its label at each value, (τ, n)."""
    searched, theirs = gallery or (images, labels)
    found = []
    for batch in transformed(images, DIM):
        cosines = normalize(embedder(batch)) @ normalize(embedder(as_batch(searched))).T
        cosines[torch.tensor((images[:, None] == searched).all((2, 3)))] = -2
        found.append((theirs[cosines.topk(top_k).indices] == labels[:, None]).any(1))
    return np.array(found)


@pytest.mark.parametrize("top_k", [1, 3])
def test_scores_are_those_of_plain_torch_in_any_blocks(top_k, monkeypatch):
    monkeypatch.setattr(galleries, "_BLOCK_VALUES", 256 * 50)
    answer = full_check(embedder, (IMAGES, LABELS), DIM, task="retrieval", top_k=top_k)
    expected = plain(IMAGES, LABELS, top_k)
    np.testing.assert_array_equal(in_data_order(answer), expected)
    assert expected[0].mean() < expected[2].mean() - 0.15
    assert "gallery of 240" in answer.reason and set(answer.slices.by) == {"class"}


def test_a_copy_is_no_find_and_an_image_alone_in_its_class_is_searched_but_not_scored():
    lone, _ = things(30, 1, seed=5)
    lone[-1] = 60  # It attracts dim images.
    images = np.concatenate([IMAGES, lone, lone[:10]])
    labels = np.concatenate([LABELS, 100 + np.arange(30), 100 + np.arange(10)])
    answer = full_check(embedder, (images, labels), DIM, task="retrieval")
    assert sorted(answer.indices) == list(range(240))
    searched = np.r_[:240, 250:270]
    expected = plain(IMAGES, LABELS, gallery=(images[searched], labels[searched]))
    np.testing.assert_array_equal(in_data_order(answer), expected)
    assert (expected != plain(IMAGES, LABELS)).any()
    assert any("40 of 280 images are not scored" in note for note in answer.notes)


def test_a_separate_gallery_is_matched_by_the_names_of_its_labels():
    names = np.array([f"thing {label}" for label in LABELS])
    is_query = (np.arange(240) % 3 == 0) & (LABELS >= 5)
    is_searched = (np.arange(240) % 3 > 0) & (LABELS < 38)
    gallery = IMAGES[is_searched], names[is_searched]
    task = iw.tasks.Retrieval(gallery=gallery)
    answer = full_check(embedder, (IMAGES[is_query], names[is_query]), DIM, task=task)
    is_scored = is_query & (LABELS < 38)
    expected = plain(IMAGES[is_scored], names[is_scored], gallery=gallery)
    np.testing.assert_array_equal(in_data_order(answer), expected)
    assert "separate gallery of 152" in answer.description


def test_a_baseline_with_another_gallery_is_refused():
    def audit(part, **options):
        task = iw.tasks.Retrieval(gallery=(IMAGES[part::3], LABELS[part::3]))
        data = IMAGES[::3], LABELS[::3]
        return iw.audit(embedder, data, [DIM], task=task, progress=False, **options)

    earlier = audit(1, stop_early=False)
    assert not audit(1, baseline=earlier).table().gain.any()
    with pytest.raises(ValueError, match="gallery= is another"):
        audit(2, baseline=earlier)


def test_a_saved_baseline_of_a_part_of_the_data_has_the_same_gallery():
    lone = things(30, 1, seed=5)[0]
    data = np.concatenate([IMAGES, lone]), np.concatenate([LABELS, 100 + np.arange(30)])
    options = {"task": "retrieval", "samples": 100, "progress": False, "stop_early": False}
    earlier = iw.audit(embedder, data, [DIM], **options)
    again = iw.audit(embedder, data, [DIM], earlier, **options)
    assert again.description == earlier.description
    np.testing.assert_array_equal(again["brightness"].scores, earlier["brightness"].scores)


@pytest.mark.parametrize(
    ("data", "task", "message"),
    [
        (IMAGES, "retrieval", "needs each image's label"),
        ((IMAGES, np.arange(240)), "retrieval", "nothing to find"),
        ((IMAGES, LABELS), iw.tasks.Retrieval(gallery=IMAGES), "gallery needs labels"),
        ((IMAGES, LABELS), iw.tasks.Retrieval(gallery=(IMAGES, LABELS + 50)), "such as '50'"),
        ((IMAGES, LABELS), iw.tasks.Retrieval(top_k=240), "Lower top_k"),
    ],
)
def test_what_cannot_be_searched_is_refused(data, task, message):
    with pytest.raises(ValueError, match=message):
        check(embedder, data, DIM, task=task)


def test_labels_that_say_nothing_are_never_within():
    shuffled = np.random.default_rng(0).permutation(LABELS)
    answer = check(embedder, (IMAGES, shuffled), DIM, 0.02, task="retrieval")
    assert answer.label == "inconclusive" and "chance" in answer.reason


def test_auto_takes_retrieval_where_the_labels_of_a_headless_model_have_several_images():
    vars(model := Centered())[HEADLESS_ATTRIBUTE] = True
    kinds = (IMAGES, LABELS), (IMAGES, np.arange(240)), IMAGES
    assert [check(model, data, DIM).task for data in kinds] == ["retrieval", *["embedding"] * 2]


def test_the_easier_task_says_so_and_gives_retrievals_loss(tmp_path):
    data, expected = (IMAGES, LABELS), plain(IMAGES, LABELS).mean(1)
    told = f"goes from {100 * expected[2]:.0f} % to {100 * expected[0]:.0f} % under brightness"
    audit = iw.audit(embedder, data, [DIM], task="embedding", stop_early=False, progress=False)
    audit.save(tmp_path / "audit")
    result = iw.analyze(embedder, data, DIM, task="embedding", progress=False)
    for words in (audit["brightness"].reason, iw.load(tmp_path / "audit").reason, repr(result)):
        assert "only looks for each image's own original" in words and told in words
    assert "another image" not in check(embedder, IMAGES, DIM, task="embedding").reason


def test_the_few_images_that_attract_the_misses_are_named():
    images = IMAGES.copy()
    images[7] = 60
    answer = full_check(embedder, (images, LABELS), DIM, task="retrieval")
    assert "of the gallery's 240 images: image 7." in answer.reason
    noise = full_check(embedder, (IMAGES, LABELS), iw.noise(0, 0.4, 2), task="retrieval")
    assert noise.label == "outside" and "land on" not in noise.reason


def test_the_command_takes_a_gallery(tmp_path, capsys):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        path = tmp_path / ("gallery" if index % 3 else "queries") / f"k{label}" / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    command = f"check tests/engine/models.py:Centered {tmp_path}/queries --task retrieval "
    command += f"--gallery {tmp_path}/gallery --transform brightness --range 0.4 1 --steps 2"
    assert main(command.split()) == 1
    assert "separate gallery of 160 images" in capsys.readouterr().out


def test_a_preview_of_many_labels_takes_images_that_have_a_match():
    preview = iw.preview(embedder, things(5000, 2), task="retrieval", samples=10_000)
    assert preview.problems == [] and preview.reference_score > 0.5
    assert not any("not scored" in note for note in preview.notes)
