"""Complete findings in a file. docs/formats.md describes it.

Every field is spelled out here, so that renaming one in the code cannot change the format.
"""

import io
import os
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from invwidgets.analysis.cures import CureTrial
from invwidgets.analysis.findings import AnalysisInfo, Findings, Thumbnails
from invwidgets.analysis.predictions import (
    HEAD_KINDS,
    HeadKind,
    Predictions,
    TaskInfo,
)
from invwidgets.analysis.stored_notes import read_notes
from invwidgets.analysis.task_answers import TaskAnswers
from invwidgets.metrics.divergences import Associativity, PathComparison
from invwidgets.metrics.names import DIVERGENCES, MERGES
from invwidgets.metrics.verdict import LABELS, Verdict
from invwidgets.notes import Note, kind_of
from invwidgets.runtime import container
from invwidgets.scores.evidence import Evidence
from invwidgets.scores.known import KnownScores
from invwidgets.scores.sequential import complete_evidence
from invwidgets.scores.storage import (
    pack_evidence,
    pack_examples,
    pack_preview,
    unpack_evidence,
    unpack_examples,
    unpack_preview,
)
from invwidgets.scores.table import ScoreTable
from invwidgets.similarity.names import MEASURES
from invwidgets.sparse.moments import check_width
from invwidgets.sparse.path import SparsePath, rows_of
from invwidgets.transforms.builtin import Operation
from invwidgets.transforms.sweep import check_values
from invwidgets.validation import Array, one_of

FORMAT, VERSION = "invwidgets result", 3

_HEADS_BY_SOURCE: dict[str, HeadKind] = {
    "the model's own head": "own",
    "a sparse layer standing in for the head (held-out images)": "sparse",
}
# Files of version 2 hold scores only for these tasks, and do not say what they are called.
_SCORE_NAMES = {"embedding": "recall", "verification": "match rate", "segmentation": "mean IoU"}


def save_findings(
    findings: Findings, path: str | os.PathLike[str] | io.BytesIO, packed: bool = True
) -> None:
    """Write complete `findings` to a file, atomically. `packed` compresses it, which takes time."""
    info, predictions, associativity = findings.info, findings.predictions, findings.associativity
    assert findings.verdict is not None
    content = {
        "settings": findings.settings,
        "model": info.model,
        "layer": info.layer,
        "width": info.width,
        "transform": info.transform,
        "unit": info.unit,
        "words": info.words,
        "values": info.values,
        "identity": None if info.identity is None else float(info.identity),
        "reference": info.reference,
        "idle": findings.no_op,
        "classes": info.class_names,
        "verdict": {
            "label": findings.verdict.label,
            "reasons": findings.verdict.reasons,
            "reason_kinds": [kind_of(reason) for reason in findings.verdict.reasons],
            "probability": findings.verdict.probability,
            "method": findings.verdict.method,
        },
        "combined_accuracy": findings.combined_accuracy,
        "cure": list(findings.cure),
        "answers": findings.answers and _pack_answers(findings.answers),
        "depth": findings.depth,
        "task_scores": _pack_scores(findings.table, findings.task),
        "evidence": findings.evidence and pack_evidence(findings.evidence),
        "preview": pack_preview(findings.preview),
        "probes": findings.probes,
        "layers_beat_chance": findings.layers_beat_chance,
        "notes": findings.notes,
        "description": info.description,
        "note_kinds": [kind_of(note) for note in findings.notes],
        "converged": findings.converged,
        "indices": findings.indices,
        "held_out": findings.held_out,
        "lambdas": findings.lambdas,
        "paths": [_pack_path(each) for each in findings.paths if each],
        "halves": [_pack_path(each) for each in findings.halves],
        "combined": _pack_path(associativity.combined),
        "merged": {merge: _pack_path(associativity.merged[merge]) for merge in MERGES},
        "merge_norms": associativity.comparison.norms,
        "merge_distances": associativity.comparison.distances,
        "divergences": findings.divergences,
        "variability": {name: np.array([value]) for name, value in findings.variability.items()},
        "cka_plain": findings.cka_plain,
        "cka_debiased": findings.cka_debiased,
        **({"cka_error": findings.cka_error} if findings.cka_error else {}),
        **({"likeness": findings.other_similarity} if findings.other_similarity else {}),
        "transfer": findings.transfer,
        "predictions": predictions
        and {
            "source": predictions.source,
            "head": predictions.head,
            "images": predictions.images,
            "files": predictions.files,
            "groups": np.unique(predictions.groups, return_inverse=True)[1],
            "weights": predictions.weights,
            "truth": predictions.truth,
            "chosen": predictions.predicted,
            "reference": predictions.reference,
            "names": predictions.names,
            "comparable": predictions.comparable,
        },
        "gallery": findings.thumbnails and _pack_gallery(findings.thumbnails),
    }
    container.write(path, FORMAT, VERSION, content, packed)


def load_findings(path: str | os.PathLike[str]) -> Findings:
    """Read a result's file, and check that its parts fit together."""
    with container.reading(path, FORMAT, VERSION) as stored:
        info = AnalysisInfo(
            model=str(stored["model"]),
            layer=str(stored["layer"]),
            width=int(stored["width"]),
            transform=str(stored["transform"]),
            unit=str(stored["unit"]),
            words=tuple(map(str, stored.get("words", ()))),
            values=check_values(stored["values"]),
            reference=range(len(stored["values"]) + 1)[stored["reference"]],
            class_names=_texts(stored["classes"]),
            identity=None if stored["identity"] is None else float(stored["identity"]),
            description=str(stored.get("description", "")),
            operation=_unpack_operation(stored["settings"].get("transform_options")),
        )
        check_width(info.width)
        steps, slots, lambdas = len(info.values), info.slots, _shaped(stored["lambdas"], None)
        k, square = len(lambdas), (slots, slots)

        def path_of(entry: dict[str, Array]) -> SparsePath:
            return _unpack_path(entry, lambdas, len(info.class_names), info.width)

        if len(stored["paths"]) != slots:
            raise ValueError("paths are missing")
        predictions = stored["predictions"] and _unpack_predictions(stored["predictions"], info)
        thumbnails = stored["gallery"] and _unpack_gallery(stored["gallery"], predictions)
        if other_similarity := stored.get("likeness"):
            other_similarity = (
                one_of("measure", other_similarity[0], MEASURES),
                _shaped(other_similarity[1], *square),
            )
        label = one_of("verdict", stored["verdict"]["label"], LABELS)
        probability = stored["verdict"].get("probability")
        depth, scores = stored.get("depth"), stored.get("task_scores")
        table, task = _unpack_scores(scores, steps) if scores else predictions.scored()
        if task.name == "classification" and len(table) != len(predictions.images):
            raise ValueError("the scores are not those of the predictions")
        # A file that is older than a divergence lacks it, and holds no features to compute it from.
        divergences = {name: np.full(square, np.nan) for name in DIVERGENCES}
        variability = dict.fromkeys(DIVERGENCES, np.nan)
        notes = read_notes(stored["notes"], stored.get("note_kinds"))
        for name in DIVERGENCES:
            if name in stored["divergences"]:
                divergences[name] = _shaped(stored["divergences"][name], *square)
                variability[name] = float(stored["variability"][name][0])
            else:
                notes += (Note(f"This file lacks the {name} divergence. Analyze again for it."),)
        return Findings(
            info=info,
            indices=_shaped(stored["indices"], None),
            held_out=_shaped(stored["held_out"], len(stored["indices"])),
            paths=tuple(map(path_of, stored["paths"])),
            divergences=divergences,
            halves=tuple(map(path_of, stored["halves"])),
            variability=variability,
            associativity=Associativity(
                path_of(stored["combined"]),
                {merge: path_of(stored["merged"][merge]) for merge in MERGES},
                PathComparison(
                    _shaped(stored["merge_norms"], 3, k, 3),
                    _shaped(stored["merge_distances"], 3, k, 3, 3),
                ),
            ),
            cka_done=np.ones(slots, bool),
            cka_plain=_shaped(stored["cka_plain"], *square),
            cka_debiased=_shaped(stored["cka_debiased"], *square),
            cka_error=float(stored.get("cka_error", 0)),
            transfer=_shaped(stored["transfer"], k, *square),
            predictions=predictions,
            verdict=Verdict(
                label,
                read_notes(stored["verdict"]["reasons"], stored["verdict"].get("reason_kinds")),
                None if probability is None else float(probability),
                int(stored["verdict"].get("method", 1)),
            ),
            probes=_if_any(stored.get("probes"), 2, slots),
            combined_accuracy=_if_any(stored.get("combined_accuracy"), slots),
            cure=_unpack_cure(
                stored, table, predictions if task.name == "classification" else None
            ),
            answers=_unpack_answers(stored.get("answers"), table),
            depth=depth and (_texts(depth[0]), _shaped(depth[1], len(depth[0]), steps)),
            table=table,
            task=task,
            evidence=_evidence(stored.get("evidence"), info, table, task, predictions),
            layers_beat_chance=bool(stored.get("layers_beat_chance", True)),
            converged=bool(stored["converged"]),
            no_op=_shaped(stored["idle"], steps),
            notes=notes,
            settings=dict(stored["settings"]),
            thumbnails=thumbnails,
            preview=unpack_preview(stored.get("preview")),
            other_similarity=other_similarity,
        )


def _unpack_operation(settings: dict[str, Any] | None) -> Operation | None:
    return Operation.from_settings(settings) if settings else None


def _pack_path(path: SparsePath) -> dict[str, Array]:
    rows = rows_of(path)
    return {
        "starts": rows.indptr,
        "features": rows.indices,
        "weights": rows.data,
        "bias": path.bias,
        "converged": path.converged,
    }


def _unpack_path(entry: dict[str, Array], lambdas: Array, classes: int, width: int) -> SparsePath:
    k = len(lambdas)
    rows = csr_array((entry["weights"], entry["features"], entry["starts"]), (classes * k, width))
    rows.check_format(full_check=True)
    return SparsePath(
        lambdas, _shaped(entry["bias"], k, classes), _shaped(entry["converged"], k), rows
    )


def _unpack_predictions(entry: dict[str, Any], info: AnalysisInfo) -> Predictions:
    files, names = _texts(entry["files"]), _texts(entry["names"])
    count = len(files)
    if names[: len(info.class_names)] != info.class_names:
        raise ValueError("the class names differ")
    return Predictions(
        source=str(entry["source"]),
        head=_head_kind(str(entry["source"]), entry.get("head")),
        images=_shaped(entry["images"], count),
        files=files,
        groups=_indices(entry["groups"], count, count),
        weights=_if_any(entry.get("weights"), count),
        truth=_indices(entry["truth"], len(info.class_names), count),
        predicted=_indices(entry["chosen"], len(names), len(info.values), count),
        reference=_indices(entry["reference"], len(names), count),
        names=names,
        comparable=bool(entry["comparable"]),
    )


def _pack_scores(table: ScoreTable, task: TaskInfo) -> dict[str, Any]:
    return {
        "task": task.name,
        "score_name": task.score_name,
        "opening": task.opening,
        "obstacle": task.obstacle,
        "groups": np.unique(table.groups, return_inverse=True)[1],
        "reference": table.reference,
        "swept": table.swept,
        "weights": table.weights,
        "cosine": table.cosine,
    }


def _unpack_scores(entry: dict[str, Any], steps: int) -> tuple[ScoreTable, TaskInfo]:
    count = len(entry["reference"])
    table = ScoreTable(
        groups=_indices(entry["groups"], count, count),
        reference=_shaped(entry["reference"], count),
        swept=_shaped(entry["swept"], steps, count),
        weights=_if_any(entry.get("weights"), count),
        cosine=_if_any(entry["cosine"], steps),
    )
    return table, TaskInfo(
        name=str(entry["task"]),
        score_name=str(entry.get("score_name") or _SCORE_NAMES[entry["task"]]),
        opening=str(entry["opening"]),
        obstacle=entry["obstacle"] and str(entry["obstacle"]),
    )


def _unpack_cure(
    stored: dict[str, Any], table: ScoreTable, predictions: Predictions | None
) -> CureTrial:
    """An older file has only where a classifier's new head is right, on the held-out images."""
    if "cure" in stored:
        scores, obstacle, *threshold = stored["cure"]
        return CureTrial(_if_any(scores, *table.swept.shape), str(obstacle), *threshold)
    held_out = stored["indices"][stored["held_out"]]
    hits = _if_any(stored.get("new_head_hits"), len(table.swept), len(held_out))
    if hits is None or predictions is None:
        return CureTrial(None)
    return CureTrial(predictions.among_scored(hits, held_out))


def _pack_answers(answers: TaskAnswers) -> dict[str, Any]:
    return {
        "images": answers.images,
        "files": answers.files,
        "labels": answers.labels,
        "worst": [[step, pack_examples(each)] for step, each in answers.worst.items()],
        "fragile": pack_examples(answers.fragile),
        "hubs": pack_examples(answers.hubs),
    }


def _unpack_answers(entry: dict[str, Any] | None, table: ScoreTable) -> TaskAnswers | None:
    if entry is None:
        return None
    if len(entry["files"]) != len(table) or len(entry["labels"]) not in (0, len(table)):
        raise ValueError("the images are not those of the scores")
    steps = range(len(table.swept))
    return TaskAnswers(
        images=_shaped(entry["images"], len(table)),
        files=_texts(entry["files"]),
        labels=_texts(entry["labels"]),
        worst={steps[step]: unpack_examples(each) for step, each in entry["worst"]},
        fragile=unpack_examples(entry["fragile"]),
        hubs=unpack_examples(entry["hubs"]),
    )


def _evidence(
    entry: dict[str, Any] | None,
    info: AnalysisInfo,
    table: ScoreTable,
    task: TaskInfo,
    predictions: Predictions | None,
) -> Evidence | None:
    """The stored evidence, or for an older file what its scores show."""
    if entry:
        return unpack_evidence(entry, info.axis)
    if len(table) and predictions and task.name == "classification":
        return predictions.evidence(info.limits(), ())
    return complete_evidence(KnownScores(table), info.limits(1)) if len(table) else None


def _pack_gallery(thumbnails: Thumbnails) -> dict[str, Any]:
    pictures = thumbnails.pictures
    content = {"texts": pictures.tolist()} if pictures.dtype == object else {"pictures": pictures}
    return {"positions": thumbnails.positions, **content}


def _unpack_gallery(entry: dict[str, Any], predictions: Predictions) -> Thumbnails:
    steps, count = predictions.predicted.shape
    positions = _indices(entry["positions"], count, None)
    steps += len(entry["texts" if "texts" in entry else "pictures"]) > steps  # the reference's slot
    if "texts" in entry:
        texts = np.array(list(map(_texts, entry["texts"])), object)
        return Thumbnails(positions, _shaped(texts, steps, len(positions)))
    pictures = _shaped(entry["pictures"], steps, len(positions), None, None, None)
    if pictures.dtype != np.uint8 or pictures.shape[2] not in (1, 3):
        raise ValueError("the pictures are not images")
    return Thumbnails(positions, pictures)


def _shaped(array: Array, *shape: int | None) -> Array:
    """`array`, if it has `shape`; None stands for any length."""
    if any(want not in (None, have) for want, have in zip(shape, array.shape, strict=True)):
        raise ValueError(f"an array has shape {array.shape}")
    return array


def _if_any(array: Array | None, *shape: int) -> Array | None:
    return None if array is None else _shaped(array, *shape)


def _indices(array: Array, bound: int, *shape: int | None) -> Array:
    if array.dtype.kind != "i" or not ((array >= 0) & (array < bound)).all():
        raise ValueError("an index is out of range")
    return _shaped(array, *shape)


def _texts(values: list[Any]) -> tuple[str, ...]:
    return tuple(map(str, values))


def _head_kind(source: str, kind: Any) -> HeadKind:
    """The stored `kind` of a head, or for an older file the kind that its `source` describes."""
    if kind is None:
        return _HEADS_BY_SOURCE.get(source, "given")
    return HEAD_KINDS[HEAD_KINDS.index(kind)]
