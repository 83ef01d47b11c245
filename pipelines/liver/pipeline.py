"""The liver pipeline: which series it takes, and its steps."""

from pathlib import Path

from dicom_io.acquisition import Acquisition
from dicom_io.errors import Refusal
from dicom_io.findings import Findings
from dicom_io.synthetic import write_series
from dicom_io.volume import Volume
from pipelines.catalogue import Pipeline
from pipelines.liver import checks
from pipelines.liver.network import build_network
from pipelines.liver.phantom import abdomen
from pipelines.liver.report import describe
from pipelines.liver.segmentation import clean_scores, segment_probabilities
from pipelines.runtime.labelling import label_grid
from pipelines.runtime.model import Model
from pipelines.runtime.unet import UNet


def objection(acquisition: Acquisition) -> str | None:
    if reason := acquisition.not_slices_of("CT"):
        return f"The liver pipeline takes {reason}."
    # Unspecified, US, is what some converters write on ordinary CT.
    if acquisition.rescale_type.upper() not in ("", "HU", "US"):
        return f"The liver pipeline takes HU, and these values are {acquisition.rescale_type}."
    return None


def analyse(scan: Volume, model: Model[UNet]) -> Findings:
    checks.check_grid(scan.grid)
    probabilities = segment_probabilities(scan, model)
    checks.check_found(probabilities)
    labels = Volume(label_grid(clean_scores(probabilities), scan.grid), scan.affine)
    if not labels.voxels.any():
        raise Refusal(checks.NO_LIVER)
    warnings = [*checks.check_whole(probabilities, labels, scan), *checks.doubts(probabilities)]
    findings = describe(labels, warnings)
    volumes_ml = [segment["volume_ml"] for segment in findings.summary["segments"].values()]
    checks.check_plausible(probabilities, volumes_ml)
    return findings


def write_phantom(folder: Path) -> list[Path]:
    return write_series(abdomen(), folder)


PIPELINE = Pipeline(
    build_network=build_network, objection=objection, analyse=analyse, write_phantom=write_phantom
)
