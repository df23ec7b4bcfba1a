"""The file of an audit. docs/formats.md describes it."""

import os
import re
from typing import Any

import numpy as np

from invwidgets.checks.result import judge
from invwidgets.runtime import container
from invwidgets.scores.estimates import Estimate, Limits
from invwidgets.scores.findings import (
    AuditFindings,
    CheckFindings,
    Control,
    Example,
    Row,
    Thumbnail,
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
_OF_CHECK = (
    *("model", "task", "description", "opening", "obstacle", "indices", "class_codes", "passes"),
)
_OF_TABLE = ("reference", "groups", "baseline", "cosine")
_OF_LIMITS = ("tested", "max_drop", "min_score", "other_tests", "against_baseline")
_OF_ESTIMATE = ("lost", "gained", "count", "images", "risk_high", "risk_low")
_PICTURE = re.compile(
    r"data:(image/png|image/jpeg|text/plain;charset=utf-8);base64,[A-Za-z0-9+/=]*"
)


def save_audit(findings: AuditFindings, target: Any) -> None:
    """Write `findings` to a path, atomically, or to a buffer."""
    rows = [
        _entries(row, _OF_ROW) | {"check": row.findings and _pack_check(row.findings)}
        for row in findings.rows
    ]
    content = _entries(findings, _OF_AUDIT) | {"notes": findings.notes, "rows": rows}
    container.write(target, FORMAT, VERSION, content)


def load_audit(path: str | os.PathLike[str]) -> AuditFindings:
    """Read what `save_audit` wrote."""
    with container.reading(path, FORMAT, VERSION) as stored:
        if "indices" not in stored:
            _migrate_version_1(stored)
        rows = (
            Row(**_taken(row, _OF_ROW), findings=row["check"] and _unpack_check(row["check"]))
            for row in stored["rows"]
        )
        notes = tuple(map(str, stored["notes"]))
        return AuditFindings(**_taken(stored, _OF_AUDIT), notes=notes, rows=tuple(rows))


def _migrate_version_1(stored: dict[str, Any]) -> None:
    """It has the images' positions only in its rows, no groups, and every task's options."""
    checks = [row["check"] for row in stored["rows"] if row["check"]]
    stored["indices"] = checks[0]["indices"] if checks else np.zeros(0, np.int64)
    for check in checks:
        check["groups"] = np.arange(len(check["indices"]))  # Its estimates allow for the true ones.
    defaults, scoring = {"top_k": 1, "false_accept": 0.01, "score": None}, stored["scoring"]
    stored["scoring"] = {k: v for k, v in scoring.items() if (k, v) not in defaults.items()}
    if scoring["task"] == "score":
        name = re.search(r"Task: your own score, (\w+)", stored["description"])
        stored["scoring"]["score"] = name[1] if name else ""


def _pack_check(findings: CheckFindings) -> dict[str, Any]:
    limits, shortfall = findings.limits, findings.shortfall
    return _entries(findings, _OF_CHECK) | {
        **_entries(findings.table, _OF_TABLE),
        "scores": findings.table.swept,
        "limits": _entries(limits, _OF_LIMITS),
        "axis": _pack_axis(limits.axis),
        "drops": _entries(findings.drops, _OF_ESTIMATE),
        "shortfall": shortfall and _entries(shortfall, _OF_ESTIMATE),
        "class_names": findings.class_names,
        "examples": [
            [each.name, each.step, [[p.title, p.url, p.caption, p.wrong] for p in each.pictures]]
            for each in findings.examples
        ],
        "controls": [[c.cause, c.step, c.images, c.drop, c.is_shown] for c in findings.controls],
        "notes": findings.notes,
    }


def _unpack_check(stored: dict[str, Any]) -> CheckFindings:
    shortfall = {name: each.reshape(()) for name, each in (stored["shortfall"] or {}).items()}
    findings = CheckFindings(
        **_taken(stored, _OF_CHECK),
        table=ScoreTable(swept=read_only(stored["scores"]), **_taken(stored, _OF_TABLE)),
        limits=Limits(axis=_unpack_axis(stored["axis"]), **_taken(stored["limits"], _OF_LIMITS)),
        drops=Estimate(**_taken(stored["drops"], _OF_ESTIMATE)),
        shortfall=Estimate(**shortfall) if shortfall else None,
        class_names=tuple(map(str, stored["class_names"])),
        examples=tuple(
            Example(name, step, tuple(Thumbnail(*each) for each in pictures))
            for name, step, pictures in stored["examples"]
        ),
        controls=tuple(Control(*each) for each in stored["controls"]),
        notes=tuple(map(str, stored["notes"])),
    )
    # Any other address would be fetched by whoever opens the audit.
    if not all(_PICTURE.fullmatch(p.url) for each in findings.examples for p in each.pictures):
        raise ValueError("a thumbnail is no image")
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


def _entries(value: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def _taken(stored: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    values = (stored[name] for name in names)
    return {
        name: read_only(value) if isinstance(value, np.ndarray) else value
        for name, value in zip(names, values, strict=True)
    }
