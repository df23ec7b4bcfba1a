"""The file of an audit. docs/formats.md describes it."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from invwidgets.checks.result import judge
from invwidgets.data.slicing import Slicing
from invwidgets.runtime import container
from invwidgets.scores.findings import (
    AuditFindings,
    CheckFindings,
    Control,
    Row,
)
from invwidgets.scores.known import KnownScores
from invwidgets.scores.members import CLASS, Division, find_members
from invwidgets.scores.slices import Slices, SliceTest
from invwidgets.scores.storage import (
    entries,
    pack_evidence,
    pack_examples,
    pack_preview,
    pack_recorded,
    taken,
    unpack_evidence,
    unpack_examples,
    unpack_preview,
    unpack_recorded,
)
from invwidgets.scores.table import ScoreTable
from invwidgets.transforms.axis import Axis
from invwidgets.validation import Array, read_only

FORMAT, VERSION = "invwidgets audit", 2

# The entries that are stored as they are. Files rely on these names.
_OF_AUDIT = (
    *("model", "baseline", "description", "opening", "max_drop", "confidence", "samples"),
    *("indices", "reference", "images_key", "scoring", "passes"),
)
_OF_ROW = ("name", "key", "error", "inapplicable", "settled_at")
_OF_CHECK = ("model", "task", "description", "opening", "obstacle", "indices", "passes")
_OF_TABLE = ("reference", "groups", "baseline", "weights", "cosine")


def save_audit(findings: AuditFindings, target: Any) -> None:
    """Write `findings` to a path, atomically, or to a buffer."""
    rows = [
        entries(row, _OF_ROW)
        | {"operation": row.operation, "check": row.findings and _pack_check(row.findings)}
        for row in findings.rows
    ]
    content = entries(findings, _OF_AUDIT) | {"notes": findings.notes, "rows": rows}
    content["class_names"] = findings.class_names
    content["preview"] = pack_preview(findings.preview)
    content["recorded"] = pack_recorded(findings.recorded)
    container.write(target, FORMAT, VERSION, content)


def load_audit(path: str | os.PathLike[str]) -> AuditFindings:
    """Read what `save_audit` wrote."""
    with container.reading(path, FORMAT, VERSION) as stored:
        if "recorded" not in stored:
            _migrate_version_1(stored)
        rows = (
            Row(
                **taken(row, _OF_ROW),
                operation=row.get("operation"),
                findings=row["check"] and _unpack_check(row["check"]),
            )
            for row in stored["rows"]
        )
        notes = tuple(map(str, stored["notes"]))
        return AuditFindings(
            **taken(stored, _OF_AUDIT),
            class_names=tuple(map(str, stored.get("class_names", ()))),
            notes=notes,
            rows=tuple(rows),
            preview=unpack_preview(stored.get("preview")),
            recorded=unpack_recorded(stored["recorded"]),
        )


def _migrate_version_1(stored: dict[str, Any]) -> None:
    """It has the images' positions only in its rows, no groups, and every task's options.

    No slice decided there, so none does now, though its classes are shown as slices.
    """
    checks = [row["check"] for row in stored["rows"] if row["check"]]
    stored["recorded"] = None
    stored["indices"] = checks[0]["indices"] if checks else np.zeros(0, np.int64)
    for check in checks:
        check["groups"] = np.arange(len(check["indices"]))  # Its estimates allow for the true ones.
        check |= dict.fromkeys(["weights", "recorded", "strangers", "slices"]) | {"mistakes": ()}
        check["limits"] |= {"max_slice_drop": 1, "tests_strangers": False}
        for estimate in filter(None, [check["drops"], check["shortfall"]]):
            estimate["error"] = np.zeros_like(estimate["lost"])
    defaults, scoring = {"top_k": 1, "false_accept": 0.01, "score": None}, stored["scoring"]
    stored["scoring"] = {k: v for k, v in scoring.items() if (k, v) not in defaults.items()}
    if scoring["task"] == "score":
        name = re.search(r"Task: your own score, (\w+)", stored["description"])
        stored["scoring"]["score"] = name[1] if name else ""


def _slices_of_version_1(stored: dict[str, Any], found: CheckFindings) -> Slices | None:
    """From each image's class, which such a file has in their place."""
    if stored.get("class_codes") is None or found.task == "verification":
        return None
    classes = Slicing(CLASS, tuple(map(str, stored["class_names"])), stored["class_codes"])
    table, images = found.table, found.drops.images
    members = find_members([Division.of(classes)], np.arange(len(table)), table.groups)
    test = SliceTest(
        members, KnownScores(table).part, np.unique(images).tolist(), len(images), 0.025
    )
    test.renew(np.flatnonzero(images).tolist())
    return test.slices


def _pack_check(findings: CheckFindings) -> dict[str, Any]:
    return entries(findings, _OF_CHECK) | {
        **entries(findings.table, _OF_TABLE),
        "scores": findings.table.swept,
        "available": findings.available,
        **pack_evidence(findings),
        "axis": _pack_axis(findings.limits.axis),
        "recorded": pack_recorded(findings.recorded),
        "examples": pack_examples(findings.examples),
        "controls": [[c.cause, c.step, c.images, c.drop, c.is_shown] for c in findings.controls],
        "notes": findings.notes,
    }


def _unpack_check(stored: dict[str, Any]) -> CheckFindings:
    findings = CheckFindings(
        **taken(stored, _OF_CHECK),
        available=stored.get("available", 0),
        table=ScoreTable(swept=read_only(stored["scores"]), **taken(stored, _OF_TABLE)),
        **vars(unpack_evidence(stored, _unpack_axis(stored["axis"]))),
        recorded=unpack_recorded(stored["recorded"]),
        examples=unpack_examples(stored["examples"]),
        controls=tuple(Control(*each) for each in stored["controls"]),
        notes=tuple(map(str, stored["notes"])),
    )
    findings = replace(findings, slices=findings.slices or _slices_of_version_1(stored, findings))
    judge(findings)  # Arrays that do not go together fail here, and are reported as damage.
    return findings


def _pack_axis(axis: Axis) -> dict[str, Any]:
    return {
        "name": axis.name,
        "unit": axis.unit,
        "values": axis.values,
        "identity": None if axis.identity is None else float(axis.identity),
        "words": axis.words,
        "factors": list(map(_pack_axis, axis.factors)),
    }


def _unpack_axis(stored: dict[str, Any]) -> Axis:
    factors = tuple(map(_unpack_axis, stored["factors"]))
    values: Array = read_only(stored["values"])
    return Axis(
        stored["name"], stored["unit"], values, stored["identity"], tuple(stored["words"]), factors
    )
