"""Files in, results out: the one path that the node, `hilum run` and evaluation all take."""

import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from dicom_io.acquisition import Acquisition
from dicom_io.errors import HilumError, Refusal
from dicom_io.files import read_header
from dicom_io.findings import Algorithm
from dicom_io.pixels import read_volume
from dicom_io.provenance import complete_headers, load_standard_tables
from dicom_io.seg import build_seg
from dicom_io.sr import build_sr
from dicom_io.stack import stack_slices
from pipelines.catalogue import ROOT, bundled_model, load_pipeline
from pipelines.outcome import Outcome, Status
from pipelines.runtime.device import choose_device
from pipelines.runtime.model import load_model

OWN_CODE = (str(ROOT), str(ROOT.with_name("dicom_io")))


class Processor:
    """A pipeline with its model loaded, ready for any number of series."""

    def __init__(
        self,
        name: str,
        model: Path | None = None,
        device: str = "auto",
        keep_empty_frames: bool = False,
    ) -> None:
        self.pipeline = load_pipeline(name)
        self.model = load_model(model or bundled_model(name), name, choose_device(device))
        self.keep_empty_frames = keep_empty_frames
        manifest = self.model.manifest
        if tuple(manifest.labels) != self.pipeline.labels:
            raise HilumError(f"The labels of {model} should be {', '.join(self.pipeline.labels)}.")
        self.algorithm = Algorithm(
            name=manifest.name, version=manifest.version, weights_sha256=self.model.weights_sha256
        )

    def warm_up(self) -> None:
        """Load now what the first series would otherwise wait for."""
        load_standard_tables()
        self.model.logits(
            torch.zeros(1, *[self.model.network.stride] * 3, device=self.model.device)
        )

    def process(self, paths: Sequence[Path], out: Path) -> Outcome:
        """Write the results for one series into the folder `out`. Never raises."""
        try:
            return self._process(paths, out)
        except Refusal as refusal:
            return Outcome(status=Status.REFUSED, reason=str(refusal))
        except Exception as error:
            if isinstance(error, OSError):
                return Outcome(status=Status.FAILED, reason=str(error))
            # A library's message can quote a patient's details, so only its kind and place show.
            frames = traceback.extract_tb(error.__traceback__)
            frame = [frame for frame in frames if frame.filename.startswith(OWN_CODE)][-1]
            where = f"{Path(frame.filename).name}, line {frame.lineno}"
            return Outcome(status=Status.FAILED, reason=f"{type(error).__name__} in {where}.")

    def _process(self, paths: Sequence[Path], out: Path) -> Outcome:
        seconds: dict[str, float] = {}
        with _timed(seconds, "read"):
            headers = [read_header(path) for path in paths]
            acquisitions = [Acquisition.of(header) for header in headers]
            objections = [self.pipeline.objection(each) for each in acquisitions]
            if all(objections):
                return Outcome(status=Status.SKIPPED, reason=objections[0])
            # Some scanners file the scout with the slices. Anything else that differs is a part.
            slices = [
                h
                for h, a in zip(headers, acquisitions, strict=True)
                if "LOCALIZER" not in a.image_type
            ]
            if len(slices) != objections.count(None):
                raise Refusal(f"The series mixes kinds of image. {max(filter(None, objections))}")
            stack = stack_slices(slices)
            volume = read_volume(stack)
        with _timed(seconds, "analyse"):
            findings = self.pipeline.analyse(volume, self.model)
            del volume
        with _timed(seconds, "seg"):
            complete_headers(stack)
            seg = build_seg(
                findings, stack, self.algorithm, keep_empty_frames=self.keep_empty_frames
            )
        with _timed(seconds, "sr"):
            sr = build_sr(findings, stack, seg, self.algorithm)
        with _timed(seconds, "write"):
            out.mkdir(parents=True, exist_ok=True)
            files = {"seg": out / "seg.dcm", "sr": out / "sr.dcm"}
            seg.save_as(files["seg"], enforce_file_format=True)
            sr.save_as(files["sr"], enforce_file_format=True)
        return Outcome(
            status=Status.DONE,
            model=f"{self.algorithm.name} {self.algorithm.version}",
            files=files,
            summary=dict(findings.summary),
            stage_seconds=seconds,
        )


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[stage] = round(time.perf_counter() - start, 3)
