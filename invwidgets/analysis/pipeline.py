"""Runs an analysis one slot at a time, and takes snapshots of it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from invwidgets.analysis.evidence import verdict_of
from invwidgets.analysis.findings import AnalysisInfo, Findings
from invwidgets.analysis.sources import OnCpu, SlotFeatures, Source
from invwidgets.analysis.stages import (
    CureStage,
    PathFitter,
    PathResults,
    PathStage,
    PredictionStage,
    ProbeStage,
    SimilarityResults,
    SimilarityStage,
    SlotFit,
)
from invwidgets.features.spill import SpillStore
from invwidgets.options import FitOptions
from invwidgets.runtime.hashing import versions
from invwidgets.runtime.progress import CancelCheck, coarse_to_fine, never_cancelled
from invwidgets.sparse.fit import NOT_CONVERGED
from invwidgets.sparse.moments import varying_features
from invwidgets.validation import Array

# Sparse layers fitted on two halves of the images count as noisy past this cosine divergence.
_NOISY_VARIABILITY = 0.25
_NO_OPS_NAMED = 8


class Analysis:
    """One run of the five stages. Creating it reads the reference.

    Iterate over `steps()` to do the work. After any step, `snapshot()` joins what the stages
    know. After a cancel, `steps()` goes on where it stopped.
    """

    def __init__(
        self,
        source: Source,
        options: FitOptions,
        check_cancelled: CancelCheck = never_cancelled,
    ) -> None:
        self._options, self._info = options, source.info
        if source.placement.by_size(_bytes_at_once(source)) != source.device:
            source = OnCpu(source)
        self._source = source
        reference = source.read(self._info.reference, check_cancelled)
        self._unfinished: SlotFeatures | None = reference  # read, but not yet taken in
        self._finished: list[int] = []
        self._no_op = np.zeros(len(self._info.values), bool)
        self._reading_notes = dict[str, None]()
        self._constant = int((~varying_features(reference.features)).sum())
        self._store = SpillStore()
        self._fitter = PathFitter(source, options, reference.features)
        self._paths = PathStage(source, self._fitter, reference.features, check_cancelled)
        self._predictions = PredictionStage(source) if source.classifies else None
        self._probes, self._cure = ProbeStage(source), CureStage(source)
        self._similarity = SimilarityStage(source, options, self._store)

    @property
    def done(self) -> int:
        """How many steps of the sweep are finished."""
        return sum(slot < len(self._info.values) for slot in self._finished)

    def steps(self, check_cancelled: CancelCheck = never_cancelled) -> Iterator[int]:
        """Work through the sweep from coarse to fine, yielding how many steps are finished."""
        steps = len(self._info.values)
        for slot in coarse_to_fine(steps, self._info.reference):
            if slot not in self._finished:
                self._add(slot, check_cancelled)
                if slot < steps:
                    yield self.done

    def snapshot(self, check_cancelled: CancelCheck = never_cancelled) -> Findings:
        """All that the five stages know so far, with the verdict once the sweep is complete."""
        similarity = self._similarity.results(check_cancelled)
        paths = self._paths.results(check_cancelled)
        predictions = self._predictions.results() if self._predictions else None
        table, task = self._source.scores(predictions)
        findings = Findings(
            info=self._info,
            indices=self._source.sample.indices,
            held_out=self._source.sample.held_out,
            table=table,
            task=task,
            predictions=predictions,
            probes=self._probes.results(check_cancelled),
            paths=paths.paths,
            divergences=paths.divergences,
            halves=paths.halves,
            variability=paths.variability,
            associativity=paths.associativity,
            transfer=paths.transfer,
            combined_accuracy=paths.combined_accuracy,
            converged=paths.converged,
            layers_beat_chance=paths.layers_beat_chance,
            cka_done=similarity.cka_done,
            cka_plain=similarity.cka_plain,
            cka_debiased=similarity.cka_debiased,
            cka_error=similarity.cka_error,
            other_similarity=similarity.other_similarity,
            no_op=self._no_op.copy(),
            notes=tuple(self._notes(paths, similarity)),
            settings=self._settings(),
            verdict=None,
        )
        if findings.probes is None:
            return findings
        cure = self._cure.results(predictions, check_cancelled)
        evidence = self._source.evidence(predictions) if findings.is_scored else None
        findings = replace(
            findings,
            evidence=evidence,
            preview=self._source.preview(),
            answers=self._source.answers(check_cancelled),
            cure=cure,
        )
        return replace(findings, verdict=verdict_of(findings))

    def _add(self, slot: int, check_cancelled: CancelCheck) -> None:
        read = self._unfinished = self._unfinished or self._source.read(slot, check_cancelled)
        check_cancelled()
        fit, stored = SlotFit(self._fitter, read.features), read.stored
        stored = stored or self._store.keep(read.features)
        if self._predictions:
            self._predictions.add(slot, read.predicted, fit)
        self._probes.add(slot, stored)
        at_head = read.at_head if self._source.head else None
        self._cure.add(slot, stored if at_head is None else self._store.keep(at_head))
        self._paths.add(slot, fit, stored)
        self._similarity.add(slot, read.features, stored)
        if read.no_op:
            self._no_op[slot] = True
        self._reading_notes |= dict.fromkeys(read.notes)
        self._finished.append(slot)
        self._unfinished = None

    def _settings(self) -> dict[str, Any]:
        source = self._source
        settings = {
            "model": self._info.model,
            "transform": self._info.transform,
            "labelled": source.labelled,
            **source.settings,
            **self._options.to_settings(),
            "samples": len(source.sample),
            "device": str(source.device),
            "versions": versions(),
        }
        # By way of JSON, so that a loaded result has the very same.
        return json.loads(json.dumps(settings, default=float))

    def _notes(self, paths: PathResults, similarity: SimilarityResults) -> Iterator[str]:
        source, sample = self._source, self._source.sample
        count, held_out = len(sample), int(sample.held_out.sum())
        yield (
            f"The analysis took {count:,} of {sample.available:,} images: "
            f"{count - held_out:,} to fit the layers and {held_out:,} held out."
        )
        yield from source.notes
        yield from self._reading_notes
        if self._constant:
            yield (
                f"Constant features: {self._constant:,} of {self._info.width:,} have one value for "
                "all untransformed images, and so say nothing about them."
            )
        if self._fitter.removes_gain:
            yield "Each value's overall gain is divided out before its layers are fitted."
        if (apart := paths.variability["cosine"]) > _NOISY_VARIABILITY:
            yield (
                f"Layers fitted on two halves of the images lie {apart:.2f} apart by cosine, so "
                "single weights mean little. More images would steady them."
            )
        yield from similarity.notes
        if warning := no_op_warning(self._info, self._no_op):
            yield warning
        if not paths.converged:
            yield NOT_CONVERGED


def no_op_warning(info: AnalysisInfo, no_op: Array) -> str | None:
    """A sentence on the steps where the transform does nothing, given as `no_op` (τ,); or None."""
    labels = [info.value_labels[step] for step in np.flatnonzero(no_op)]
    # If a sweep names no identity, one such value is simply that.
    if len(labels) <= (1 if info.identity is None else 0):
        return None
    if len(labels) > _NO_OPS_NAMED:
        labels[_NO_OPS_NAMED:] = ["…"]
    return (
        f"{info.transform} changes no pixels at {', '.join(labels)}, so those cells say nothing "
        "about the model."
    )


def _bytes_at_once(source: Source) -> float:
    """A generous count of the features and moments that the stages hold on their device."""
    rows, width, slots = len(source.rows), source.info.width, source.info.slots
    return 8 * (6 * rows * width + (6 + 2 * slots) * width**2)
