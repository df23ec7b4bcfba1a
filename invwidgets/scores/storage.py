"""Estimates, scores and examples as plain entries, for the files of results and audits."""

import re
from dataclasses import astuple
from typing import Any

import numpy as np

from invwidgets.scores.estimates import Estimate
from invwidgets.scores.evidence import Evidence, Limits, MeanAP
from invwidgets.scores.findings import Example, PreviewFindings, Thumbnail
from invwidgets.scores.looks import Look
from invwidgets.scores.slices import Slices
from invwidgets.scores.table import Recorded
from invwidgets.transforms.axis import Axis
from invwidgets.validation import read_only

# The entries that are stored as they are. Files rely on these names.
_OF_LIMITS = (
    *("tested", "max_drop", "min_score", "max_slice_drop", "tests_strangers", "other_tests"),
    "against_baseline",
)
_OF_ESTIMATE = (
    *("lost", "gained", "lost_squared", "gained_squared"),
    *("count", "images", "error", "risk_high", "risk_low"),
)
_OF_SLICES = ("scores", "has_more", "untried", "risk", "can_grow")
_COLOR = re.compile(r"#[0-9a-f]{6}")
_PICTURE = re.compile(
    r"data:(image/png|image/jpeg|text/plain;charset=utf-8);base64,[A-Za-z0-9+/=]*"
)


def pack_evidence(evidence: Evidence) -> dict[str, Any]:
    """All of `evidence` but its axis."""
    slices = evidence.slices
    estimates = entries(evidence, ("drops", "shortfall", "strangers"))
    return {name: each and entries(each, _OF_ESTIMATE) for name, each in estimates.items()} | {
        "limits": entries(evidence.limits, _OF_LIMITS),
        "slices": slices
        and entries(slices, _OF_SLICES)
        | {"names": slices.names, "drops": entries(slices.drops, _OF_ESTIMATE)},
        "mistakes": evidence.mistakes,
        "side_loss": evidence.side_loss,
        "causes": dict(evidence.causes),
        "mean_ap": evidence.mean_ap and tuple(evidence.mean_ap),
        "last_look": evidence.last_look and astuple(evidence.last_look),
    }


def unpack_evidence(stored: dict[str, Any], axis: Axis) -> Evidence:
    """Read what `pack_evidence` gave."""
    steps, slices = len(axis.values), None
    if entry := stored["slices"]:
        names = tuple((str(by), str(name)) for by, name in entry["names"])
        drops = _unpack_estimate(entry["drops"], steps, len(names))
        slices = Slices(names=names, drops=drops, **taken(entry, _OF_SLICES))
    return Evidence(
        limits=Limits(axis=axis, **taken(stored["limits"], _OF_LIMITS)),
        drops=_unpack_estimate(stored["drops"], steps),
        shortfall=stored["shortfall"] and _unpack_estimate(stored["shortfall"]),
        strangers=stored["strangers"] and _unpack_estimate(stored["strangers"], steps),
        slices=slices,
        mistakes=tuple(map(str, stored["mistakes"])),
        side_loss=(float(side[0]), str(side[1])) if (side := stored.get("side_loss")) else None,
        causes={str(name): read_only(each) for name, each in stored.get("causes", {}).items()},
        mean_ap=MeanAP(*stored["mean_ap"]) if stored.get("mean_ap") else None,
        last_look=Look(*stored["last_look"]) if stored.get("last_look") else None,
    )


def pack_recorded(recorded: Recorded | None) -> dict[str, Any] | None:
    """The scores that serve as a baseline."""
    return entries(recorded, ("indices", "channels", "draws")) if recorded else None


def unpack_recorded(stored: dict[str, Any] | None) -> Recorded | None:
    """Read what `pack_recorded` gave."""
    return Recorded(**taken(stored, ("indices", "channels", "draws"))) if stored else None


def pack_examples(examples: tuple[Example, ...]) -> list[Any]:
    """Some images with their thumbnails."""
    return [[each.name, each.step, list(map(astuple, each.pictures))] for each in examples]


def unpack_examples(stored: list[Any]) -> tuple[Example, ...]:
    """Read what `pack_examples` gave."""
    examples = tuple(
        Example(str(name), step, tuple(_unpack_thumbnail(*each) for each in pictures))
        for name, step, pictures in stored
    )
    # Any other address would be fetched by whoever opens the file.
    if not all(_PICTURE.fullmatch(p.url) for each in examples for p in each.pictures):
        raise ValueError("a thumbnail is no image")
    return examples


def pack_preview(preview: PreviewFindings | None) -> list[Any] | None:
    """What the model gets and answers."""
    return [pack_examples(preview.examples), preview.mapping] if preview else None


def unpack_preview(stored: list[Any] | None) -> PreviewFindings | None:
    """Read what `pack_preview` gave."""
    return PreviewFindings(unpack_examples(stored[0]), str(stored[1])) if stored else None


def entries(value: object, names: tuple[str, ...]) -> dict[str, Any]:
    """Those attributes of `value`, by name."""
    return {name: getattr(value, name) for name in names}


def taken(stored: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Those entries of `stored`, with arrays that cannot be changed."""
    values = (stored[name] for name in names)
    return {
        name: read_only(value) if isinstance(value, np.ndarray) else value
        for name, value in zip(names, values, strict=True)
    }


def _unpack_thumbnail(
    title: str, url: str, caption: str, wrong: bool, legend: Any = ()
) -> Thumbnail:
    if not all(_COLOR.fullmatch(color) for _, color in legend):
        raise ValueError("a legend has no color")
    return Thumbnail(
        title, url, caption, wrong, tuple((str(name), color) for name, color in legend)
    )


def _unpack_estimate(stored: dict[str, Any], *shape: int) -> Estimate:
    """Without the squares, the changes count as whole ones."""
    stored = {"lost_squared": stored["lost"], "gained_squared": stored["gained"]} | stored
    return Estimate(
        **{name: np.reshape(each, shape) for name, each in taken(stored, _OF_ESTIMATE).items()}
    )
