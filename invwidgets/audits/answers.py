"""Judges an audit's findings: each row's status, worst first, and the whole in words."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from invwidgets.checks.cards import deciding_intervals
from invwidgets.checks.result import ModelCheck, comparison_of, judge, obstacle_of
from invwidgets.scores.answer import (
    bound_sentence,
    floor_sentence,
    loss_in_words,
    mean_ap_sentence,
    mean_loss_in_words,
    mistakes_sentence,
    new_groups,
    strangers_decide,
)
from invwidgets.scores.comparison import Comparison
from invwidgets.scores.findings import AuditFindings, CheckFindings, Row
from invwidgets.scores.resolution import resolution_of
from invwidgets.scores.slice_report import (
    coverage_sentence,
    flagged_sentences,
    flagged_slice,
    leading_slice,
    slice_loss,
)
from invwidgets.tasks.chance import NO_OP_REASON
from invwidgets.wording import percent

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
    def comparison(self) -> Comparison | None:
        """How it fares against the baseline; None without one, or if nothing is scored."""
        return comparison_of(self.row.findings) if self.row.findings else None

    @property
    def verdict(self) -> str:
        """Its status; or against a baseline, the outcome of that comparison once it has one."""
        compared, status = self.comparison, self.status
        if (
            compared is None
            or status == "failed"
            or (status, compared.outcome) == ("open", "undecided")
        ):
            return status
        return (
            "below floor"
            if status == "outside" and compared.outcome != "worse"
            else compared.outcome
        )

    @cached_property
    def step(self) -> int | None:
        """The step that decides its label; None if none was scored."""
        found = self.row.findings
        return None if found is None else found.deciding_step

    @cached_property
    def loss(self) -> tuple[float, float, float]:
        """The drop at that step, and the ends of its interval; NaN if there is none."""
        if self.row.findings is None or self.step is None:
            return np.nan, np.nan, np.nan
        found = self.row.findings
        drops = found.strangers if strangers_decide(found, self.step) else found.drops
        mean, low, high = deciding_intervals(found, drops)[self.step].tolist()
        return mean, low, high

    @property
    def summary(self) -> str:
        """Its loss in a few words, such as "32 at 15° (21 to 43)"; or else why it has none."""
        found = self.row.findings
        if found is None:
            return self.row.error or self.row.inapplicable
        if self.step is None:
            return "" if self.status == "open" else f"scores {_reference_in_words(found)}"
        row = leading_slice(found) if self.verdict == "worse" else None
        row = row if self.comparison else flagged_slice(found)
        if row and not found.means_break.any():
            return f"{row.title}: {slice_loss(found, row)}"
        if found.strangers and strangers_decide(found, self.step):
            return f"strangers: {loss_in_words(found.limits, found.strangers, self.step)}"
        if compared := self.comparison:
            scores = f"{percent(compared.score)} against {percent(compared.baseline_score)}"
            return (
                f"{compared.gain_in_words}{compared.value and f' at {compared.value}'}:\n{scores}"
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
    return sorted(answers, key=_rank)


def _rank(answer: RowAnswer) -> tuple[bool, int, bool, float]:
    """Of the undecided rows, one with a slice in doubt is the worst."""
    found, loss = answer.row.findings, float(np.nan_to_num(answer.loss[0], nan=-1))
    has_doubt = found is not None and answer.status != "outside" and found.doubted.any()
    is_better = answer.verdict == "better" and not has_doubt
    gain = answer.comparison.gain if answer.comparison else -loss
    rank = _RANKS["within" if is_better else answer.status]
    return answer.status == "not applicable", rank + is_better, not has_doubt, gain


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
    if findings.baseline is not None:
        sentences = _compared_sentences(findings, answers, sentences)
    elif worst and worst.row.findings and worst.step is not None:
        found, name = worst.row.findings, worst.row.name
        subject = "Untransformed, it" if name == "untransformed" else f"The worst is {name}, which"
        if leading := leading_slice(found):
            where = "Untransformed" if name == "untransformed" else f"Under {name}"
            sentences.insert(0, flagged_sentences(found, leading, f"{where}, the"))
            subject = "Overall it"
        sentences.append(
            f"{subject} {mean_loss_in_words(found, worst.step)}; your limit is {limit}."
        )
        sentences.append(
            coverage_sentence(found) if worst.status == "within" else mistakes_sentence(found)
        )
        sentences.append(mean_ap_sentence(found))
    aside = [row.findings.side_loss for row in findings.rows if row.findings]
    sentences += max(filter(None, aside), default=(0,))[1:]
    if failed := [each.row.name for each in answers if each.row.error]:
        sentences.append(f"Failed with an error: {_listed(failed)}.")
    if overall_label(answers) == "inconclusive":
        sentences += _what_is_left(answers)
    elif resolution := resolution_of([row.findings for row in findings.rows if row.findings]):
        sentences.append(f"For the undecided ones, {resolution.sentence}")
    return " ".join(filter(None, sentences))


def _compared_sentences(
    findings: AuditFindings, answers: list[RowAnswer], start: list[str]
) -> list[str]:
    """The `start`, and then where the model fares worst against its baseline, and where best."""
    sentences, limit = list(start), f"{100 * findings.max_drop:g}"
    for each in answers:
        if each.row.name == "untransformed" and each.comparison:
            outcome = each.comparison.outcome
            clause = f", which is {outcome}" * (outcome in ("worse", "better"))
            gain, images = each.comparison.gain_in_words, each.comparison.images
            is_part = images < np.isfinite(findings.reference).sum()
            start_of = f"On the first {images:,}, the" if is_part else "The"
            sentences.insert(1, f"{start_of} difference is {gain}{clause}.")
    compared = [(each, each.comparison) for each in _transforms(answers) if each.comparison]
    for each in (each for each in answers if each.row.findings and each.status == "outside"):
        assert each.row.findings is not None
        if leading := leading_slice(each.row.findings):
            where = (
                "Untransformed" if each.row.name == "untransformed" else f"Under {each.row.name}"
            )
            sentences.insert(0, flagged_sentences(each.row.findings, leading, f"{where}, the"))
        break
    for each, worst in compared[:1]:
        assert each.row.findings is not None
        words = worst.in_words
        if strangers_decide(each.row.findings, worst.step):
            words = mean_loss_in_words(each.row.findings, worst.step)
        if worst.outcome != "better":
            sentences.append(
                f"It fares worst under {each.row.name}, where it {words}; your limit is a loss "
                f"of {limit}."
            )
    for each, best in compared[-1:]:
        if best.outcome == "better":
            sentences.append(f"It gains the most under {each.row.name}, where it {best.in_words}.")
    return sentences


def _on_references(findings: AuditFindings) -> list[str]:
    """Sentences on why the untransformed score, or a sweep's own reference, falls short."""
    shared, own = list[str](), list[str]()
    for name, found in ((row.name, row.findings) for row in findings.rows if row.findings):
        floor = floor_sentence(found)
        faults = list(filter(None, [floor, obstacle_of(found)]))
        count = min(len(findings.reference), len(found.table))  # Each may have skipped others.
        gap = np.nanmean(findings.reference[:count] - found.table.reference[:count])
        if gap > findings.max_drop or (gap and faults):
            score = _reference_in_words(found)
            own += [f"Under {name} even the reference is changed, and scores {score}.", *faults]
        elif found.obstacle == NO_OP_REASON:
            own.append(f"Under {name}: {NO_OP_REASON}")
        else:
            shared += faults
    return [*dict.fromkeys(shared), *own]


def _reference_in_words(found: CheckFindings) -> str:
    return f"{percent(found.table.reference_score)} on {found.table.reference_images:,} images"


def _transforms(answers: list[RowAnswer]) -> list[RowAnswer]:
    return [each for each in answers if each.row.name != "untransformed"]


def _looks_outside(answer: RowAnswer) -> bool:
    assert answer.row.findings is not None
    return answer.loss[0] > answer.row.findings.limits.max_drop


def _counts_sentence(findings: AuditFindings, answers: list[RowAnswer]) -> str:
    counts = Counter(each.verdict for each in answers)
    total = len(answers) - counts["not applicable"]
    if total == 0:
        return "None of the transforms applies to these images."
    parts = [
        f"{count} {verbs[count == 1]}"
        for count, verbs in (
            (counts["outside"], ("break it", "breaks it")),
            (counts["within"], ("hold", "holds")),
            *(
                (counts[w], (f"are {w}", f"is {w}"))
                for w in ("worse", "better", "no worse", "below floor")
            ),
            (counts["inconclusive"] + counts["undecided"], ("are undecided", "is undecided")),
            (counts["open"], ("are still open", "is still open")),
            (counts["failed"], ("failed",) * 2),
        )
        if count
    ]
    joined = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"Of {total} transform{'s' if total > 1 else ''}, {joined}."


def _what_is_left(answers: list[RowAnswer]) -> list[str]:
    """Sentences on what an inconclusive audit has shown all the same, and what would settle it."""
    found = [each.row.findings for each in answers if each.row.findings]
    if any(each.status == "failed" for each in answers):
        return []
    if any(map(obstacle_of, found)) or not any(each.limits.tested.any() for each in found):
        return []
    if all(each.of_means().label == "within" for each in found):
        return []  # A slice is in doubt, and the answer has named it.
    resolution = resolution_of(found)
    if any(each.status == "open" for each in answers):
        return [resolution.sentence] if resolution else []
    if resolution and resolution.samples:
        return [bound_sentence(found), resolution.sentence]
    more = more_images(answers)
    ending = (
        f"About {more:,} more images{new_groups(found[0].drops)} would settle it."
        if more
        else "More images will hardly settle it."
    )
    return [bound_sentence(found), resolution.sentence if resolution else "", ending]


def _listed(names: list[str]) -> str:
    return ", ".join([*names[:_NAMED], "…"] if len(names) > _NAMED else names)
