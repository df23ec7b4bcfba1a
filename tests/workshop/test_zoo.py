import gzip
import hashlib
import http.server
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import invwidgets as iw
from invwidgets.data import fashion as fashion_mnist
from invwidgets.models.families import FAMILIES
from invwidgets.models.names import Recipe
from invwidgets.workshop.gallery.model_grid import short_names
from invwidgets.workshop.gallery.table import column_titles
from invwidgets.workshop.zoo import training
from invwidgets.workshop.zoo.catalog import RECIPES_FILE, zoo_entries
from scripts.repository.labels import Label
from scripts.repository.plan import FAULTS, draw


@pytest.fixture(scope="module")
def table():
    return iw.load_survey().table()


def test_every_planned_model_is_shipped_with_its_result(table):
    assert list(zoo_entries().values()) == draw(1, 200)
    assert table.name.tolist() == list(zoo_entries())
    assert "error" not in table
    assert set(table.family) == set(FAMILIES)
    assert set(table.fault) == {"none", *FAULTS}
    assert sum(path.stat().st_size for path in RECIPES_FILE.parent.glob("*.*")) < 10e6


def test_the_mix_of_labels(table):
    for _, models in table.groupby("transform"):
        judged = models[models.computed_label != "near chance"]
        assert len(models) == 200
        assert (judged.computed_label.value_counts()[["invariant", "variant"]] >= 60).all()
        assert judged.computed_loss.between(0.02, 0.1).sum() >= 40
        assert ((judged.computed_loss > 0.05) == (judged.computed_label == "variant")).all()
        # The label's images are others than the analysis's, so the two agree only roughly.
        gap = judged.computed_loss - (1 - judged.worst_accuracy / judged.accuracy)
        assert 0 < gap.abs().median() < 0.02


def test_labels():
    assert Label.of(np.array([0.77, 0.8, 0.9])).name == "invariant"
    assert Label.of(np.array([0.75, 0.8, 0.9])).name == "variant"
    assert Label.of(np.array([0.1, 0.11, 0.1])).name == "near chance"


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_learns_from_its_seed_alone(family, fashion):
    images, labels = torch.tensor(fashion[0])[:, None], torch.tensor(fashion[1])
    recipe = Recipe(
        "", family=family, width=8, features=32, epochs=8, batch_size=57, learning_rate=0.02
    )
    state = torch.get_rng_state()
    first, again = (training.train(recipe, images, labels) for _ in range(2))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first.head.weight, again.head.weight)
    assert (first(images / 255).argmax(1) == labels).float().mean() > 0.5


def test_the_faults():
    generator, plain = torch.Generator().manual_seed(0), Recipe("")
    labels = torch.arange(10_000) % 10

    def spoiled(**faults):
        return training._training_set(labels, labels, replace(plain, **faults), generator)

    assert len(spoiled(images=300)[1]) == 300
    assert 5 < (spoiled(thinned=3)[1] == 3).sum() < 40
    assert torch.ne(*spoiled(label_noise=0.4)).float().mean() == pytest.approx(0.36, abs=0.02)
    gapped = replace(plain, brightness=(0.2, 1.8), gap=(0.6, 1.2))
    factors = 2 * training._augmented(torch.full((5000, 1, 1, 1), 0.5), gapped, generator)
    np.testing.assert_allclose(
        np.histogram(factors, [0.2, 0.6, 1.2, 1.8])[0], [2000, 0, 3000], rtol=0.05
    )


@pytest.fixture
def served(fashion, tmp_path, monkeypatch):
    """A server with a small stand-in for the training files, whose checksums are taken as right."""
    contents = (bytes(16) + fashion[0].tobytes(), bytes(8) + fashion[1].astype(np.uint8).tobytes())
    for name, content in zip(fashion_mnist.split_files("train"), contents, strict=True):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(content))
        monkeypatch.setitem(fashion_mnist.FILES, name, hashlib.sha256(content).hexdigest())
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(training, "SOURCE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(fashion_mnist, "DEBIAN_FOLDER", tmp_path / "absent")
        yield tmp_path
        server.shutdown()


def test_a_model_is_rebuilt_from_a_folder_or_one_download(served):
    threads = torch.get_num_threads()
    with torch.no_grad():
        from_folder = iw.repository_model("rotation-000", served)
    downloaded = iw.repository_model("rotation-000")
    for path in served.glob("*.gz"):
        path.unlink()
    for model in (downloaded, iw.repository_model("rotation-000")):
        assert torch.equal(model.head.weight, from_folder.head.weight)
    assert torch.get_num_threads() == threads
    with pytest.raises(FileNotFoundError, match="Name a folder"):
        iw.repository_model("rotation-000", served)
    with pytest.raises(ValueError, match="Did you mean"):
        iw.repository_model("rotation-0")


def test_a_wrong_checksum_is_refused_and_not_kept(served, cache):
    next(served.glob("train-images*")).write_bytes(gzip.compress(b"something else"))
    with pytest.raises(OSError, match="checksum"):
        iw.repository_model("rotation-000")
    assert not list(cache.rglob("*.gz"))
    with pytest.raises(ValueError, match="checksum"):
        iw.repository_model("rotation-000", served)


def test_the_gallery_filters_and_sorts_as_the_table_does(table):
    filters = {"transform": "scaling", "family": "pooled", "width": (12, 16)}
    gallery = iw.gallery(filters=filters, sort="computed_loss", descending=True, x="fault")
    wanted = table.query("transform == 'scaling' and family == 'pooled' and 12 <= width <= 16")
    assert (
        gallery.shown
        == wanted.sort_values("computed_loss", ascending=False, kind="stable").name.tolist()
    )
    assert gallery.selected == gallery.shown[0]
    gallery.filters = {"width": (1, 2)}
    assert gallery.shown == []
    for trait, value in (("filters", {"famly": "x"}), ("sort", "size"), ("selected", "nobody")):
        with pytest.raises(ValueError, match="Choose from"):
            setattr(gallery, trait, value)
    gallery.close()


@pytest.mark.slow
def test_the_gallery_opens_without_the_slow_imports():
    code = "import sys, invwidgets as iw; iw.gallery()\n"
    code += "assert not {'torch', 'pandas', 'matplotlib', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_the_gallery_shows_every_filter_in_words_and_can_remove_each():
    filters = {"worst_accuracy": (0.5, 0.75), "width": 12, "name": "rotation-042"}
    gallery = iw.gallery(filters=filters)
    buttons = gallery._filters._removers
    captions = ["accuracy at worst: 50 % to 75 %", "network width: 12", "name: rotation-042"]
    assert [button.description for button in buttons.children] == captions
    buttons.children[0].click()
    assert (gallery.shown, len(buttons.children)) == (["rotation-042"], 2)
    assert not [title for title in gallery._table.titles.values() if "_" in title]
    gallery.close()


def test_users_columns_keep_their_meaning_and_stay_apart():
    titles = column_titles(["width", "worst_accuracy", "drop_rate", "a_b", "a b"])
    assert list(titles.values()) == ["width", "accuracy at worst", "drop rate", "a_b", "a b"]


def test_tiles_show_the_part_of_long_names_that_differs():
    names = [f"epoch={at}-step={30 * at}-val_loss={max(0, 11 - at):.2f}.ckpt" for at in (9, 12, 13)]
    assert short_names(names) == ["epoch=9", "epoch=12", "epoch=13"]
    runs = [f"runs/lr={rate}/seed={seed}/best.pt" for rate in (0.1, 0.2) for seed in (0, 1)]
    assert short_names(runs)[:2] == ["lr=0.1-seed=0", "lr=0.1-seed=1"]
    assert short_names(["resnet-20", "vgg-16"]) == ["resnet-20", "vgg-16"]


def test_a_filter_closes_a_model_that_it_leaves_out_and_no_name_is_printed_twice():
    gallery = iw.gallery(selected="rotation-178", sort="name")
    assert set(gallery._models.listing["captions"]) == {""}
    gallery.filters = {"transform": "rotation"}
    assert gallery.selected == "rotation-178"
    gallery.filters = {"transform": "scaling"}
    assert gallery.selected == gallery.shown[0] and gallery.selected.startswith("scaling")
    gallery.filters = {"accuracy": (0, 0.001)}
    assert (gallery.selected, gallery._grid.cards) == (None, [])
    gallery.close()
