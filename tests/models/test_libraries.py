"""What trial passes settle about models of timm, torchvision and transformers."""

import warnings
from importlib import import_module

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import invwidgets as iw
from invwidgets.models.loading import load_model
from scripts.photos import write_photos
from tests.checks.helpers import check, full_check
from tests.helpers import quietly

pytestmark = [pytest.mark.backbones, pytest.mark.slow]

TILT = iw.rotation(0, 5, 2)
SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2}
SMALL_VIT = SMALL | {"image_size": 32, "patch_size": 8}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), 12)


@pytest.fixture
def hf():
    return import_module("transformers")


@pytest.fixture
def vision():
    return import_module("torchvision")


def assert_gets(model, photos, recipe, atol=1e-5, **options):
    """The untransformed outputs are those for the library's own `recipe`."""
    seen = []

    def keep(outputs, reference, _):
        seen.append(getattr(reference, "pooler_output", reference))
        return torch.ones(len(seen[-1]))

    indices = full_check(model, photos, TILT, score=keep, samples=4, **options).indices
    files = sorted(photos.glob("*/*"))
    with torch.no_grad():
        expected = model(torch.stack([recipe(Image.open(files[at])) for at in indices]))
    expected = getattr(expected, "pooler_output", expected)
    np.testing.assert_allclose(seen[0], expected, atol=atol * expected.abs().max())


def test_a_pooler_is_no_head(hf, photos, tmp_path):
    hf.ViTModel(hf.ViTConfig(**SMALL_VIT)).save_pretrained(tmp_path)
    hf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    assert check(f"hf:{tmp_path}", photos).task == "embedding"
    assert "own head" not in quietly(f"hf:{tmp_path}", photos, lambdas=2).behavior.source


def test_clip_is_its_image_tower_with_its_recipe(hf, photos, tmp_path):
    hf.CLIPModel(hf.CLIPConfig(text_config=SMALL, vision_config=SMALL_VIT)).save_pretrained(
        tmp_path
    )
    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    processor = hf.CLIPImageProcessor(**sizes)
    processor.save_pretrained(tmp_path)
    model = hf.CLIPModel.from_pretrained(tmp_path)
    assert_gets(
        model.get_image_features,
        photos,
        lambda picture: processor(picture, return_tensors="pt")["pixel_values"][0],
        atol=0.02,  # Large JPEG files are decoded at a fraction of their size.
    )
    tower = hf.CLIPVisionModelWithProjection.from_pretrained(tmp_path, projection_dim=512)
    forms = (model, model.get_image_features, f"hf:{tmp_path}", tower)
    first, *others = (full_check(each, photos) for each in forms)
    assert "Features: 512" in first.description
    for other in others:
        np.testing.assert_allclose(other.cosine, first.cosine, atol=1e-6)


@pytest.mark.parametrize("cut", ["identity", "sequential"])
def test_torchvision_without_its_head_keeps_its_recipe(vision, photos, cut):
    model = vision.models.resnet18().eval()
    model.fc = nn.Identity()
    if cut == "sequential":
        model = nn.Sequential(*list(model.children())[:-1])
    else:
        assert check(model, photos, TILT).task == "embedding"
    assert_gets(model, photos, vision.models.ResNet18_Weights.DEFAULT.transforms())


def test_inception_keeps_transform_input_under_a_checkpoint(vision, tmp_path):
    model = vision.models.inception_v3(num_classes=3, init_weights=False)
    torch.save(model.state_dict(), tmp_path / "tuned.pt")
    assert load_model("torchvision:inception_v3", tmp_path / "tuned.pt").transform_input


def test_a_crop_larger_than_the_resized_image_is_padded_as_in_timm(photos):
    timm = import_module("timm")
    model = timm.create_model("resnet10t", pretrained_cfg_overlay={"crop_pct": 1.15}).eval()
    config = timm.data.resolve_model_data_config(model)
    assert_gets(model, photos, timm.data.create_transform(**config))


@pytest.mark.parametrize("resizes", [True, False])
def test_a_compose_with_to_tensor(vision, photos, resizes):
    steps = vision.transforms
    geometry = [steps.Resize(256), steps.CenterCrop(224)]
    rest = [steps.ToTensor(), steps.Normalize([0.5, 0.4, 0.3], [0.2] * 3)]
    given = steps.Compose(geometry * resizes + rest)
    whole = given if resizes else steps.Compose([steps.Resize(224), geometry[1], *rest])
    assert_gets(nn.AdaptiveAvgPool2d(4), photos, whole, 1e-5 if resizes else 0.02, preprocess=given)


def test_a_torchvision_segmenter_is_scored_against_its_masks(vision, photos):
    model = vision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    nn.init.constant_(model.classifier.low_classifier.bias[3:4], 100)
    files = sorted(photos.glob("*/*"))[:3]
    masks = [np.full(Image.open(file).size[::-1], 3) for file in files]
    answer = check(model, (files, masks), TILT)
    assert (answer.task, answer.reference_score) == ("segmentation", 1)


def test_a_detector_is_refused(vision, photos):
    model = vision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    with pytest.raises(ValueError, match=r"detector.*score="):
        check(model, photos)


def test_small_images_are_not_enlarged_in_silence_for_a_model_of_ones_own(vision):
    images = np.random.default_rng(0).random((4, 3, 48, 64))
    segmenter = vision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    with pytest.warns(UserWarning, match="48 × 64 pixels are enlarged to 520 × 520"):
        check(segmenter, images, TILT, task="segmentation")
    with pytest.warns(UserWarning, match="pass that as size="):
        iw.audit(import_module("timm").create_model("resnet18"), images, [TILT], progress=False)
    with warnings.catch_warnings(action="error", category=UserWarning):
        check(segmenter, images, TILT, task="segmentation", size=(48, 64))
        check("timm:resnet18.a1_in1k", images, TILT)
