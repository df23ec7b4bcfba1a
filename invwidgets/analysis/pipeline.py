"""Runs an analysis one transform at a time, and takes snapshots of it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from invwidgets.analysis.class_mapping import OWN_HEAD, STAND_IN, Head
from invwidgets.analysis.evidence import verdict_of
from invwidgets.analysis.findings import AnalysisInfo, Findings
from invwidgets.analysis.predictions import Predictions
from invwidgets.analysis.source import Reading, Source
from invwidgets.features.spill import SpillStore
from invwidgets.metrics.associativity import associativity
from invwidgets.metrics.behavior import beats_chance
from invwidgets.metrics.divergences import compare
from invwidgets.metrics.names import DIVERGENCES
from invwidgets.metrics.probes import probe_accuracies
from invwidgets.metrics.transfer import TransferMatrix
from invwidgets.options import FitOptions
from invwidgets.runtime.hashing import versions
from invwidgets.runtime.progress import CancelCheck, coarse_to_fine, never_cancelled
from invwidgets.similarity.hsic import Centered
from invwidgets.similarity.pairwise import CKAMatrix, SubspaceMatrix
from invwidgets.similarity.tiles import Matrix
from invwidgets.sparse.fit import NOT_CONVERGED, fit_path, lambda_grid
from invwidgets.sparse.moments import Moments, Scaler
from invwidgets.sparse.path import SparsePath
from invwidgets.validation import Array

_NOISY = 0.25


class Analysis:
    """One run. Creating it reads the reference, which fixes the feature scale and the λ grid.

    Iterate over `steps()` to do the work, and take a `snapshot()` after any step. If `check_cancelled`
    raises, nothing is lost, and `steps()` goes on from there.
    """

    def __init__(
        self,
        source: Source,
        fitting: FitOptions,
        device: torch.device,
        check_cancelled: CancelCheck = never_cancelled,
    ) -> None:
        self._source, self._fitting, self._device = source, fitting, device
        self._waiting: Reading | None = source.begin(check_cancelled)
        self._info, self._sample = info, sample = source.info, source.sample
        self._steps, slots = len(info.values), info.slots
        self._fitted, features = ~sample.held_out, self._waiting.features
        self._scaler = Scaler(features[self._fitted], fitting.scale)
        moments = self._moments(features, self._fitted)
        self._covariance = moments.gram
        check_cancelled()
        self._lambdas = lambda_grid(moments, fitting.l1_ratio, fitting.lambdas)
        sides = [side for side in (~sample.second_half, sample.second_half) if side.any()]
        self._halves = tuple(
            self._fit(self._moments(features, side), check_cancelled) for side in sides
        )
        apart = compare(self._halves, self._covariance)
        self._variability = {
            name: float(apart.whole(name)[0, 1]) if len(sides) == 2 else np.nan
            for name in DIVERGENCES
        }

        kind = (source.settings.get("transform_options") or {}).get("name")
        self._removes_gain = (
            kind == "brightness" if fitting.gain == "auto" else fitting.gain == "remove"
        )
        self._head = source.head
        # A model's own head has seen none of the images here, but a stand-in was fitted on some.
        self._scored = np.ones(len(sample), bool) if self._head else sample.held_out
        self._chosen = np.full((slots, self._scored.sum()), -1, np.int32)
        self._paths: dict[int, SparsePath] = {}
        self._shelf = SpillStore()
        self._features: dict[int, Matrix] = {}
        self._transfers = TransferMatrix(len(self._lambdas), slots, sample, self._scaler, device)
        self._alignments = CKAMatrix(slots, len(sample), info.width, fitting.seed)
        self._likenesses = None
        if fitting.measure != "cka":
            self._likenesses = SubspaceMatrix(slots, fitting.measure, self._shelf.keep)
        self._pooled: Moments | None = None

    @property
    def done(self) -> int:
        """How many transforms are."""
        return sum(slot < self._steps for slot in list(self._paths))

    def steps(self, check_cancelled: CancelCheck = never_cancelled) -> Iterator[int]:
        """Work through the sweep from coarse to fine, yielding how many transforms are done."""
        for slot in coarse_to_fine(self._steps, self._info.reference):
            if slot not in self._paths:
                self._waiting = self._waiting or self._source.read(slot, check_cancelled)
                self._add(slot, self._waiting, check_cancelled)
                self._waiting = None
                if slot < self._steps:
                    yield self.done

    def snapshot(self, check_cancelled: CancelCheck = never_cancelled) -> Findings:
        """All that is known so far."""
        assert self._pooled is not None, "snapshot() comes after a step"
        info, slots = self._info, sorted(self._paths)
        self._alignments.update(check_cancelled)
        self._transfers.update(check_cancelled)
        other_similarity = None
        if self._likenesses:
            self._likenesses.update(check_cancelled)
            other_similarity = self._fitting.measure, self._likenesses.matrix()
        transfer = self._transfers.accuracy.copy()
        comparison = compare([self._paths[slot] for slot in slots], self._covariance)
        divergences = {name: np.full((info.slots,) * 2, np.nan) for name in DIVERGENCES}
        for name, matrix in divergences.items():
            matrix[np.ix_(slots, slots)] = comparison.whole(name)
        swept = [self._paths[slot] for slot in slots if slot < self._steps]
        merging = associativity(swept, self._fit(self._pooled, check_cancelled), self._covariance)
        fits = (*self._paths.values(), *self._halves, merging.combined)
        converged = all(path.converged.all() for path in fits)
        debiased = self._alignments.matrix(debiased=True)
        predictions = self._predictions()
        idle = np.isin(np.arange(self._steps), self._source.idle)

        findings = Findings(
            info=info,
            indices=self._sample.indices,
            held_out=self._sample.held_out,
            paths=tuple(self._paths.get(slot) for slot in range(info.slots)),
            divergences=divergences,
            halves=self._halves,
            variability=self._variability,
            associativity=merging,
            cka_done=self._alignments.done.copy(),
            cka_plain=self._alignments.matrix(debiased=False),
            cka_debiased=debiased,
            cka_error=self._alignments.error,
            transfer=transfer,
            predictions=predictions,
            verdict=None,
            converged=converged,
            no_op=idle,
            notes=tuple(self._notes(converged)),
            settings=self._settings(),
            other_similarity=other_similarity,
        )
        if len(swept) < self._steps:
            return findings
        probes = probe_accuracies(
            lambda slot, rows: self._features[slot].read(self._device, rows),
            self._sample,
            reference=info.reference,
            steps=self._steps,
            slots=info.slots,
            classes=len(info.class_names),
            check_cancelled=check_cancelled,
        )
        findings = replace(findings, probes=probes, layers_beat_chance=self._layers_beat_chance())
        return replace(findings, verdict=verdict_of(findings))

    def _add(self, slot: int, reading: Reading, check_cancelled: CancelCheck) -> None:
        moments, gain = self._moments(reading.features, self._fitted), 1.0
        if self._removes_gain and moments.varying and self._covariance.trace() > 0:
            gain = float(moments.gram.trace() / self._covariance.trace()) ** 0.5
            moments = self._scaler.divided(moments, gain)
        self._paths[slot] = path = self._fit(moments, check_cancelled)
        if slot < self._steps:
            self._pooled = moments if self._pooled is None else self._pooled + moments
        centered = Centered(Matrix(reading.features), self._device)
        centered.matrix = reading.home or self._shelf.keep(reading.features)
        self._features[slot] = centered.matrix
        self._alignments.add(slot, centered)
        if self._likenesses:
            self._likenesses.add(slot, centered)
        self._transfers.add(slot, path, centered.matrix, gain)
        if self._head:
            self._chosen[slot] = self._head.codes[reading.chosen]
        else:
            self._chosen[slot] = self._transfers.predictions(self._info.reference, slot)

    def _moments(self, features: Tensor, taken: Array) -> Moments:
        classes, codes = len(self._info.class_names), self._sample.codes[taken]
        return self._scaler.moments(features, np.flatnonzero(taken), codes, classes)

    def _fit(self, moments: Moments, check_cancelled: CancelCheck) -> SparsePath:
        check_cancelled()
        return fit_path(moments, self._lambdas, self._fitting.l1_ratio)

    def _predictions(self) -> Predictions:
        names, scored = self._info.class_names, self._sample.part(self._scored)
        head = self._head or Head(STAND_IN, np.arange(len(names)), names, self._source.labelled)
        return Predictions(
            head="sparse" if self._head is None else "own" if head.source == OWN_HEAD else "given",
            source=head.source,
            images=scored.indices,
            files=tuple(map(self._source.name, scored.indices.tolist())),
            groups=scored.groups,
            truth=scored.codes,
            predicted=self._chosen[: self._steps].copy(),
            reference=self._chosen[self._info.reference].copy(),
            names=head.names,
            comparable=head.comparable,
        )

    def _settings(self) -> dict[str, Any]:
        fitting = vars(self._fitting) | {"lambdas": np.asarray(self._fitting.lambdas).tolist()}
        run = {"samples": len(self._sample), "device": str(self._device), "versions": versions()}
        about = {
            "model": self._info.model,
            "transform": self._info.transform,
            "labelled": self._source.labelled,
        }
        return json.loads(json.dumps(about | self._source.settings | fitting | run, default=float))

    def _layers_beat_chance(self) -> bool:
        reference = self._info.reference
        # On centered features the bias is the class's share, which lets a large class always win.
        predicted = self._transfers.predictions(reference, reference, with_bias=False)
        return beats_chance(predicted, self._sample.codes[self._sample.held_out])

    def _notes(self, converged: bool) -> Iterator[str]:
        count, held_out = len(self._sample), int(self._sample.held_out.sum())
        yield (
            f"The analysis took {count:,} of {self._sample.available:,} images: "
            f"{count - held_out:,} to fit the layers and {held_out:,} held out."
        )
        yield from self._source.notes
        if self._removes_gain:
            yield "Each value's overall gain is divided out before its layers are fitted."
        if self._head and self._head.note:
            yield self._head.note
        if self._variability["cosine"] > _NOISY:
            yield (
                f"Layers fitted on two halves of the images lie {self._variability['cosine']:.2f} "
                "apart by cosine, so single weights mean little. More images would steady them."
            )
        if self._likenesses:
            yield from self._likenesses.notes
        yield from self._alignments.notes
        if warning := idle_warning(self._info, self._source.idle):
            yield warning
        if not converged:
            yield NOT_CONVERGED


def idle_warning(info: AnalysisInfo, slots: list[int]) -> str:
    """Says where the transform does nothing. One such value is its identity, if it named none."""
    if len(slots) <= (info.identity is None):
        return ""
    places = ", ".join(info.value_labels[slot] for slot in sorted(slots)[:8])
    return (
        f"{info.transform} changes no pixels at {places}{', …' * (len(slots) > 8)}, so those "
        "cells say nothing about the model."
    )
