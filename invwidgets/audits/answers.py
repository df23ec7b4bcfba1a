"""Judges an audit's findings: each row's status, worst first, and the whole in words."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from invwidgets.checks.cards import deciding_intervals
from invwidgets.checks.result import ModelCheck, judge, obstacle_of
from invwidgets.scores.answer import floor_sentence, loss_in_words, new_groups, points_in_words
from invwidgets.scores.findings import AuditFindings, Row
from invwidgets.tasks.chance import NO_OP_REASON
from invwidgets.wording import percent, points

# From worst to best. A row is "open" while more of the images at hand may settle it.
Status: TypeAlias = Literal["outside", "failed", "inconclusive", "open", "within", "not applicable"]
_RANKS = {"outside": 0, "failed": 1, "inconclusive": 2, "open": 2, "within": 3, "not applicable": 4}
_NAMED = 3


@dataclass(frozen=True, eq=False)
class RowAnswer:
    """One row of an audit, judged."""

    number: int  # its position in the suite
    row: Row
    check: ModelCheck | None

    @property
    def status(self) -> Status:
        """Its label, or else why it has none."""
        if self.check is None or self.row.findings is None:
            return "failed" if self.row.error else "not applicable"
        if self.row.error and self.check.label != "outside":
            return "failed"
        if self.check.label != "inconclusive":
            return "within" if self.check else "outside"
        is_settled = self.row.settled_at == self.row.findings.limits.max_drop
        return "inconclusive" if is_settled else "open"

    @cached_property
    def step(self) -> int | None:
        """The step that decides its label; None if none was scored."""
        found = self.row.findings
        return None if found is None else found.limits.deciding_step(found.drops)

    @cached_property
    def loss(self) -> tuple[float, float, float]:
        """The drop at that step, and the ends of its interval; NaN if there is none."""
        if self.row.findings is None or self.step is None:
            return np.nan, np.nan, np.nan
        mean, low, high = deciding_intervals(self.row.findings)[self.step].tolist()
        return mean, low, high

    @property
    def summary(self) -> str:
        """Its loss in a few words, such as "32 at 15° (21 to 43)"; or else why it has none."""
        found = self.row.findings
        if found is None:
            return self.row.error or self.row.inapplicable
        if self.step is None:
            return (
                "" if self.status == "open" else f"scores {points(found.table.reference_score)} %"
            )
        return loss_in_words(found.limits, found.drops, self.step)

    @property
    def reason(self) -> str:
        """Its answer in whole sentences."""
        if self.check is None:
            return self.summary
        return self.check.reason + (self.row.error and f" At another value: {self.row.error}")


_checks: WeakKeyDictionary[Row, ModelCheck] = WeakKeyDictionary()


def _check_of(row: Row) -> ModelCheck | None:
    """The answer that a row's findings give. A live audit keeps most rows between looks."""
    if row.findings and row not in _checks:
        _checks[row] = judge(row.findings)
    return _checks.get(row)


def row_answers(findings: AuditFindings) -> list[RowAnswer]:
    """The answer of each row, worst first."""
    answers = [RowAnswer(number, row, _check_of(row)) for number, row in enumerate(findings.rows)]
    return sorted(answers, key=lambda a: (_RANKS[a.status], -np.nan_to_num(a.loss[0], nan=-1)))


def overall_label(answers: list[RowAnswer]) -> str:
    """The label "outside" if any row has it, "within" if all that apply do, or "inconclusive"."""
    statuses = {each.status for each in answers} - {"not applicable"}
    if "outside" in statuses:
        return "outside"
    has_sweeps = any(each.check is not None for each in _transforms(answers))
    return "within" if statuses == {"within"} and has_sweeps else "inconclusive"


def more_images(answers: list[RowAnswer]) -> int | None:
    """About how many more images would settle an inconclusive audit; None if that is unknown."""
    undecided = [each for each in answers if each.status not in ("within", "not applicable")]
    if not undecided or any(each.status != "inconclusive" for each in undecided):
        return None
    counts = {each: each.check.more_images for each in undecided if each.check is not None}
    # One row that turns out outside settles the whole, while "within" takes them all.
    failing = [count for each, count in counts.items() if count and _looks_outside(each)]
    if failing or not all(counts.values()):
        return min(failing, default=None)
    return max(filter(None, counts.values()))


def overall_reason(findings: AuditFindings, answers: list[RowAnswer]) -> str:
    """The answer of the whole audit, in words."""
    sentences, limit = [findings.opening], f"{100 * findings.max_drop:g}"
    sentences += _on_references(findings)
    sentences.append(_counts_sentence(findings, _transforms(answers)))
    worst = next((each for each in answers if each.step is not None), None)
    if worst and worst.row.findings and worst.step is not None:
        limits, drops, name = worst.row.findings.limits, worst.row.findings.drops, worst.row.name
        loss = loss_in_words(limits, drops, worst.step)
        subject = "Untransformed, it" if name == "untransformed" else f"The worst is {name}, which"
        sentences.append(f"{subject} loses {loss}; your limit is {limit}.")
    if failed := [each.row.name for each in answers if each.row.error]:
        sentences.append(f"Failed with an error: {_listed(failed)}.")
    if overall_label(answers) == "inconclusive":
        sentences += _what_is_left(findings, answers)
    return " ".join(sentences)


def _on_references(findings: AuditFindings) -> list[str]:
    """Sentences on why the untransformed score, or a sweep's own reference, falls short."""
    shared, own = list[str](), list[str]()
    for name, found in ((row.name, row.findings) for row in findings.rows if row.findings):
        floor = floor_sentence(found.limits, found.shortfall) if found.shortfall else ""
        faults = list(filter(None, [floor, obstacle_of(found)]))
        gap = np.nanmean(findings.reference[: len(found.table)] - found.table.reference)
        if gap > findings.max_drop or (gap and faults):
            score = percent(found.table.reference_score)
            own += [f"Under {name} even the reference is changed, and scores {score}.", *faults]
        elif found.obstacle == NO_OP_REASON:
            own.append(f"Under {name}: {NO_OP_REASON}")
        else:
            shared += faults
    return [*dict.fromkeys(shared), *own]


def _transforms(answers: list[RowAnswer]) -> list[RowAnswer]:
    return [each for each in answers if each.row.name != "untransformed"]


def _looks_outside(answer: RowAnswer) -> bool:
    assert answer.row.findings is not None
    return answer.loss[0] > answer.row.findings.limits.max_drop


def _counts_sentence(findings: AuditFindings, answers: list[RowAnswer]) -> str:
    counts = Counter(each.status for each in answers)
    total = len(answers) - counts["not applicable"]
    if total == 0:
        return "None of the transforms applies to these images."
    words = ("break it", "breaks it") if findings.baseline is None else ("got worse",) * 2
    holds = ("hold", "holds") if findings.baseline is None else ("are no worse", "is no worse")
    parts = [
        f"{count} {verbs[count == 1]}"
        for count, verbs in (
            (counts["outside"], words),
            (counts["within"], holds),
            (counts["inconclusive"], ("are undecided", "is undecided")),
            (counts["open"], ("are still open", "is still open")),
            (counts["failed"], ("failed",) * 2),
        )
        if count
    ]
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"Of {total} transform{'s' if total > 1 else ''}, {listed}."


def _what_is_left(findings: AuditFindings, answers: list[RowAnswer]) -> list[str]:
    """Sentences on what an inconclusive audit has shown all the same, and what would settle it."""
    if any(each.status in ("open", "failed") for each in answers):
        return []
    found = [each.row.findings for each in answers if each.row.findings]
    if any(map(obstacle_of, found)) or not any(each.limits.tested.any() for each in found):
        return []
    highest = max(deciding_intervals(each)[:, 2].max() for each in found)
    bound = points_in_words(highest, found[0].limits)
    shown = (
        f"loses no more than {bound}" if findings.baseline is None else f"is no worse than {bound}"
    )
    more = more_images(answers)
    ending = (
        f"about {more:,} more images{new_groups(found[0].drops)} would settle it"
        if more
        else "more images will hardly settle it"
    )
    return [f"It {shown} anywhere; {ending}."]


def _listed(names: list[str]) -> str:
    return ", ".join([*names[:_NAMED], "…"] if len(names) > _NAMED else names)
