"""Photos of colored shapes in several formats, and a detector of them that is equivariant."""

import json

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy import ndimage

NAMES, COCO_IDS = ("red thing", "green thing", "blue thing"), (1, 5, 9)
SIZES = [(96, 144), (144, 96), (100, 130)]


def scenes(count, seed=0, sizes=SIZES, margin=2):
    """Pictures with up to four shapes that never touch, and torchvision's dicts."""
    random, pictures, targets = np.random.default_rng(seed), [], []
    for at in range(count):
        height, width = sizes[at % len(sizes)]
        picture, boxes, labels, outlines = Image.new("RGB", (width, height)), [], [], []
        for cell in random.permutation(4)[: at % 5]:
            room = np.array([width, height]) // 2
            sides = random.integers(14, room.min() - 8 - margin, 2)
            start = room * divmod(cell, 2) + random.integers(margin, room - sides - 2)
            labels.append(label := int(random.integers(3)))
            color = tuple(int(random.integers(170, 256)) * (band == label) for band in range(3))
            is_round, pen = random.random() < 0.5, ImageDraw.Draw(picture)
            (pen.ellipse if is_round else pen.rectangle)([*start, *(start + sides - 1)], color)
            angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
            shape = np.c_[np.cos(angles), np.sin(angles)] / 2 + 0.5
            outlines.append(
                start + sides * (shape if is_round else [[0, 0], [1, 0], [1, 1], [0, 1]])
            )
            boxes.append([*start, *(start + sides)])
        if not boxes:  # Exact copies would count as one image.
            picture.putpixel((at % width, at // width + 9 * seed), (1, 1, 1))
        pictures.append(picture)
        targets.append(
            {
                "boxes": torch.tensor(boxes, dtype=torch.float32).view(-1, 4),
                "labels": torch.tensor(labels, dtype=torch.int64),
            }
        )
        picture.info["outlines"] = outlines
    return pictures, targets


def detector(images):
    """Each patch of one color is an object, and its brightness the confidence."""
    answers = []
    for image in images.numpy():
        rows = []
        for label, band in enumerate(image):
            patches = ndimage.label(band > band.max() / 2 + 0.02)[0]
            for down, across in ndimage.find_objects(patches):
                box = across.start, down.start, across.stop, down.stop
                rows.append([*box, band[down, across].max(), label])
        table = torch.tensor(rows, dtype=torch.float32).view(-1, 6)
        answers.append({"boxes": table[:, :4], "scores": table[:, 4], "labels": table[:, 5].long()})
    return answers


def changed(change):
    """The detector, with a function of each image's dict and that image applied."""

    def other(images):
        return [change(each, image) for each, image in zip(detector(images), images, strict=True)]

    return other


def save_images(pictures, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for at, picture in enumerate(pictures):
        picture.save(folder / f"{at:03}.png")


def as_coco(pictures, targets, root, outlines=False):
    save_images(pictures, root / "photos")
    images, annotations = [], []
    for at, (picture, target) in enumerate(zip(pictures, targets, strict=True)):
        sides = {"width": picture.width, "height": picture.height}
        images.append({"id": 7 * at + 3, "file_name": f"{at:03}.png", **sides})
        parts = target["boxes"].tolist(), target["labels"], picture.info["outlines"]
        for (left, top, right, bottom), label, outline in zip(*parts, strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": 7 * at + 3,
                    "category_id": COCO_IDS[label],
                    "bbox": [left, top, right - left, bottom - top],
                    "area": (right - left) * (bottom - top),
                    "iscrowd": 0,
                    "segmentation": [outline.ravel().tolist()] * outlines,
                }
            )
    categories = [{"id": at, "name": name} for at, name in zip(COCO_IDS, NAMES, strict=True)]
    content = {"images": images[::-1], "annotations": annotations, "categories": categories}
    (root / "annotations.json").write_text(json.dumps(content))
    return root / "photos", root / "annotations.json"


def as_yolo(pictures, targets, root):
    save_images(pictures, root / "images/val")
    (root / "labels/val").mkdir(parents=True)
    for at, (picture, target) in enumerate(zip(pictures, targets, strict=True)):
        boxes = target["boxes"].double().numpy() / np.tile(picture.size, 2)
        rows = np.c_[(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]
        lines = [
            f"{label} {' '.join(f'{each:.6f}' for each in row)}\n"
            for label, row in zip(target["labels"].tolist(), rows, strict=True)
        ]
        if lines:
            (root / f"labels/val/{at:03}.txt").write_text("".join(lines))
    names = "".join(f"  {at}: {name}\n" for at, name in enumerate(NAMES))
    (root / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames:\n{names}")
    return root / "data.yaml"


def as_voc(pictures, targets, root):
    save_images(pictures, root / "JPEGImages")
    (root / "Annotations").mkdir()
    for at, (picture, target) in enumerate(zip(pictures, targets, strict=True)):
        objects = "".join(
            f"<object><name>{NAMES[label]}</name><difficult>0</difficult><bndbox>"
            f"<xmin>{left + 1:g}</xmin><ymin>{top + 1:g}</ymin><xmax>{right:g}</xmax>"
            f"<ymax>{bottom:g}</ymax></bndbox></object>"
            for label, (left, top, right, bottom) in zip(
                target["labels"], target["boxes"].tolist(), strict=True
            )
        )
        size = f"<size><width>{picture.width}</width><height>{picture.height}</height></size>"
        (root / f"Annotations/{at:03}.xml").write_text(f"<annotation>{size}{objects}</annotation>")
    return root
