"""An audit in three plain sentences: the answer, what breaks it first, and what to do next."""

import numpy as np

from invwidgets.audits.answers import RowAnswer, more_images, overall_label
from invwidgets.checks.result import obstacle_of
from invwidgets.scores.answer import strangers_decide
from invwidgets.scores.findings import AuditFindings, CheckFindings
from invwidgets.scores.resolution import resolution_of
from invwidgets.scores.slice_report import leading_slice
from invwidgets.transforms.conditions import ORIGINAL
from invwidgets.wording import counted, percent


def summary_of(findings: AuditFindings, answers: list[RowAnswer]) -> list[str]:
    """For a reader from outside the field."""
    tested = [each for each in answers if each.status != "not applicable"]
    if findings.baseline is None:
        start = [_answer(findings, tested), _first_break(tested)]
    else:
        start = [_compared_answer(findings, tested), _differences(tested)]
    return [*start, _next_step(findings, tested)]


def _answer(findings: AuditFindings, answers: list[RowAnswer]) -> str:
    label, model = overall_label(answers), findings.model
    rows = [each for each in answers if each.row.name != "untransformed"]
    changes, limit = counted(len(rows), "tested change"), f"{100 * findings.max_drop:g} in 100"
    if broken := sum(each.status == "outside" for each in rows):
        return f"{model} is not reliable under {broken} of the {changes} to its images."
    if label == "outside":
        return f"{model} scores less than is required, even on unchanged images."
    if label == "within":
        return f"{model} is reliable: none of {changes} to its images costs it more than {limit}."
    return f"It is not yet known whether {model} is reliable under the {changes} to its images."


def _first_break(answers: list[RowAnswer]) -> str:
    """The sweep that breaks at the smallest share of its range, and of those the worst."""
    breaks = [
        (*_mildest_break(found), each.row.name, found)
        for each in answers
        if (found := each.row.findings) and found.breaks.any()
    ]
    if breaks:
        _, step, name, found = min(breaks, key=lambda each: round(each[0], 6))
        return f"The first to break it is {_subject(name, found, step)}: {_change(found, step)}."
    for each in answers:
        if (found := each.row.findings) and each.step is not None:
            name = _subject(each.row.name, found, each.step)
            start = f"Nothing was shown to break it, and {name} comes nearest"
            return f"{start}: {_change(found, each.step)}."
    return "Nothing was shown to break it."


def _mildest_break(found: CheckFindings) -> tuple[float, int]:
    axis = found.limits.axis
    if axis.factors or axis.words or not found.means_break.any():
        return 1, found.deciding_step or 0
    distances = np.abs(axis.values - found.center)
    step = int(np.where(found.means_break, distances, np.inf).argmin())
    return float(distances[step] / distances.max()), step


def _change(found: CheckFindings, step: int) -> str:
    """What happens at a `step`, as "at 15°, its score falls from 81 % to 60 %"."""
    if (row := leading_slice(found)) and not found.means_break[step]:
        where, scores = found.limits.axis.value_labels[row.step], (row.before, row.score)
        return "at {}, its score on the {} falls from {} to {}".format(
            where, row.title, *map(percent, scores)
        )
    where, table = f"at {found.limits.axis.value_labels[step]}", found.table
    if found.strangers and strangers_decide(found, step):
        rise = 100 * max(0, found.strangers.mean[step])
        return f"{where}, it accepts {rise:.2g} more in 100 strangers"
    is_seen = np.arange(len(table)) < found.drops.images[step]
    before, after = (
        float(table.mean(np.where(is_seen, each, np.nan)))
        for each in (table.reference, table.swept[step])
    )
    verb = "falls" if after < before else "goes"
    return f"{where}, its score {verb} from {percent(before)} to {percent(after)}"


def _compared_answer(findings: AuditFindings, answers: list[RowAnswer]) -> str:
    model, baseline = findings.model, findings.baseline
    worse, better = (sum(each.verdict == word for each in answers) for word in ("worse", "better"))
    tests = counted(len(answers), "test")
    if worse:
        others = f"and better in {better or 'none'}"
        return f"{model} is worse than {baseline} in {worse} of {tests}, {others}."
    gains = f"better than {baseline} in {better} of {tests}"
    if overall_label(answers) == "within":
        return (
            f"{model} is {gains}, and worse in none."
            if better
            else f"{model} is no worse than {baseline} in any of {tests}."
        )
    if better:
        return f"{model} is {gains}, and loses too much in none so far."
    return f"It is not yet known whether {model} is as good as {baseline}."


def _differences(answers: list[RowAnswer]) -> str:
    def place(answer: RowAnswer) -> str:
        found, name = answer.comparison, _plain(answer.row.name)
        assert found is not None and answer.row.findings is not None
        where = f"under {name} at {found.value}" if found.value else "on unchanged images"
        if answer.verdict == "worse" and (row := leading_slice(answer.row.findings)):
            scores = f"{percent(row.score)} against {percent(row.before)}"
            return f"on the {row.title} {where}, with {scores}"
        return f"{where}, with {percent(found.score)} against {percent(found.baseline_score)}"

    worse, better = ([each for each in answers if each.verdict == w] for w in ("worse", "better"))
    parts = [f"falls behind the most {place(each)}" for each in worse[:1]]
    doubtful = [each for each in answers if each.comparison and each.comparison.high < 0]
    parts = parts or [f"is somewhat behind {place(each)}" for each in doubtful[:1]]
    parts += [f"is ahead the most {place(each)}" for each in better[-1:]]
    return (
        f"Its score {', and '.join(parts)}."
        if parts
        else "No difference was shown between the two."
    )


def _next_step(findings: AuditFindings, answers: list[RowAnswer]) -> str:
    label, found = overall_label(answers), [a.row.findings for a in answers if a.row.findings]
    broken = [
        _subject(a.row.name, a.row.findings, a.step)
        for a in answers
        if a.status == "outside" and a.row.name != "untransformed"
    ]
    if label == "outside" and findings.baseline is not None:
        return f"Keep {findings.baseline} wherever images like those occur."
    if broken:
        return f"Keep such images away from it, or train it on them, first with {broken[0]}."
    if label == "outside" or any(map(obstacle_of, found)):
        return "See that it is the right model, and that it gets its images as in its training."
    if label == "within":
        return "Use it as far as these tests go, and repeat them when it or the camera changes."
    if any(each.status == "failed" for each in answers):
        return "Mend the tests that failed with an error, and run them again."
    if any(each.status == "open" for each in answers):
        return "Let the audit run to its end."
    resolution, more = resolution_of(found), more_images(answers)
    if resolution and resolution.samples:
        return f"Test it again on {resolution.samples:,} images, or allow a larger loss."
    return (
        f"Test it on {f'about {more:,} ' if more else 'many '}more images, or allow a larger loss."
    )


def _subject(name: str, found: CheckFindings | None, step: int | None) -> str:
    """What to call a sweep. Of real conditions, it is the one at that `step`."""
    words = found.limits.axis.words if found else ()
    return words[step] if words[:1] == (ORIGINAL,) and step is not None else _plain(name)


def _plain(name: str) -> str:
    return name.replace("_", " ")
