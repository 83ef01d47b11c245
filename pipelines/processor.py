"""Files in, results out: the one path that the node, `hilum run` and evaluation all take."""

import logging
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from pydicom import Dataset

from dicom_io.acquisition import Acquisition
from dicom_io.findings import Algorithm, Findings, Merit, Picture
from dicom_io.fingerprint import entry_for, keys_in, keys_of
from dicom_io.key_images import build_key_images
from dicom_io.pixels import read_volume
from dicom_io.read_ahead import ReadAhead, Stamp, stamp_of
from dicom_io.seg import build_seg
from dicom_io.series import acquisition_of
from dicom_io.source import Source
from dicom_io.sr import build_sr
from dicom_io.stack import Stack
from dicom_io.volume import Volume
from pipelines.catalogue import bundled_model, load_pipeline
from pipelines.offers import BETTER_TAKEN, UNCHANGED, Earlier, Offer, wanted_stacks
from pipelines.outcome import Outcome, Status, outcome_of
from pipelines.runtime.device import choose_device
from pipelines.runtime.model import load_model

logger = logging.getLogger(__name__)


@dataclass
class Attempt:
    """The work on one series so far."""

    offer: Offer
    stamps: tuple[Stamp, ...] = ()  # of its files, before they were read
    outcome: Outcome | None = None
    seconds: dict[str, float] = field(default_factory=dict)

    def key_of(self, stack: Stack) -> Hashable:
        """All that an analysis depends on."""
        frames = tuple((frame.header.filename, frame.index) for frame in stack.frames)
        return self.stamps, frames, self.offer.key_images

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Times a stage. Whatever goes wrong in it becomes the outcome, and goes no further."""
        start = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.outcome = self.outcome or outcome_of(error)
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - start, 3)


class Analysis(NamedTuple):
    stack: Stack
    findings: Findings
    fingerprint: bytes
    pictures: list[Picture]
    seconds: dict[str, float]


class Processor:
    """A pipeline with its model loaded, ready for any number of series."""

    def __init__(
        self,
        name: str,
        model: Path | None = None,
        device: str = "auto",
        keep_empty_frames: bool = False,
        elsewhere: Callable[["Processor", Volume, Acquisition], Findings] | None = None,
        ahead: ReadAhead | None = None,
    ) -> None:
        """`elsewhere` does the work of `analyse_here` on another machine."""
        self.name, self._ahead = name, ahead or ReadAhead()
        self._analyse_volume = partial(elsewhere, self) if elsewhere else self.analyse_here
        self._rehearsed: dict[Hashable, Analysis] = {}
        self.pipeline = load_pipeline(name)
        load = partial(load_model, model or bundled_model(name), name, self.pipeline.build_network)
        self.model = self._cpu_model = load(torch.device("cpu"))
        if (chosen := choose_device(device)).type != "cpu":
            try:
                self.model = load(chosen)
            except RuntimeError:
                logger.warning(
                    "The GPU is full or at fault, so the %s model runs on the CPU.", name
                )
        self.keep_empty_frames = keep_empty_frames
        manifest = self.model.manifest
        self.algorithm = Algorithm(
            name=manifest.name, version=manifest.version, weights_sha256=self.model.weights_sha256
        )

    def process(self, paths: Sequence[Path], out: Path) -> Outcome:
        return self.choose([Offer(paths=paths, out=out)])[0]

    def choose(self, offers: Sequence[Offer], earlier: Earlier | None = None) -> list[Outcome]:
        """Write results for the best of these series, if it beats `earlier`. Never raises."""
        attempts = [Attempt(offer) for offer in offers]
        if best := self._best_of(attempts, earlier):
            self._rehearsed.pop(best[0].key_of(best[1].stack), None)
            self._write(*best, earlier)
        return [attempt.outcome or BETTER_TAKEN for attempt in attempts]

    def rehearse(self, offers: Sequence[Offer]) -> None:
        """Analyse the best of these series, so that `choose` need not, if they stay the same."""
        if best := self._best_of([Attempt(offer) for offer in offers], None):
            attempt, analysis = best
            self._rehearsed = {attempt.key_of(analysis.stack): analysis}

    def analyse_here(self, volume: Volume, acquisition: Acquisition) -> Findings:
        if self.model.device.type != "cpu":
            # A full GPU shows as one of several errors, from torch, CUDA, cuDNN or cuBLAS.
            with suppress(RuntimeError):
                return self.pipeline.analyse(volume, self.model, acquisition)
            logger.warning("The GPU is full or at fault, so this series runs on the CPU.")
            torch.cuda.empty_cache()
        return self.pipeline.analyse(volume, self._cpu_model, acquisition)

    def _best_of(
        self, attempts: Sequence[Attempt], earlier: Earlier | None
    ) -> tuple[Attempt, Analysis] | None:
        """Each of the others that fails gets its outcome."""
        stacks: list[tuple[Merit, Attempt, Stack]] = []
        for attempt in attempts:
            with attempt.stage("read"):
                attempt.stamps = tuple(map(stamp_of, attempt.offer.paths))
                wanted = wanted_stacks(self.name, attempt.offer, self._ahead.header_of)
                stacks += [(promise, attempt, stack) for promise, stack in wanted]
        bar, known = (earlier.bar, keys_in(earlier.fingerprint)) if earlier else ([], set())
        best, beaten = None, []
        for promise, attempt, stack in sorted(stacks, key=lambda entry: entry[0], reverse=True):
            keys = keys_of(stack.frames)
            if keys <= known:
                attempt.outcome = attempt.outcome or UNCHANGED
                continue
            # The earlier result's own stack, with more slices, need not beat it.
            to_beat = [] if known and keys > known and not best else bar
            analysis = self._analyse(attempt, stack) if promise > to_beat else None
            if analysis or promise <= to_beat:
                beaten.append(attempt)
            if analysis and analysis.findings.merit > to_beat:
                best, bar = (attempt, analysis), analysis.findings.merit
        for attempt in beaten:
            attempt.outcome = None
        return best

    def _analyse(self, attempt: Attempt, stack: Stack) -> Analysis | None:
        if rehearsed := self._rehearsed.get(attempt.key_of(stack)):
            attempt.seconds = dict(rehearsed.seconds)
            return rehearsed._replace(stack=stack)
        volume = findings = pictures = None
        fingerprint = bytearray()
        with attempt.stage("read"):
            volume = read_volume(stack, lambda *frame: fingerprint.extend(entry_for(*frame)))
        with attempt.stage("analyse"):
            if volume:
                findings = self._analyse_volume(volume, acquisition_of(stack))
        # Drawn now, so that the volume need not be kept while the next is read.
        with attempt.stage("draw"):
            if volume and findings:
                wanted = attempt.offer.key_images
                pictures = list(self.pipeline.illustrate(volume, findings)) if wanted else []
        if findings is None or pictures is None:
            return None
        return Analysis(stack, findings, bytes(fingerprint), pictures, attempt.seconds)

    def _write(self, attempt: Attempt, analysis: Analysis, earlier: Earlier | None) -> None:
        out, findings, objects = attempt.offer.out, analysis.findings, {}
        with attempt.stage("build"):
            objects = dict(self._build(analysis, earlier, attempt.offer.flat_report))
        if not objects:
            return
        with attempt.stage("write"):
            out.mkdir(parents=True, exist_ok=True)
            files = {kind: out / f"{kind}.dcm" for kind in objects}
            for kind, path in files.items():
                objects[kind].save_as(path, enforce_file_format=True)
            attempt.outcome = Outcome(
                status=Status.DONE,
                model=str(self.algorithm),
                weights_sha256=self.algorithm.weights_sha256,
                files=files,
                summary=dict(findings.summary),
                stage_seconds=attempt.seconds,
                merit=findings.merit,
                provisional=findings.provisional,
                fingerprint=analysis.fingerprint,
            )

    def _build(
        self, analysis: Analysis, earlier: Earlier | None, flat_too: bool
    ) -> Iterator[tuple[str, Dataset]]:
        stack, findings, _, pictures, _ = analysis
        left = [f"Another stack of the series was left. {why}" for why in stack.refused_beside]
        findings = replace(findings, remarks=[*findings.remarks, *left])
        findings, source = findings.replacing() if earlier else findings, Source(stack)
        seg = build_seg(findings, source, self.algorithm, keep_empty_frames=self.keep_empty_frames)
        yield "seg", seg
        report = partial(build_sr, findings, source, seg, self.algorithm)
        yield "sr", report(earlier.report if earlier else None)
        if flat_too and findings.landmarks:
            yield "sr_2d", report(earlier.flat_report if earlier else None, flat=True)
        images = build_key_images(pictures, findings, source, self.algorithm)
        yield from ((f"image_{number}", image) for number, image in enumerate(images, start=1))
