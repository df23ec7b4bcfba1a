"""Deep pixels and many bands, from a file or an array to the model."""

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import invwidgets as iw
from invwidgets.data.frame import Frame
from invwidgets.data.loading import load_data
from invwidgets.modalities.images import _for_the_eye
from tests.data.helpers import Spy, analyzed, notes_of
from tests.helpers import assert_same, coarse_pixels, seeded

LABELS = np.arange(12) % 2


def noise(bands, dtype="u2", low=0, high=65536, count=12):
    """Images (count, bands, 20, 24)."""
    return np.random.default_rng(0).uniform(low, high, (count, bands, 20, 24)).astype(dtype)


def last(image):
    return np.ascontiguousarray(image.transpose(1, 2, 0)).squeeze()


def interleaved(path, image, **options):
    planar = "contig" if len(image) > 1 else None
    tifffile.imwrite(path, last(image), photometric="minisblack", planarconfig=planar, **options)


def page_by_page(path, image):
    for band in image:
        tifffile.imwrite(path, band, append=True)


def pillow_pages(path, image):
    first, *rest = map(Image.fromarray, image)
    first.save(path, save_all=True, append_images=rest)


def saved(root, images, write=interleaved, suffix="tif"):
    """The files of `images`, and their labels."""
    paths = [root / f"{number:02}.{suffix}" for number in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        write(path, image)
    return paths, LABELS


def assert_model_sees(expected, data, model=None, **options):
    """Each of the `expected` images, from 0 to 1, reaches the model."""
    spy = Spy()
    result = analyzed(spy, data, iw.brightness(0.5, 1, 2), cache=False, **options)
    seen = np.stack(spy.seen)
    assert seen.shape[1:] == expected.shape[1:]
    distances = np.abs(seen[None] - expected[:, None]).max((2, 3, 4))
    assert distances.min(1).max() < 1e-6
    return " ".join(result.notes)


TIFFS = {
    "interleaved": interleaved,
    "planar": lambda p, x: tifffile.imwrite(
        p, x, photometric="minisblack", planarconfig="separate"
    ),
    "big-endian": lambda p, x: interleaved(p, x, byteorder=">"),
    "BigTIFF in LZW tiles": lambda p, x: interleaved(
        p, x, bigtiff=True, compression="lzw", tile=(16, 16)
    ),
    "tifffile's default": lambda p, x: tifffile.imwrite(p, last(x)),
    "pages": lambda p, x: tifffile.imwrite(p, x, photometric="minisblack"),
    "appended pages": page_by_page,
    "Pillow's pages": pillow_pages,
    "ImageJ": lambda p, x: tifffile.imwrite(p, x, imagej=True, metadata={"axes": "CYX"}),
    "OME": lambda p, x: tifffile.imwrite(
        p, x, ome=True, photometric="minisblack", metadata={"axes": "CYX"}
    ),
}


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
@pytest.mark.parametrize("bands", [2, 3, 4, 5, 13])
@pytest.mark.parametrize("form", TIFFS)
def test_every_band_of_a_tiff_is_read_in_full(tmp_path, form, bands):
    (image,) = noise(bands, count=1)
    TIFFS[form](tmp_path / "a.tif", image)
    images = load_data(tmp_path)
    (pixels,) = images.read(np.array([0]), images.natural_frame(None, None))
    np.testing.assert_allclose(pixels, image / 65535, atol=1e-7)


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_sixteen_bits_reach_the_model(tmp_path, suffix, bands):
    def write(path, image):
        if suffix == "ppm":
            header = f"P{5 if bands == 1 else 6} 24 20 65535\n".encode()
            path.write_bytes(header + last(image).astype(">u2").tobytes())
        elif suffix == "tif":
            tifffile.imwrite(path, last(image), photometric="rgb" if bands == 3 else "minisblack")
        else:
            imagecodecs.imwrite(path, last(image))

    images = noise(bands)
    assert "white level" not in assert_model_sees(
        images / 65535, saved(tmp_path, images, write, suffix)
    )


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("u2", 0, 4095),
        ("i2", -1000, 400),
        ("f4", 0, 255),
        ("f8", -3.5, 2e4),
        ("u4", 0, 1e6),
        ("u1", 10, 200),
    ],
)
def test_a_given_range_holds_for_files_and_arrays(tmp_path, dtype, black, white):
    images = noise(3, dtype, black, white)
    expected, before = (images.astype(float) - black) / (white - black), images.copy()
    for data in (saved(tmp_path, images), (images, LABELS), (list(images), LABELS)):
        assert "clipped" not in assert_model_sees(expected, data, value_range=(black, white))
    assert (images == before).all()


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("f4", 0, 255), ("i2", -1000, 400), ("f4", -1, 1)]
)
def test_an_unknown_range_is_asked_for_and_never_skipped(tmp_path, dtype, low, high):
    images = noise(1, dtype, low, high)
    for data in (saved(tmp_path, images), (images, LABELS)):
        with pytest.raises(ValueError, match="value_range="):
            analyzed(coarse_pixels, data, skip_broken=True)


def test_floats_from_0_to_1_need_no_range(tmp_path):
    images = noise(3, "f4", 0, 1)
    assert_model_sees(images, saved(tmp_path, images))


def test_a_file_that_states_its_twelve_bits_needs_no_range(tmp_path):
    images = noise(1, high=4096)
    try:
        data = saved(tmp_path, images, lambda path, x: interleaved(path, x, bitspersample=12))
    except NotImplementedError:
        pytest.skip("this imagecodecs cannot write packed samples")
    assert_model_sees(images / 4095, data)


def test_white_at_zero_and_orientation_are_honored(tmp_path):
    def write(path, image):
        turned, tag = 65535 - np.rot90(image[0]), (274, "H", 1, 6)
        tifffile.imwrite(path, turned, photometric="miniswhite", extratags=[tag])

    images = noise(1)
    assert_model_sees(images / 65535, saved(tmp_path, images, write))


@pytest.mark.parametrize(
    ("low", "high", "note"),
    [
        (
            0,
            4096,
            r"dark. If it was trained on another range, pass value_range=, such as (0, 4095)",
        ),
        (40000, 40200, "faint"),
    ],
)
def test_a_sliver_of_the_range_gets_a_note(tmp_path, low, high, note):
    images = noise(1, low=low, high=high)
    for data in (saved(tmp_path, images), (images, LABELS)):
        assert note in assert_model_sees(images / 65535, data)
        assert note not in notes_of(coarse_pixels, data, value_range=(low, high))
    check = iw.check(coarse_pixels, data, iw.rotation(steps=3), task="embedding", progress=False)
    assert note in " ".join(check.notes)


def test_clipping_gets_a_note():
    images = noise(1, high=2000)
    notes = assert_model_sees((images / 1000).clip(0, 1), (images, LABELS), value_range=(0, 1000))
    assert "50 % of their values are clipped" in notes


def test_the_range_is_part_of_the_cached_features_key():
    data = noise(1, high=4096), LABELS
    model = seeded(lambda: torch.nn.Sequential(torch.nn.Conv2d(1, 4, 5), torch.nn.Sigmoid()))
    analyzed(model, data)
    cached = analyzed(model, data, value_range=(0, 4095))
    assert_same(cached, analyzed(model, data, value_range=(0, 4095), cache=False))
    assert list(cached.settings["value_range"]) == [0, 4095]


@pytest.mark.parametrize("given", [(5, 5), (10, 0), 4095, (0, np.nan)])
def test_a_range_must_be_black_and_white(given):
    with pytest.raises((ValueError, TypeError), match="value_range"):
        analyzed(coarse_pixels, (noise(1), LABELS), value_range=given)


@pytest.mark.parametrize(
    ("bands", "dtype"), [(1, "u2"), (3, "f4"), (4, "u1"), (4, "u2"), (13, "u2")]
)
def test_resizing_keeps_bands_and_precision_for_files_and_arrays(tmp_path, bands, dtype):
    white = 1 if dtype == "f4" else np.iinfo(dtype).max
    images = noise(bands, dtype, 0, white)
    expected = (
        torch.nn.functional.interpolate(
            torch.tensor(images / white), (10, 12), mode="bicubic", antialias=True
        )
        .numpy()
        .clip(0, 1)
    )
    for data in (saved(tmp_path, images), (images, LABELS)):
        assert_model_sees(expected, data, size=(10, 12), layout="NCHW")


def test_infrared_that_a_file_calls_alpha_is_never_blended(tmp_path):
    images = noise(4, "u1", high=256)
    data = saved(tmp_path, images, lambda path, x: Image.fromarray(last(x)).save(path))
    assert_model_sees(images / 255, data)
    read = load_data(data)
    assert np.allclose(read.read(np.arange(12), Frame(20, 24, 3)), images[:, :3] / 255)


def test_transparency_in_a_tiff_is_blended_with_a_note(tmp_path):
    images = noise(4, "u1", high=256)
    images[:, 3, :10], images[:, 3, 10:] = 0, 255
    expected = np.where(images[:, 3:] == 0, 1, images[:, :3] / 255)
    for suffix in ("tif", "png"):
        data = saved(tmp_path, images, lambda path, x: Image.fromarray(last(x)).save(path), suffix)
        assert "Of 12 images, 12 are partly transparent" in assert_model_sees(expected, data)


def test_a_model_of_four_channels_gets_the_fourth_band_of_a_png(tmp_path):
    images = noise(4, "u1", high=256)
    data = saved(tmp_path, images, lambda path, x: Image.fromarray(last(x)).save(path), "png")
    model = seeded(lambda: torch.nn.Conv2d(4, 6, 3))
    assert_same(analyzed(model, data), analyzed(model, (images, LABELS)), atol=1e-4)


def test_too_many_bands_for_the_model_name_the_cure(tmp_path):
    model, data = seeded(lambda: torch.nn.Conv2d(3, 6, 3)), saved(tmp_path, noise(13))
    with pytest.raises(Exception, match=r"preprocess.*x\[:, "):
        analyzed(model, data)
    chosen = analyzed(model, data, preprocess=lambda x: x[:, [3, 2, 1]])
    assert_same(chosen, analyzed(model, (noise(13)[:, [3, 2, 1]], LABELS)), atol=1e-4)


def test_an_image_of_other_bands_is_named(tmp_path):
    data = saved(tmp_path, noise(13))
    interleaved(data[0][7], noise(12)[0])
    with pytest.raises(ValueError, match=r"07\.tif has 12 bands.* have 13"):
        analyzed(coarse_pixels, data, skip_broken=True)


def test_of_a_stack_the_first_plane_is_read_with_a_note(tmp_path):
    def write(path, image):
        tifffile.imwrite(
            path, np.stack([image, image // 2]), imagej=True, metadata={"axes": "ZCYX"}
        )

    images = noise(2)
    assert "only the first is read" in assert_model_sees(
        images / 65535, saved(tmp_path, images, write)
    )


def test_an_animation_gets_a_note(tmp_path):
    data = saved(tmp_path, noise(3, "u1", high=256), pillow_pages, "gif")
    assert "only the first is read" in notes_of(coarse_pixels, data)


def test_a_pyramids_smaller_levels_are_no_bands(tmp_path):
    def write(path, image):
        with tifffile.TiffWriter(path) as file:
            file.write(image[0], metadata=None)
            file.write(image[0, ::2, ::2], subfiletype=1, metadata=None)

    images = noise(1)
    assert "pages" not in assert_model_sees(images / 65535, saved(tmp_path, images, write))


def test_nan_and_a_cut_tiff_are_broken_images(tmp_path):
    images = noise(1, "f4", 0, 1)
    images[3, 0, 0, 0] = np.nan
    paths, _ = data = saved(tmp_path, images)
    paths[5].write_bytes(paths[5].read_bytes()[:900])
    with pytest.raises(ValueError, match=r"(?=.*03\.tif \(it holds NaN)(?=.*05\.tif)"):
        analyzed(coarse_pixels, data)
    assert len(analyzed(coarse_pixels, data, skip_broken=True).indices) == 10


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 5, 13])
def test_a_thumbnail_is_gray_or_color_and_shows_faint_images(bands):
    images = torch.tensor(noise(bands, "f4", 0.60, 0.61))
    shown = _for_the_eye(images, images, stretch=True)
    assert shown.shape == (12, 1 if bands == 1 else 3, 20, 24)
    assert 0 <= shown.min() < 0.2 and 0.8 < shown.max() <= 1
    assert _for_the_eye(images / 2, images, stretch=True).max() < shown.min()


@pytest.mark.parametrize(
    ("suffix", "dtype", "bands"), [("png", "u2", 3), ("tif", "u2", 3), ("tif", "u1", 4)]
)
def test_what_pillow_has_cut_off_a_users_picture_gets_a_note(tmp_path, suffix, dtype, bands):
    def write(path, image):
        if suffix == "png":
            imagecodecs.imwrite(path, last(image))
        else:
            tifffile.imwrite(path, last(image), photometric="rgb", extrasamples=[0] * (bands - 3))

    paths, _ = saved(tmp_path, noise(bands, dtype, high=np.iinfo(dtype).max), write, suffix)
    assert "opened by Pillow" in notes_of(coarse_pixels, (list(map(Image.open, paths)), LABELS))
    assert "opened by Pillow" not in notes_of(coarse_pixels, (paths, LABELS))


@pytest.mark.parametrize("value_range", [None, (0, 4095)])
def test_a_pgm_file_of_twelve_bits_keeps_its_values(tmp_path, value_range):
    def write(path, image):
        path.write_bytes(b"P5 24 20 4095\n" + image.astype(">u2").tobytes())

    images = noise(1, high=4096)
    assert_model_sees(images / 4095, saved(tmp_path, images, write, "pgm"), value_range=value_range)
