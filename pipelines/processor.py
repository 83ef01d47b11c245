"""Files in, results out: the one path that the node, `hilum run` and evaluation all take."""

import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from dicom_io.errors import Refusal, Unwanted
from dicom_io.findings import Algorithm, Findings, Merit, Reference
from dicom_io.pixels import read_volume
from dicom_io.seg import build_seg
from dicom_io.series import acquisition_of
from dicom_io.source import Source
from dicom_io.sr import build_sr
from dicom_io.stack import Stack
from pipelines.catalogue import ROOT, bundled_model, load_pipeline
from pipelines.offers import BETTER_TAKEN, Earlier, Offer, wanted_stacks
from pipelines.outcome import Outcome, Status
from pipelines.runtime.device import choose_device
from pipelines.runtime.model import load_model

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
        self.model = load_model(
            model or bundled_model(name), name, self.pipeline.build_network, choose_device(device)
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
        bar = earlier.merit if earlier else []
        best, beaten = None, []
        for promise, attempt, stack in sorted(stacks, key=lambda entry: entry[0], reverse=True):
            findings = self._analyse(attempt, stack) if promise > bar else None
            if findings or promise <= bar:
                beaten.append(attempt)
            if findings and findings.merit > bar:
                best, bar = (attempt, stack, findings), findings.merit
        for attempt in beaten:
            attempt.outcome = None
        if best:
            self._write(*best, earlier.report if earlier else None)
        return [attempt.outcome or BETTER_TAKEN for attempt in attempts]

    def _analyse(self, attempt: Attempt, stack: Stack) -> Findings | None:
        volume = findings = None
        with attempt.stage("read"):
            volume = read_volume(stack)
        with attempt.stage("analyse"):
            if volume:
                findings = self.pipeline.analyse(volume, self.model, acquisition_of(stack))
        return findings

    def _write(
        self, attempt: Attempt, stack: Stack, findings: Findings, replaces: Reference | None
    ) -> None:
        out = attempt.offer.out
        seg = sr = None
        with attempt.stage("build"):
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
                files=files,
                summary=dict(findings.summary),
                stage_seconds=attempt.seconds,
                merit=findings.merit,
                provisional=findings.provisional,
                report=Reference.to(sr),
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
