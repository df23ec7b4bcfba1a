"""An audit for other readers: as text, Markdown, records and an offline page."""

import math
import os
import re
from typing import Any

import numpy as np

from invwidgets.audits.answers import RowAnswer, more_images, overall_label, overall_reason
from invwidgets.audits.cards import audit_cards, detail_cards, title_of
from invwidgets.audits.summary import summary_of
from invwidgets.checks.result import control_sentences, obstacle_of
from invwidgets.scores.findings import AuditFindings
from invwidgets.scores.slice_report import slice_cells, slice_records, slice_rows
from invwidgets.views.assets import palettes
from invwidgets.views.page import AuditArchive, write_html
from invwidgets.wording import aligned, percent

_SIGNS = {"within": "✅", "outside": "❌", "failed": "⚠️", "not applicable": "⚪"}
_SIGNS |= {"better": "✅", "no worse": "✅", "worse": "❌", "below floor": "❌"}
# The further columns of a table against a baseline, and what each takes from a `Comparison`.
_COMPARED = {
    "comparison": "outcome",
    "compared_at": "value",
    "score": "score",
    "baseline_score": "baseline_score",
    "gain": "gain",
    "gain_low": "low",
    "gain_high": "high",
}


def _record_of(answer: RowAnswer) -> dict[str, Any]:
    """One row of `Audit.table`, with None for what is unknown."""
    check, found, step = answer.check, answer.row.findings, answer.step
    scalars = {} if check is None else check.scalars()
    drop, low, high = (None if math.isnan(each) else each for each in answer.loss)
    is_scored = found is not None and step is not None
    worst = next((row for row in (slice_rows(found, 1) if found else ()) if row.is_judged), None)
    return {
        "transform": answer.row.name,
        "label": answer.status,
        "drop": drop,
        "drop_low": low,
        "drop_high": high,
        "worst_at": found.limits.axis.value_labels[step] if found and step is not None else None,
        "images": int(found.drops.images[step]) if found and is_scored else None,
        **{
            name: scalars.get(name)
            for name in ("safe_low", "safe_high", "breaks_below", "breaks_above", "worst_case")
        },
        "worst_slice": worst and worst.title,
        "worst_slice_drop": worst and worst.drop,
        "more_images": None if check is None else check.more_images,
        "passes": None if check is None else check.passes,
        "reason": answer.reason,
    }


def records_of(findings: AuditFindings, answers: list[RowAnswer]) -> list[dict[str, Any]]:
    """The rows of `Audit.table`. Against a baseline they hold the comparison too."""
    if findings.baseline is None:
        return list(map(_record_of, answers))
    return [
        _record_of(each)
        | {name: getattr(each.comparison, of, None) for name, of in _COMPARED.items()}
        for each in answers
    ]


def all_slices(answers: list[RowAnswer]) -> list[dict[str, Any]]:
    """The rows of `Audit.slices`."""
    return [
        {"transform": each.row.name, **record}
        for each in answers
        if each.row.findings
        for record in slice_records(each.row.findings)
    ]


def as_json(findings: AuditFindings, answers: list[RowAnswer]) -> dict[str, Any]:
    """What `invwidgets audit --json` prints. docs/formats.md describes it."""
    score, images = findings.reference_score
    return {
        "format": "invwidgets audit answer",
        "version": 1,
        "label": overall_label(answers),
        "reason": overall_reason(findings, answers),
        "max_drop": findings.max_drop,
        "confidence": findings.confidence,
        "more_images": more_images(answers),
        "model": findings.model,
        "baseline": findings.baseline,
        "description": findings.description,
        "reference_score": score,
        "reference_images": images,
        "passes": findings.passes,
        "transforms": records_of(findings, answers),
        "slices": all_slices(answers),
        "notes": findings.notes,
    }


def as_text(findings: AuditFindings, answers: list[RowAnswer]) -> str:
    """The answer, a table of the transforms, and the notes."""
    header, *rows = _cells(findings, answers)
    # A row without a check has its cause in place of a loss, and that sets no width.
    measured = [header, *(row for row, a in zip(rows, answers, strict=True) if a.check is not None)]
    widths = [
        max(len(row[at]) for row in (measured if at > 1 else [header, *rows]))
        for at in range(len(header))
    ]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in [header, *rows]]
    lines = [
        *table,
        *aligned(_flagged_cells(answers)),
        f"{title_of(findings)}. {findings.description}",
        *_notes(findings, answers),
    ]
    opening = f"{overall_label(answers)}: {overall_reason(findings, answers)}"
    return "\n".join([opening, *(f"  {line}" for line in lines)])


def as_markdown(findings: AuditFindings, answers: list[RowAnswer]) -> str:
    """The same, for a comment on a pull request."""
    header, *rows = ([_escaped(cell) for cell in row] for row in _cells(findings, answers))
    for row, answer in zip(rows, answers, strict=True):
        row[1] = f"{_SIGNS.get(answer.verdict, '❔')} {row[1]}"
    label = overall_label(answers)
    slices = [[_escaped(cell) for cell in row] for row in _flagged_cells(answers)]
    notes = (f"- {_escaped(note)}" for note in [findings.description, *_notes(findings, answers)])
    return "\n\n".join(
        [
            f"### {_SIGNS.get(label, '❔')} {_escaped(title_of(findings))}: {label}",
            _escaped(overall_reason(findings, answers)),
            *(_markdown_table(*each) for each in ([header, *rows], slices) if each),
            "<details><summary>How it was measured</summary>",
            "\n".join(notes),
            "</details>",
        ]
    )


def write_audit_page(
    findings: AuditFindings, answers: list[RowAnswer], path: str | os.PathLike[str]
) -> None:
    """Write the offline page, atomically."""
    in_suite_order = sorted(answers, key=lambda each: each.number)
    summary = summary_of(findings, answers)
    archive = AuditArchive(
        palettes=palettes(),
        cards=audit_cards(findings, answers, summary=summary),
        details=list(map(detail_cards, in_suite_order)),
    )
    title = f"{title_of(findings)}: {overall_label(answers)}"
    notes = "\n".join([findings.description, *findings.notes])
    text = f"{' '.join(summary)}\n\n{as_text(findings, answers)}"
    write_html(path, title, archive, "audit_page", text, ("How it was measured", notes))


def _cells(findings: AuditFindings, answers: list[RowAnswer]) -> list[list[str]]:
    if findings.baseline is not None:
        return [
            ["Transform", "Comparison", "Gain", "At", "Model", "Baseline", "Images"],
            *map(_compared_cells, answers),
        ]
    rows = [["Transform", "Label", "Loses", "Images", "Shown to hold", "Shown to break at"]]
    for each in answers:
        safe, broken, images = "", "", _record_of(each)["images"]
        if each.check is not None and (found := each.row.findings):
            axis = found.limits.axis
            names = dict(zip(axis.values.tolist(), axis.value_labels, strict=True))
            if axis.words and not axis.has_range:
                safe, broken = (
                    ", ".join(np.array(axis.words)[where & found.limits.tested])
                    for where in (found.holds & (not obstacle_of(found)), found.breaks)
                )
            elif len(names) > 1:
                safe = " to ".join(names[end] for end in dict.fromkeys(each.check.safe_range or ()))
                broken = ", ".join(names[at] for at in each.check.breaks_at or () if at is not None)
        rows.append(
            [
                each.row.name,
                each.status,
                " ".join(each.summary.split()),
                f"{images:,}" if images else "",
                safe,
                broken,
            ]
        )
    return rows


def _compared_cells(answer: RowAnswer) -> list[str]:
    start, found, checked = (
        [answer.row.name, answer.verdict],
        answer.comparison,
        answer.row.findings,
    )
    if checked and answer.verdict == "worse" and not checked.means_break.any():
        start[1] = "worse in a slice"
    if found is None or answer.summary.startswith("strangers"):
        return [*start, " ".join(answer.summary.split()), "", "", "", ""]
    return [
        *start,
        found.gain_in_words,
        found.value,
        percent(found.score),
        percent(found.baseline_score),
        f"{found.images:,}",
    ]


def _flagged_cells(answers: list[RowAnswer]) -> list[list[str]]:
    """A table of each row's worst slice, where that looks to be beyond its limit; or empty."""
    table: list[list[str]] = []
    for name, found in ((each.row.name, each.row.findings) for each in answers):
        if found and (
            rows := [
                row
                for row in slice_rows(found, 1)
                if row.is_flagged or (row.is_judged and row.drop > found.limits.slice_limit)
            ]
        ):
            header, *cells = slice_cells(found, rows)
            table = (table or [["Transform", *header]]) + [[name, *row] for row in cells]
    return table


def _markdown_table(header: list[str], *rows: list[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _notes(findings: AuditFindings, answers: list[RowAnswer]) -> list[str]:
    controls = [
        f"{each.row.name}: {sentence}"
        for each in answers
        if each.row.findings
        for sentence in control_sentences(each.row.findings)[0]
    ]
    return [*controls, *findings.notes]


def _escaped(text: str) -> str:
    """`text` on one line, where nothing is read as Markdown, HTML or a mention."""
    escaped = re.sub(r"([\\`*_\[\]<>|~$#&!])", r"\\\1", " ".join(text.split()))
    return escaped.replace("@", "@\u200b")
