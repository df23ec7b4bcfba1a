"""What trial passes settle about models of timm, torchvision and transformers."""

import warnings
from importlib import import_module

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import invwidgets as iw
from invwidgets.data import fashion
from invwidgets.modalities.movement import moves_pixels
from invwidgets.models.libraries import load_named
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
    assert check(f"hf:{tmp_path}", photos).task == "retrieval"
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
        assert check(model, photos, TILT).task == "retrieval"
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


def test_small_images_are_not_enlarged_in_silence_for_a_model_of_ones_own(vision):
    images = np.random.default_rng(0).random((4, 3, 48, 64))
    segmenter = vision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    with pytest.warns(UserWarning, match="48 × 64 pixels are enlarged to 520 × 693"):
        check(segmenter, images, TILT, task="segmentation")
    with pytest.warns(UserWarning, match="pass that as size="):
        iw.audit(import_module("timm").create_model("resnet18"), images, [TILT], progress=False)
    with warnings.catch_warnings(action="error", category=UserWarning):
        check(segmenter, images, TILT, task="segmentation", size=(48, 64))
        check("timm:resnet18.a1_in1k", images, TILT)


def wide_photos():
    blots = np.random.default_rng(0).integers(0, 256, (3, 12, 16, 3), np.uint8)
    return [Image.fromarray(each).resize((640, 480 + 8 * at), 3) for at, each in enumerate(blots)]


def first_inputs(data, **options):
    """What a model gets for the untransformed `data`, in any order."""
    seen = []

    def model(batch):
        seen.append(batch.clone())
        return batch.flatten(1)[:, :50]

    iw.preview(model, data, task="embedding", **options)
    return next(each for each in seen if len(each) == len(data))


def flipped_channels(picture):
    from torchvision.transforms import functional

    cut = functional.center_crop(functional.resize(picture, 150), 128)
    return functional.to_tensor(cut).flip(0)


@pytest.mark.parametrize("name", ["timm", "v2", "own", "own of tensors", "processor"])
def test_any_preprocess_gets_what_it_would_take_of_the_whole_photo(name):
    import timm
    import transformers
    from torchvision.transforms import functional, v2

    processor = transformers.MobileViTImageProcessor(size={"shortest_edge": 96}, crop_size=64)
    steps = [v2.Resize((224, 224)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    given = {
        "timm": timm.data.create_transform(384, crop_pct=1.0),
        "v2": v2.Compose(steps),
        "own": flipped_channels,
        "own of tensors": lambda batch: functional.resize(batch, (96, 128)),
        "processor": processor,
    }[name]
    own = {
        "own of tensors": lambda photo: given(functional.to_tensor(photo)),
        "processor": lambda photo: given(photo, return_tensors="pt")["pixel_values"][0],
    }.get(name, given)
    found, wanted = (
        first_inputs(wide_photos(), preprocess=given),
        torch.stack([*map(own, wide_photos())]),
    )
    shifted = torch.cat([found[..., shift : found.shape[3] - 2 + shift] for shift in (0, 1, 2)])
    gaps = (shifted[:, None] - wanted[..., 1:-1]).abs().mean((2, 3, 4)).amin(0) / wanted.std()
    assert gaps.max() < 0.02  # A crop may fall one pixel to the side.


def test_a_processor_inside_a_function_is_not_let_rescale_twice():
    processor = import_module("transformers").ViTImageProcessor(size={"height": 32, "width": 32})
    with pytest.raises(ValueError, match="nearly black"):
        check(
            lambda x: x.flatten(1),
            wide_photos(),
            task="embedding",
            preprocess=lambda x: processor(x, return_tensors="pt")["pixel_values"],
        )


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return f"hf:{folder}"


def test_no_random_weights_enter_an_answer(photos, tmp_path):
    hf = import_module("transformers")
    model = hf.ViTModel(hf.ViTConfig(**SMALL_VIT), add_pooling_layer=False).eval()
    nn.init.normal_(model.layernorm.bias)
    name = saved(tmp_path, model, hf.ViTImageProcessor(size={"height": 32, "width": 32}))
    wanted = full_check(
        model,
        photos,
        TILT,
        task=iw.tasks.Embedding(output=lambda out: out[0][:, 0]),
        preprocess=hf.AutoImageProcessor.from_pretrained(tmp_path),
    )
    for given in (name, hf.AutoModel.from_pretrained(tmp_path)):
        np.testing.assert_allclose(full_check(given, photos, TILT).cosine, wanted.cosine, atol=1e-6)
    config = hf.AutoConfig.from_pretrained(tmp_path, architectures=["ViTForImageClassification"])
    with pytest.raises(ValueError, match=r"classifier\.bias, so those would be random"):
        check(saved(tmp_path, config), photos)


def test_a_name_gives_the_class_that_was_saved(tmp_path):
    hf = import_module("transformers")
    depth = SMALL_VIT | {"num_hidden_layers": 4, "backbone_out_indices": [0, 1, 2, 3]}
    for model in (
        hf.CLIPVisionModelWithProjection(hf.CLIPVisionConfig(projection_dim=8, **SMALL_VIT)),
        hf.DPTForDepthEstimation(
            hf.DPTConfig(**depth, neck_hidden_sizes=[8] * 4, fusion_hidden_size=8)
        ),
    ):
        assert type(load_named(saved(tmp_path / type(model).__name__, model))) is type(model)


@pytest.mark.parametrize("problem", ["multi_label_classification", "regression"])
def test_a_stated_problem_is_the_task(problem, photos):
    hf = import_module("transformers")
    model = hf.ViTForImageClassification(
        hf.ViTConfig(**SMALL_VIT, num_labels=3, problem_type=problem)
    )
    images, options = list(photos.rglob("*.*")), {"preprocess": "symmetric", "size": 32}
    if problem == "regression":
        with pytest.raises(ValueError, match="tolerance="):
            check(model, images, **options)
    else:
        assert check(model, images, **options).task == "multilabel"


def test_a_peft_model_keeps_its_recipe_and_its_names(photos, tmp_path):
    hf, peft = import_module("transformers"), import_module("peft")
    config = hf.ViTConfig(**SMALL_VIT, id2label=dict(enumerate("abc")))
    saved(
        tmp_path,
        hf.ViTForImageClassification(config),
        hf.ViTImageProcessor(size={"height": 32, "width": 32}),
    )
    base = hf.ViTForImageClassification.from_pretrained(tmp_path)
    found = check(
        peft.get_peft_model(base, peft.LoraConfig(target_modules="all-linear")),
        list(photos.rglob("*.*")),
    )
    assert "normalized by the preprocessing of ViTImageProcessor" in found.description
    assert set(found.slices.slice) <= set("abc")


def test_reduced_labels_are_applied(tmp_path):
    hf = import_module("transformers")
    config = hf.SegformerConfig(
        num_labels=3, depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4
    )
    model, size = hf.SegformerForSemanticSegmentation(config), {"height": 64, "width": 64}
    random = np.random.default_rng(0)
    images, masks = (
        random.integers(0, 256, (6, 64, 64, 3), np.uint8),
        random.integers(0, 4, (6, 64, 64)),
    )
    found, wanted = (
        full_check(
            saved(
                tmp_path / str(reduces),
                model,
                hf.SegformerImageProcessor(size=size, do_reduce_labels=reduces),
            ),
            (images, masks - (not reduces)),
            TILT,
        )
        for reduces in (True, False)
    )
    np.testing.assert_array_equal(found.scores, wanted.scores)


def test_a_torchvision_segmenter_gets_a_wide_photo_whole():
    segmentation = import_module("torchvision.models.segmentation")
    model = segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=2)
    photos = np.random.default_rng(0).integers(0, 256, (2, 300, 600, 3), np.uint8)
    task = iw.tasks.Segmentation(overlapping=False)  # Untrained, its scores may lie from 0 to 1.
    assert "3 × 520 × 1040" in iw.preview(model, photos, task=task).description


def test_a_model_that_was_trained_at_its_images_size_is_stopped_at_its_librarys():
    images, labels = (each[:1200] for each in fashion.read_sample())
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = import_module("timm").create_model("test_resnet", num_classes=10)
        optimizer = torch.optim.Adam(model.parameters(), 0.005)
        for batch in torch.randint(200, 1200, (120, 64)).numpy():
            pixels = torch.tensor(images[batch])[:, None].expand(-1, 3, -1, -1) / 127.5 - 1
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                model(pixels), torch.tensor(labels[batch]).long()
            ).backward()
            optimizer.step()
    data = images[:200], labels[:200]
    with pytest.raises(ValueError, match=r"160 × 160 pixels.* Pass size=\(28, 28\)"):
        check(model, data)
    assert check(model, data, size=28).reference_score > 0.6


def test_the_projection_of_timms_clip_is_no_head(photos):
    model = import_module("timm").create_model("vit_base_patch32_clip_224.openai", depth=1)
    assert iw.preview(model, photos).description.count(
        "Features: 512, the model's output. Task: retrieval"
    )


@pytest.mark.parametrize("side", [48, 160])
def test_albumentations_that_warp_are_refused_for_masks_and_the_others_are_not(side):
    ops = import_module("albumentations")
    warps = [
        ops.GridDistortion(distort_limit=(-0.3, 0.3), p=1),
        ops.OpticalDistortion(distort_limit=(0.3, 0.3), p=1),
        ops.ElasticTransform(alpha=side, sigma=side / 10, p=1),
        ops.RandomRotate90(p=1),
        ops.Affine(translate_px=1, p=1),
    ]
    others = [
        ops.GaussNoise(p=1),
        ops.CoarseDropout(p=1),
        ops.ImageCompression(quality_range=(20, 20), p=1),
        ops.RandomShadow(p=1),
        ops.CLAHE(p=1),
        ops.MedianBlur((3, 3), p=1),
        ops.Sharpen(p=1),
        ops.ISONoise(p=1),
        ops.RandomGamma(p=1),
        ops.Posterize(p=1),
        ops.InvertImg(p=1),
    ]
    moving = [
        op
        for op in warps + others
        if moves_pixels(iw.Sweep.of(lambda _, op=op: op, [0, 1], identity=0), (3, side, side))
    ]
    assert moving == warps
