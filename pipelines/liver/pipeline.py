"""The liver pipeline: its steps."""

from dataclasses import replace
from pathlib import Path

from dicom_io.acquisition import UNSTATED, Acquisition
from dicom_io.errors import NothingFound
from dicom_io.findings import Findings
from dicom_io.synthetic import write_series
from dicom_io.volume import Volume
from pipelines.catalogue import Pipeline
from pipelines.liver import checks
from pipelines.liver.choice import Phase, believed_phase, merit
from pipelines.liver.enhancement import phase_of
from pipelines.liver.network import build_network
from pipelines.liver.phantom import abdomen
from pipelines.liver.pictures import illustrate
from pipelines.liver.report import Scanned, describe
from pipelines.liver.segmentation import clean_scores, segment_probabilities
from pipelines.runtime.labelling import label_grid
from pipelines.runtime.model import Model
from pipelines.runtime.unet import UNet


def analyse(scan: Volume, model: Model[UNet], acquisition: Acquisition = UNSTATED) -> Findings:
    checks.check_grid(scan.grid, acquisition.step_mm)
    probabilities = segment_probabilities(scan, model)
    checks.check_found(probabilities)
    labels = Volume(label_grid(clean_scores(probabilities), scan.grid), scan.affine)
    if not labels.voxels.any():
        raise NothingFound(checks.NO_LIVER)
    cuts = checks.check_whole(probabilities, labels, scan)
    seen, liver_hu = phase_of(scan, labels)
    stated = believed_phase(acquisition, seen)
    phase = stated or seen
    step_mm = acquisition.step_mm or float(scan.grid.spacing_mm[0])
    findings = describe(
        labels,
        [*cuts, *checks.doubts(probabilities)],
        Scanned(phase, bool(stated), step_mm),
        model.manifest.errors,
    )
    volumes_ml = [segment["volume_ml"] for segment in findings.summary["segments"].values()]
    checks.check_plausible(probabilities, volumes_ml)
    return replace(
        findings,
        merit=merit(acquisition, seen, not cuts, liver_hu),
        provisional=phase in (Phase.UNENHANCED, Phase.ARTERIAL),
    )


def write_phantom(folder: Path) -> list[Path]:
    return write_series(abdomen(), folder)


PIPELINE = Pipeline(
    build_network=build_network, analyse=analyse, illustrate=illustrate, write_phantom=write_phantom
)
