"""A result or an audit as one HTML file that fetches nothing.

It holds an archive, from which frontend/src/offline/ answers any choice by itself.
"""

import base64
import gzip
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Any

import numpy as np

from invwidgets.analysis.findings import Findings
from invwidgets.metrics.names import DIVERGENCES, MAX_DROPS
from invwidgets.modalities.previews import data_url
from invwidgets.runtime.files import atomic_write, check_writable
from invwidgets.views import text
from invwidgets.views.analysis import (
    Control,
    analysis_cards,
    layers_label,
    layers_subtitle,
    narrowest_window,
    views_following,
)
from invwidgets.views.assets import bundle, palettes
from invwidgets.views.cards import Card, Picture
from invwidgets.views.packing import Floats, Integers, OptionalIndices, to_json
from invwidgets.views.pictures import stored_preview, stored_view
from invwidgets.views.predictions import CLASS_ROWS, EXAMPLES
from invwidgets.views.scales import COLOR_SCALES, FINE_SHARE
from invwidgets.views.scene import ViewOptions
from invwidgets.views.sparse_layers import MAX_COLUMNS, default_cell, feature_order, strongest

# Single classes' layers are included until they have this many weights together.
_MOST_WEIGHTS = 12_000_000
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True, kw_only=True)
class StoredControl:
    """A slider or menu, and for each of its values the cards that change with it."""

    captions: list[str]
    start: int
    cards: list[list[Card]]


@dataclass(frozen=True, kw_only=True)
class StoredLayers:
    """The sparse layers of all classes or of one, with a column for every feature in use."""

    subtitle: str
    label: str
    pooled_label: str
    narrowest_window: float
    features: list[int]  # in the order of the columns
    weights: Floats  # (1 + τ, k, features): the combined path, and then each value's
    classes: OptionalIndices  # whose weight each is; None if they are all of one class


@dataclass(frozen=True, kw_only=True)
class StoredPredictions:
    """The predictions for the m scored images. The fields are those of `Predictions`."""

    files: Sequence[str]
    names: Sequence[str]
    comparable: bool
    truth: list[int]
    predicted: Integers  # (slots, m)
    thumbnails: dict[str, list[str]]  # for the positions of some images, a picture at each value


@dataclass(frozen=True, kw_only=True)
class Archive:
    """The cards of the default choices, and what other choices replace in them."""

    palettes: dict[str, str]
    cards: list[Card]
    preview: list[Picture]
    cell: tuple[int, int]
    value_labels: list[str]
    divergence: StoredControl
    sparsity: StoredControl
    class_name: StoredControl  # all classes, and then each
    max_drop: StoredControl
    layers: list[StoredLayers]  # all classes, and then as many single ones as there is room for
    predictions: StoredPredictions | None  # a classifier's
    by_column: list[list[Card]]  # another task's cards that follow the cell, for each value
    color_scales: Sequence[str] = tuple(COLOR_SCALES.values())  # fixed, fine and fitted
    fine_share: float = FINE_SHARE
    examples: int = EXAMPLES
    class_rows: int = CLASS_ROWS
    columns: int = MAX_COLUMNS


@dataclass(frozen=True, eq=False, kw_only=True)
class AuditArchive:
    """All that the page of an audit shows."""

    palettes: dict[str, str]
    cards: Sequence[Card]
    details: Sequence[Sequence[Card]]  # for each row, by its number


def write_page(findings: Findings, path: str | os.PathLike[str], max_drop: float) -> None:
    """Write the page of `findings` to `path`, atomically. Its check starts at `max_drop`."""
    check_writable(path)
    plain_text = f"{text.as_text(findings, max_drop)}\n\n{findings.check(max_drop, 0.95)}"
    settings = "Settings and versions", json.dumps(findings.settings, indent=2, ensure_ascii=False)
    archive = _build_archive(findings, max_drop)
    title = text.lead(findings, max_drop)
    write_html(path, title, archive, "page", plain_text, settings)


def write_html(
    path: str | os.PathLike[str],
    title: str,
    archive: object,
    bundle_name: str,
    plain_text: str,
    details: tuple[str, str],
) -> None:
    """Write a page, atomically, in which the bundle `bundle_name` draws an `archive`.

    `plain_text` shows where scripts do not run. `details` are a heading, and the text under it.
    """
    content = json.dumps(to_json(archive), allow_nan=False).encode()
    packed = base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()
    script, title = bundle(f"{bundle_name}.js"), escape(title)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}; script-src 'sha256-{digest}'"
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title>
<style>{bundle(f"{bundle_name}.css")}</style>
</head>
<body class="iw-page">
<h1>{title}</h1>
<main><pre>{escape(plain_text)}</pre></main>
<details><summary>{details[0]}</summary><pre>{escape(details[1])}</pre></details>
<script id="archive" type="application/gzip">{packed}</script>
<script type="module">{script}</script>
</body>
</html>
"""
    with atomic_write(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _build_archive(findings: Findings, max_drop: float) -> Archive:
    """The archive of complete `findings`, whose check starts at `max_drop`."""
    rows = len(findings.lambdas)
    start = ViewOptions(row=rows - 1, max_drop=max_drop)
    model = stored_view(findings)

    def control(option: Control, captions: dict[Any, str]) -> StoredControl:
        names = views_following(option) if findings.classifies or option != "class_name" else []
        return StoredControl(
            captions=list(captions.values()),
            start=list(captions).index(getattr(start, option)),
            cards=[
                analysis_cards([model], replace(start, **{option: value}), names)
                for value in captions
            ],
        )

    classes: dict[str | None, str] = {None: "all classes"}
    classes |= {name: name for name in findings.info.class_names}
    drops = {drop: f"{100 * drop:.3g} pt" for drop in sorted({*MAX_DROPS, max_drop})}
    return Archive(
        palettes=palettes(),
        cards=analysis_cards([model], start),
        preview=stored_preview(findings),
        cell=default_cell(findings),
        value_labels=findings.info.value_labels,
        divergence=control("divergence", {name: name for name in DIVERGENCES}),
        sparsity=control("row", {row: f"λ {row + 1} of {rows}" for row in range(rows)}),
        class_name=control("class_name", classes),
        max_drop=control("max_drop", drops),
        layers=_stored_layers(findings),
        predictions=_stored_predictions(findings),
        by_column=[
            analysis_cards([model], replace(start, cell=(0, step)), ["classes", "images"])
            for step in range(0 if findings.classifies else findings.steps)
        ],
    )


def _stored_predictions(findings: Findings) -> StoredPredictions | None:
    if not findings.classifies or (predictions := findings.predictions) is None:
        return None
    return StoredPredictions(
        files=predictions.files,
        names=predictions.names,
        comparable=predictions.comparable,
        truth=predictions.truth.tolist(),
        predicted=np.vstack([predictions.predicted, predictions.reference])[: findings.info.slots],
        thumbnails=_stored_thumbnails(findings),
    )


def _stored_thumbnails(findings: Findings) -> dict[str, list[str]]:
    thumbnails = findings.thumbnails
    if thumbnails is None:
        return {}
    return {
        str(position): [data_url(picture) for picture in thumbnails.pictures[:, index]]
        for index, position in enumerate(thumbnails.positions.tolist())
    }


def _stored_layers(findings: Findings) -> list[StoredLayers]:
    count, rows = len(findings.info.class_names), len(findings.lambdas)
    paths = (findings.associativity.combined, *findings.paths[: findings.steps])
    stored: list[StoredLayers] = []
    total = 0
    for class_index in (None, *range(count)):
        classes = range(count) if class_index is None else range(class_index, class_index + 1)
        order, used, kept_to = feature_order(findings, classes)
        members = order[: max(used, 1), None]
        total += len(paths) * rows * len(members)
        if stored and total > _MOST_WEIGHTS:
            break
        strips = [strongest(path, rows, classes, members, kept_to) for path in paths]
        weights, _, owners = map(np.stack, zip(*strips, strict=True))
        stored.append(
            StoredLayers(
                subtitle=layers_subtitle(findings, class_index),
                label=layers_label(findings, used, pooled=False),
                pooled_label=layers_label(findings, used, pooled=True),
                narrowest_window=narrowest_window(used),
                features=members[:, 0].tolist(),
                weights=weights,
                classes=owners if class_index is None else None,
            )
        )
    return stored
