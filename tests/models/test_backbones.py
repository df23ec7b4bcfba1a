"""Pretrained models, held against their own libraries' preprocessing."""

import json
import re
import subprocess
import sys
from importlib import import_module

import nbformat
import numpy as np
import pytest
import torch
from nbclient import NotebookClient
from PIL import Image
from sklearn.linear_model import LogisticRegression

import invwidgets as iw
from scripts.photos import write_photos
from tests.engine.models import discs
from tests.helpers import quietly

pytestmark = [pytest.mark.backbones, pytest.mark.slow]

RESNET = "resnet18.a1_in1k"
TILT = iw.rotation(0, 5, 2)
COUNT = 10  # the fewest that an analysis of four classes takes


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), COUNT)


@pytest.fixture(scope="module")
def timm():
    return import_module("timm")


@pytest.fixture(scope="module")
def resnet(timm):
    return timm.create_model(RESNET, pretrained=True).eval()


def preprocessed(model, pictures):
    """By timm's own preprocessing for `model`."""
    data = import_module("timm.data")
    preprocess = data.create_transform(**data.resolve_model_data_config(model))
    return torch.stack([preprocess(picture) for picture in pictures])


def opened(photos, result):
    paths = sorted(photos.glob("*/*"))
    return [Image.open(paths[index]) for index in result.indices]


def ours(model, photos, field=lambda output: output, **options):
    """The result, and what the model put out for its untransformed images."""
    outputs = []
    hook = model.register_forward_hook(lambda *call: outputs.append(field(call[2]).clone()))
    result = quietly(model, photos, TILT, cache=False, **options)
    hook.remove()
    # Trial passes come first, then the untransformed images, and last the turned ones.
    return result, torch.cat(outputs)[-2 * COUNT : -COUNT]


def assert_agree(outputs, expected):
    np.testing.assert_allclose(outputs, expected, atol=1e-4 * expected.abs().max())


@torch.no_grad()
def test_timm(resnet, photos):
    result, logits = ours(resnet, photos)
    assert_agree(logits, resnet(preprocessed(resnet, opened(photos, result))))
    by_name = quietly(f"timm:{RESNET}", photos, TILT)
    np.testing.assert_allclose(by_name.cka(), result.cka(), atol=1e-6)
    assert by_name.layer == "the input of 'fc'"


@pytest.mark.parametrize(
    ("name", "kind", "field"),
    [
        ("microsoft/resnet-50", "AutoModelForImageClassification", "logits"),
        ("google/vit-base-patch16-224", "AutoModelForImageClassification", "logits"),
        ("facebook/dinov2-small", "AutoModel", "pooler_output"),
    ],
)
@torch.no_grad()
def test_transformers(photos, name, kind, field):
    transformers = import_module("transformers")
    model = getattr(transformers, kind).from_pretrained(name)
    result, outputs = ours(model, photos, lambda output: output[field])
    # The default backend resizes tensors, which rounds a few pixels otherwise than Pillow does.
    for backend, tolerance in (("pil", 1e-4), ("torchvision", 0.02)):
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend=backend)
        expected = model(**processor(opened(photos, result), return_tensors="pt"))[field]
        np.testing.assert_allclose(outputs, expected, atol=tolerance * expected.abs().max())
    by_name = quietly(f"hf:{name}", photos, TILT)
    np.testing.assert_allclose(by_name.cka(), result.cka(), atol=1e-6)
    assert ("own head" in by_name.behavior.source) == (field == "logits")


@torch.no_grad()
def test_torchvision(resnet, photos, tmp_path, monkeypatch):
    """Its cache is given timm's ResNet-18, so that the tests need only one hub."""
    models = import_module("torchvision.models")
    weights = models.ResNet18_Weights.DEFAULT
    cached = tmp_path / "hub" / "checkpoints" / weights.url.rpartition("/")[2]
    cached.parent.mkdir(parents=True)
    torch.save(resnet.state_dict(), cached)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    model = models.resnet18(weights=weights).eval()
    result, logits = ours(model, photos)
    expected = model(torch.stack([weights.transforms()(each) for each in opened(photos, result)]))
    assert_agree(logits, expected)
    assert_agree(ours(model, photos, preprocess=weights.transforms())[1], expected)
    by_name = quietly("torchvision:resnet18", photos, TILT)
    np.testing.assert_allclose(by_name.cka(), result.cka(), atol=1e-6)


@torch.no_grad()
def test_large_photos_decoded_at_a_fraction_keep_their_logits(resnet, tmp_path):
    photos = write_photos(tmp_path, COUNT, long_side=4032, grain=12)
    result, logits = ours(resnet, photos)
    expected = resnet(preprocessed(resnet, opened(photos, result)))
    np.testing.assert_allclose(logits, expected, atol=0.02 * expected.abs().max())


def test_folders_are_matched_to_imagenet_by_name(timm):
    skimage = import_module("skimage.data")
    scenes = [Image.fromarray(read()) for read in (skimage.chelsea, skimage.coffee)] * 6
    data = scenes, ["cat", "espresso"] * 6
    assert "no class called 'cat'" in " ".join(quietly(f"timm:{RESNET}", data, TILT).notes)
    head_classes = {"cat": ["tabby", "tiger cat", "Egyptian cat"], "espresso": "espresso"}
    assert (
        quietly(f"timm:{RESNET}", data, TILT, head_classes=head_classes).behavior.reference_accuracy
        == 1
    )


def test_the_explorer_lists_a_backbones_layers_with_their_shapes(photos, explore):
    explorer = explore("hf:facebook/dinov2-small", photos, sweep=TILT, samples=None)
    assert "pooler_output" in explorer.wait().layer
    layers = explorer._controls.inputs.widgets["layer"]
    layers.label = "encoder.layer.5  (257 × 384)"
    assert explorer.wait().layer == "the output of 'encoder.layer.5', mean over tokens"


@pytest.mark.parametrize("name", ["timm:resnet1", "torchvision:resnet1"])
def test_an_unknown_name_suggests_known_ones(photos, name):
    with pytest.raises(ValueError, match="Did you mean 'resnet1"):
        quietly(name, photos)


def test_the_manuals_job_from_a_notebook_and_from_the_command_line(timm, tmp_path, request):
    photos = write_photos(tmp_path / "photos", 16)
    model = timm.create_model(RESNET, pretrained=True, num_classes=4).eval()
    with torch.no_grad():
        batch = preprocessed(model, map(Image.open, sorted(photos.glob("*/*"))))
        features = model.forward_head(model.forward_features(batch), pre_logits=True)
        head = LogisticRegression().fit(features, np.arange(16) // 4)
        model.fc.weight[:], model.fc.bias[:] = map(torch.tensor, (head.coef_, head.intercept_))
    torch.save(model.state_dict(), tmp_path / "finetuned.pt")

    manual = (request.config.rootpath / "docs" / "your-model.md").read_text("utf-8")
    manual = manual.partition("## Checkpoints")[2]
    code, command = (manual.split(f"```{kind}\n")[1].split("```")[0] for kind in ("python", "sh"))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    printed = "".join(
        each.text for each in notebook.cells[0].outputs if each.get("name") == "stdout"
    )
    assert printed.startswith("inconclusive: Right on 100 % of 16 images.")
    assert (tmp_path / "report.html").exists()

    arguments = [sys.executable, "-m", *command.replace("\\\n", "").split()]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert json.loads(done.stdout)["check"]["reason"] in printed
    assert iw.load(tmp_path / "result").behavior.reference_accuracy == 1


@pytest.mark.parametrize(
    ("name", "block", "count"),
    [
        ("timm:resnet18.a1_in1k", r"layer\d\.\d", 8),
        ("hf:microsoft/resnet-50", r".*layers\.\d+", 16),
        ("hf:facebook/dinov2-small", r".*layers?\.\d+", 12),
    ],
)
def test_the_depth_profile_finds_every_block(name, block, count, folder):
    found = iw.depth_profile(name, folder, iw.rotation(0, 30, 2), samples=12, progress=False)
    assert sum(bool(re.fullmatch(block, layer)) for layer in found.layers) == count
    np.testing.assert_allclose(found.matrix[:, 0], 1, atol=1e-5)
    assert found.matrix[-1, 1] < 0.99


def test_a_named_segmenter_keeps_its_head_in_an_analysis(tmp_path):
    transformers = import_module("transformers")
    torch.manual_seed(0)
    ones = dict.fromkeys(("depths", "num_attention_heads", "sr_ratios"), (1,) * 4)
    config = transformers.SegformerConfig(
        hidden_sizes=[8, 8, 8, 16], decoder_hidden_size=8, num_labels=3, **ones
    )
    transformers.SegformerForSemanticSegmentation(config).save_pretrained(tmp_path)
    transformers.SegformerImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    images = np.random.default_rng(0).random((40, 3, 64, 64), np.float32)
    given = f"hf:{tmp_path}", images, iw.brightness(values=[0.7, 1])
    check = iw.check(*given, task="segmentation", stop_early=False, progress=False)
    result = iw.analyze(*given, task="segmentation", lambdas=2, progress=False)
    assert "3 classes" in check.description and check.drop[0] > 0.02
    np.testing.assert_allclose(result.check().drop, check.drop, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["facebook/detr-resnet-50", "facebook/dinov2-small", "google/vit-base-patch16-224"]
)
def test_a_named_model_gives_what_its_librarys_pipeline_does(name, photos):
    transformers, seen = import_module("transformers"), []
    pictures = [
        Image.open(path).convert("RGB").resize((600, 400))
        for path in sorted(photos.rglob("*.*"))[:2]
    ]

    def keep(outputs, *_):
        seen.append(outputs["logits"] if "logits" in outputs else outputs["pooler_output"])
        return torch.ones(len(seen[-1]))

    found = iw.check(f"hf:{name}", pictures, iw.gamma(values=[1, 1.01]), score=keep, progress=False)
    task = (
        "object-detection"
        if "detr" in name
        else "image-classification"
        if "vit" in name
        else "image-feature-extraction"
    )
    pipeline = transformers.pipeline(task, name, device="cpu")
    for ours, index in zip(seen[0], found.indices, strict=True):
        with torch.no_grad():
            theirs = pipeline.model(pipeline.preprocess(pictures[index])["pixel_values"])
        theirs = (theirs["logits"] if "logits" in theirs else theirs["pooler_output"])[0]
        assert torch.cosine_similarity(ours.flatten(), theirs.flatten(), 0) > 0.999


def test_dinov2_is_searched_by_label_and_its_repair_stays_an_embedding(fashion, tmp_path):
    name, data = "hf:facebook/dinov2-small", tuple(each[:160] for each in fashion)
    sweep, options = iw.blur(values=[0, 2]), {"size": 56, "progress": False}
    result = iw.analyze(name, data, sweep, lambdas=2, **options)
    repair = iw.repair(result, name, data, action="adapt", suite=[], **options)
    assert repair.before.score_name == "recall" and repair.table().change[0] > 0
    repair.save(tmp_path / "adapted.onnx")
    session = import_module("onnxruntime").InferenceSession(tmp_path / "adapted.onnx")
    assert session.run(None, {"images": np.zeros((3, 3, 56, 56), "f4")})[0].shape == (3, 384)
    with pytest.raises(ValueError, match='analyze with task="classification"'):
        iw.repair(result, name, data, action="refit", **options)
    result = iw.analyze(name, data, sweep, lambdas=2, task="classification", **options)
    repair = iw.repair(result, name, data, action="refit", suite=[], **options)
    assert len(repair.classes) == 10 and repair.after.reference_accuracy > 0.5


def test_a_segmenters_refit_is_of_its_main_head_and_not_the_auxiliary_one():
    torchvision = import_module("torchvision")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(
            weights_backbone=None, num_classes=2, aux_loss=True
        ).eval()
    data, options = discs(130), {"size": 48, "preprocess": "none", "progress": False}
    result = iw.analyze(model, data, iw.brightness(values=[0.5, 1]), lambdas=2, **options)
    assert "the input of 'classifier.4'" in result.layer
    new = iw.repair(result, model, data, action="refit", suite=[], **options).model.state_dict()
    changed = {name for name, old in model.state_dict().items() if not old.equal(new[name])}
    assert "classifier.4.bias" in changed and changed <= {
        "classifier.4.weight",
        "classifier.4.bias",
    }
