"""A bundle at work: the one path from pixels to verdicts, for stations and evaluation alike."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from herbx_base.phrases import Phrase
from herbx_base.threads import across_cores
from herbx_protocol.manifest import Manifest
from herbx_protocol.verdicts import Box, Prediction, Reason
from herbx_vision.arrays import Floats, Pixels
from herbx_vision.locate.locator import locate
from herbx_vision.model.backends import BackendName
from herbx_vision.model.backends.selection import Selection, select_backend
from herbx_vision.model.bundle import Bundle
from herbx_vision.model.inputs import to_input, to_window
from herbx_vision.model.outputs import Outputs
from herbx_vision.model.verdicts import VerdictRule, softmax
from herbx_vision.photo.cutouts import Cutout, cut
from herbx_vision.photo.quality import check_frame
from herbx_vision.photo.specimens import Specimen

_CHUNK = 16
"""Specimens that go to the backend together, while other threads prepare the next ones."""


class Classified(NamedTuple):
    predictions: tuple[Prediction, ...]
    heatmaps: Floats
    """Grad-CAM++, (specimens, height, width), from 0 to 1, each over its `cutouts.window`."""


@dataclass(frozen=True, eq=False)
class Inspection:
    """One frame's specimens, in reading order."""

    width: int
    height: int
    predictions: tuple[Prediction, ...]
    cutouts: tuple[Cutout, ...]
    heatmaps: Floats
    classify_ms: float = 0.0
    """The model's own share of the time, without locating."""


class Model:
    """Safe to share between threads."""

    def __init__(self, bundle: Bundle, selection: Selection, threads: int | None = None) -> None:
        self.manifest: Manifest = bundle.manifest
        self.sha256: str = bundle.sha256
        self.backend: BackendName = selection.name
        self.backend_phrase: Phrase = selection.reason
        """Why this backend serves, and not one before it."""
        self.backend_reason: str = str(selection.reason)
        self._run = selection.backend.run
        self._threads = threads
        self._rule = VerdictRule.of(bundle.manifest)
        self._no_heatmaps = bundle.reference.outputs.grad_cam_pp[:0]

    @classmethod
    def load(
        cls, bundle: Bundle, cache_dir: Path, backend: str = "auto", threads: int | None = None
    ) -> "Model":
        """Raises `RefusedError` unless a backend reproduces the bundle's reference outputs."""
        return cls(bundle, select_backend(bundle, cache_dir, backend, threads), threads)

    def inspect(self, frame_rgb: Pixels, specimens: Sequence[Specimen] | None = None) -> Inspection:
        """Judge every specimen, locating them unless another locator already has.

        Raises `FrameRefusedError` for a blurred, dark or blown-out frame.
        """
        found = locate(frame_rgb) if specimens is None else list(specimens)
        check_frame(frame_rgb, found)
        cutouts = tuple(across_cores(partial(cut, frame_rgb), found, self._threads))
        started_s = time.perf_counter()
        predictions, heatmaps = self.classify(
            cutouts, [specimen.box for specimen in found], [specimen.doubt for specimen in found]
        )
        classify_ms = (time.perf_counter() - started_s) * 1000
        height, width = frame_rgb.shape[:2]
        return Inspection(width, height, predictions, cutouts, heatmaps, classify_ms)

    def classify(
        self,
        cutouts: Sequence[Cutout],
        boxes: Sequence[Box],
        doubts: Sequence[Reason | None] | None = None,
    ) -> Classified:
        if not cutouts:
            return Classified((), self._no_heatmaps)
        chunks = [cutouts[start : start + _CHUNK] for start in range(0, len(cutouts), _CHUNK)]
        outputs, heatmaps = zip(*across_cores(self._look, chunks, self._threads), strict=True)
        predictions = self._rule.predict(Outputs.join(outputs), boxes, doubts)
        return Classified(predictions, np.concatenate(heatmaps))

    def _look(self, cutouts: Sequence[Cutout]) -> tuple[Outputs, Floats]:
        preprocessing = self.manifest.preprocessing
        outputs = self._run(np.stack([to_input(cutout, preprocessing) for cutout in cutouts]))
        maps = zip(np.nan_to_num(outputs.grad_cam_pp, posinf=0, neginf=0), cutouts, strict=True)
        return outputs, np.stack([to_window(heat, each, preprocessing) for heat, each in maps])

    def probabilities(self, inputs: Pixels) -> Floats:
        """Calibrated, (inputs, classes), for a batch made by `inputs.to_input`."""
        return softmax(self._run(inputs).logits, self.manifest.thresholds.temperature)

    def grad_cam(self, inputs: Pixels) -> Floats:
        return self._run(inputs).grad_cam
