"""Files in, results out: the one path that the node, `hilum run` and evaluation all take."""

import logging
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch

from dicom_io.acquisition import Acquisition
from dicom_io.errors import Refusal, Unwanted
from dicom_io.findings import Algorithm, Findings, Merit, Reference
from dicom_io.fingerprint import entry_for, keys_in, keys_of
from dicom_io.pixels import read_volume
from dicom_io.seg import build_seg
from dicom_io.series import acquisition_of
from dicom_io.source import Source
from dicom_io.sr import build_sr
from dicom_io.stack import Stack
from dicom_io.volume import Volume
from pipelines.catalogue import ROOT, bundled_model, load_pipeline
from pipelines.offers import BETTER_TAKEN, UNCHANGED, Earlier, Offer, wanted_stacks
from pipelines.outcome import Outcome, Status
from pipelines.runtime.device import choose_device
from pipelines.runtime.model import load_model

logger = logging.getLogger(__name__)

OWN_CODE = (str(ROOT), str(ROOT.with_name("dicom_io")))


@dataclass
class Attempt:
    """The work on one series so far."""

    offer: Offer
    outcome: Outcome | None = None
    seconds: dict[str, float] = field(default_factory=dict)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Times a stage. Whatever goes wrong in it becomes the outcome, and goes no further."""
        start = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.outcome = self.outcome or _outcome_of(error)
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - start, 3)


class Processor:
    """A pipeline with its model loaded, ready for any number of series."""

    def __init__(
        self,
        name: str,
        model: Path | None = None,
        device: str = "auto",
        keep_empty_frames: bool = False,
    ) -> None:
        self.name = name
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
        stacks: list[tuple[Merit, Attempt, Stack]] = []
        for attempt in attempts:
            with attempt.stage("read"):
                stacks += [
                    (promise, attempt, stack)
                    for promise, stack in wanted_stacks(self.name, attempt.offer)
                ]
        bar, known = (earlier.bar, keys_in(earlier.fingerprint)) if earlier else ([], set())
        best, beaten = None, []
        for promise, attempt, stack in sorted(stacks, key=lambda entry: entry[0], reverse=True):
            keys = keys_of(stack.frames)
            if keys <= known:
                attempt.outcome = attempt.outcome or UNCHANGED
                continue
            # The earlier result's own stack, with more slices, need not beat it.
            to_beat = [] if known and keys > known and not best else bar
            findings, fingerprint = (
                self._analyse(attempt, stack) if promise > to_beat else (None, b"")
            )
            if findings or promise <= to_beat:
                beaten.append(attempt)
            if findings and findings.merit > to_beat:
                best, bar = (attempt, stack, findings, fingerprint), findings.merit
        for attempt in beaten:
            attempt.outcome = None
        if best:
            self._write(*best, earlier.report if earlier else None)
        return [attempt.outcome or BETTER_TAKEN for attempt in attempts]

    def _analyse(self, attempt: Attempt, stack: Stack) -> tuple[Findings | None, bytes]:
        volume = findings = None
        fingerprint = bytearray()
        with attempt.stage("read"):
            volume = read_volume(stack, lambda *frame: fingerprint.extend(entry_for(*frame)))
        with attempt.stage("analyse"):
            if volume:
                findings = self._on_any_device(volume, acquisition_of(stack))
        return findings, bytes(fingerprint)

    def _on_any_device(self, volume: Volume, acquisition: Acquisition) -> Findings:
        if self.model.device.type != "cpu":
            # A full GPU shows as one of several errors, from torch, CUDA, cuDNN or cuBLAS.
            with suppress(RuntimeError):
                return self.pipeline.analyse(volume, self.model, acquisition)
            logger.warning("The GPU is full or at fault, so this series runs on the CPU.")
            torch.cuda.empty_cache()
        return self.pipeline.analyse(volume, self._cpu_model, acquisition)

    def _write(
        self,
        attempt: Attempt,
        stack: Stack,
        findings: Findings,
        fingerprint: bytes,
        replaces: Reference | None,
    ) -> None:
        out = attempt.offer.out
        seg = sr = None
        with attempt.stage("build"):
            left = [f"Another stack of the series was left. {why}" for why in stack.refused_beside]
            findings = replace(findings, remarks=[*findings.remarks, *left])
            if replaces:
                findings = findings.replacing()
            source = Source(stack)
            seg = build_seg(
                findings, source, self.algorithm, keep_empty_frames=self.keep_empty_frames
            )
            sr = build_sr(findings, source, seg, self.algorithm, replaces)
        if seg is None or sr is None:
            return
        with attempt.stage("write"):
            out.mkdir(parents=True, exist_ok=True)
            files = {"seg": out / "seg.dcm", "sr": out / "sr.dcm"}
            seg.save_as(files["seg"], enforce_file_format=True)
            sr.save_as(files["sr"], enforce_file_format=True)
            attempt.outcome = Outcome(
                status=Status.DONE,
                model=f"{self.algorithm.name} {self.algorithm.version}",
                weights_sha256=self.algorithm.weights_sha256,
                files=files,
                summary=dict(findings.summary),
                stage_seconds=attempt.seconds,
                merit=findings.merit,
                provisional=findings.provisional,
                fingerprint=fingerprint,
            )


def _outcome_of(error: Exception) -> Outcome:
    if isinstance(error, Unwanted):
        return Outcome(status=Status.SKIPPED, reason=str(error))
    if isinstance(error, Refusal):
        return Outcome(status=Status.REFUSED, reason=str(error))
    if isinstance(error, OSError):
        return Outcome(status=Status.FAILED, reason=str(error))
    # A library's message can quote a patient's details, so only its kind and place show.
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if frame.filename.startswith(OWN_CODE)][-1]
    where = f"{Path(frame.filename).name}, line {frame.lineno}"
    return Outcome(status=Status.FAILED, reason=f"{type(error).__name__} in {where}.")
