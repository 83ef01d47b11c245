"""Files in, results out: the one path that the node, `hilum run` and evaluation all take."""

import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydicom import Dataset

from dicom_io.acquisition import Acquisition
from dicom_io.errors import Refusal
from dicom_io.files import read_header
from dicom_io.findings import Algorithm
from dicom_io.pixels import read_volume
from dicom_io.provenance import complete_headers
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
        self.model = load_model(
            model or bundled_model(name), name, self.pipeline.build_network, choose_device(device)
        )
        self.keep_empty_frames = keep_empty_frames
        manifest = self.model.manifest
        self.algorithm = Algorithm(
            name=manifest.name, version=manifest.version, weights_sha256=self.model.weights_sha256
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

    def _objection(self, header: Dataset) -> str | None:
        return self.pipeline.objection(Acquisition.of(header))

    def _process(self, paths: Sequence[Path], out: Path) -> Outcome:
        seconds: dict[str, float] = {}
        with _timed(seconds, "read"):
            # Every route is offered every series, so one of another kind is turned away unread.
            sample = [self._objection(read_header(path)) for path in paths[:: len(paths) // 8 + 1]]
            if sample and all(sample):
                return Outcome(status=Status.SKIPPED, reason=sample[0])
            headers = [read_header(path) for path in paths]
            # Some scanners file the scout with the slices. Anything else that differs is a part.
            slices = [h for h in headers if "LOCALIZER" not in Acquisition.of(h).image_type]
            if objection := next(filter(None, map(self._objection, slices)), None):
                raise Refusal(f"The series mixes kinds of image. {objection}")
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
