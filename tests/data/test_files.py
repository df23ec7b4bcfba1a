"""Images in folders and ZIP files."""

import io
import shutil
import struct
import zipfile
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import invwidgets as iw
from invwidgets.data import decoding, files
from invwidgets.data.frame import Frame
from invwidgets.data.loading import load_data
from tests.data.helpers import analyzed
from tests.helpers import assert_same, coarse_pixels

# Four flat quarters, so that any turn or mirror shows.
COLORS = np.array([[[200, 40, 40], [40, 160, 60]], [[50, 60, 210], [240, 240, 240]]], np.uint8)
SCENE = Image.fromarray(COLORS.repeat(32, 0).repeat(48, 1))


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def quarters(path):
    """The color at the middle of each quarter of the image at `path`, as it is read."""
    pixels = load_data([path]).read(np.array([0]), Frame(64, 96))[0]
    pixels = pixels if pixels.dtype == np.uint8 else np.rint(255 * pixels)
    return pixels[:, 16::32, 24::48].transpose(1, 2, 0).astype(int)


def test_a_folder_gives_the_result_of_its_arrays(folder):
    paths = sorted(folder.glob("*/*.png"))
    pictures, labels = [Image.open(path) for path in paths], [path.parent.name for path in paths]
    expected = analyzed(coarse_pixels, (np.stack(pictures), labels))
    for data in (folder, str(folder), (pictures, labels), (paths, labels)):
        assert_same(analyzed(coarse_pixels, data), expected)


def test_clutter_is_skipped_in_folders_and_archives(folder, copy, tmp_path):
    image = next(copy.glob("Bag/*.png"))
    for name in (".ipynb_checkpoints/a.png", "Bag/.ipynb_checkpoints/a.png", "__MACOSX/Bag/a.png"):
        (copy / name).parent.mkdir(parents=True)
        shutil.copy(image, copy / name)
    (copy / "notes").mkdir()
    for name in (".DS_Store", "Bag/._001.png", "Bag/Thumbs.db", "notes/README.txt"):
        (copy / name).write_text("clutter")
    image.rename(image.with_suffix(".PNG"))
    archive = shutil.make_archive(tmp_path / "photos", "zip", tmp_path, "copy")
    expected = analyzed(coarse_pixels, folder)
    for data in (copy, archive):
        result = analyzed(coarse_pixels, data)
        assert result.classes == expected.classes
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.JPG", "RGB"), ("a.jpg", "CMYK"), ("a.tif", "CMYK"), ("a.png", "P")),
        *(("a.png", "RGBA"), ("a.gif", "P"), ("a.webp", "RGB"), ("a.bmp", "RGB")),
    ],
)
def test_color_modes(tmp_path, name, mode):
    (SCENE.quantize(4) if mode == "P" else SCENE.convert(mode)).save(tmp_path / name, quality=98)
    np.testing.assert_allclose(quarters(tmp_path / name), COLORS, atol=4)


def test_gray_in_eight_and_sixteen_bits(tmp_path):
    gray = np.asarray(SCENE.convert("L"))
    for pixels in (gray, gray.astype(np.uint16) * 257):
        Image.fromarray(pixels).save(tmp_path / "a.png")
        assert (quarters(tmp_path / "a.png") == gray[16::32, 24::48, None]).all()


def test_transparency_shows_white(tmp_path):
    Image.new("RGBA", (96, 64), (255, 0, 0, 0)).save(tmp_path / "a.png")
    assert (quarters(tmp_path / "a.png") == 255).all()


@pytest.mark.parametrize(("orientation", "stored"), [(3, 180), (6, 90), (8, 270)])
def test_a_photo_turned_by_a_phone_is_upright(tmp_path, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    SCENE.rotate(stored, expand=True).save(tmp_path / "a.jpg", exif=exif, quality=98)
    np.testing.assert_allclose(quarters(tmp_path / "a.jpg"), COLORS, atol=4)


def test_a_heic_photo(tmp_path):
    pillow_heif.from_pillow(SCENE).save(tmp_path / "a.HEIC", quality=95)
    np.testing.assert_allclose(quarters(tmp_path / "a.HEIC"), COLORS, atol=6)


def test_mixed_sizes_are_cropped_and_not_distorted(tmp_path):
    for name, (height, width) in {"tall": (900, 300), "wide": (100, 400)}.items():
        y, x = np.ogrid[:height, :width]
        disk = np.hypot(y - height / 2, x - width / 2) < min(height, width) / 4
        Image.fromarray(disk).save(tmp_path / f"{name}.png")
    images = load_data(tmp_path)
    disks = images.read(np.arange(2), images.natural_frame(None, None))[:, 0] > 127
    assert disks.shape == (2, 224, 224)
    np.testing.assert_allclose([disks.any(1).sum(1), disks.any(2).sum(1)], 112, atol=3)


def test_each_photo_is_decoded_once_and_only_if_taken(folder, monkeypatch):
    decoded, as_shown = [], decoding.as_shown
    monkeypatch.setattr(decoding, "as_shown", lambda x, **k: decoded.append(1) or as_shown(x, **k))
    analyzed("no-augmentation", folder, iw.rotation(steps=5), samples=60)
    assert len(decoded) == 60


def test_a_large_jpeg_is_decoded_at_a_fraction_of_its_size(tmp_path, monkeypatch):
    SCENE.resize((3000, 2000), Image.Resampling.NEAREST).save(tmp_path / "a.jpg")
    sizes, as_shown = [], decoding.as_shown
    monkeypatch.setattr(
        decoding, "as_shown", lambda x, **k: sizes.append(x.size) or as_shown(x, **k)
    )
    np.testing.assert_allclose(quarters(tmp_path / "a.jpg"), COLORS, atol=4)
    assert sizes == [(750, 500)]


@pytest.mark.parametrize(("kept", "cause"), [(0, "empty"), (5, "not an image"), (150, "truncated")])
def test_a_broken_image_is_named_and_can_be_skipped(copy, kept, cause):
    path = sorted(copy.glob("Coat/*.png"))[3]
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=rf"Coat/{path.name} \(.*{cause}.*skip_broken=True"):
        analyzed(coarse_pixels, copy)
    result = analyzed(coarse_pixels, copy, skip_broken=True)
    assert len(result.indices) == 119
    assert f"Coat/{path.name}" in " ".join(result.notes)
    assert f"Coat/{path.name}" not in set(result.table("images")["file"])


def test_a_folder_without_subfolders_is_unlabelled(folder, tmp_path):
    for path in folder.glob("*/*.png"):
        shutil.copy(path, tmp_path)
    assert "unlabelled" in " ".join(analyzed("no-augmentation", tmp_path).notes)


def test_an_image_over_the_limit_is_refused_from_its_header():
    buffer = io.BytesIO()
    Image.new("1", (1, 1)).save(buffer, "png")
    content = bytearray(buffer.getvalue())
    content[16:24] = struct.pack(">II", 50_000, 50_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(ValueError, match="170 megapixels"):
        decoding.open_picture(io.BytesIO(content))


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("MAX_ARCHIVE_BYTES", "unpacks to"),
        ("MAX_FILES", "more than 9 files"),
        ("MAX_FILE_BYTES", "the file has"),
    ],
)
def test_an_archive_over_a_limit_is_refused(folder, tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(files, limit, 9)
    with pytest.raises(ValueError, match=message):
        analyzed(coarse_pixels, shutil.make_archive(tmp_path / "a", "zip", folder))


def test_paths_that_hold_no_data_say_what_to_give(folder, tmp_path):
    for split in ("train", "val"):
        shutil.copytree(folder, tmp_path / "splits" / split)
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04")
    (tmp_path / "labels.xlsx").touch()
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    for name, message in {
        "splits": "train, val, which look like splits",
        "cut.zip": "cut short",
        "labels.xlsx": "Save it as CSV",
        "empty.zip": "no images",
        "missing": "nothing at",
    }.items():
        with pytest.raises((OSError, ValueError), match=message):
            analyzed(coarse_pixels, tmp_path / name)
