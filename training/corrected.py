"""DICOM series with the SEGs and SRs that somebody saved from a viewer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydicom import Dataset, dcmread

from dicom_io.errors import HilumError
from dicom_io.files import find_studies, read_header
from dicom_io.findings import MANUFACTURER
from dicom_io.pixels import read_volume
from dicom_io.seg_reading import labels_on, stack_under
from dicom_io.sr_reading import read_marks
from training.cases import Case, Labelled, Scheme
from training.splits import read_table, split_of_patient


def corrected_cases(folder: Path, scheme: Scheme) -> list[Case]:
    """One for each series that a SEG refers to, named by the series' UID."""
    files = {uid: paths for study in find_studies(folder).values() for uid, paths in study.items()}
    saved: dict[str, dict[str, list[Dataset]]] = {"SEG": defaultdict(list), "SR": defaultdict(list)}
    for paths in (paths for uid, paths in files.items() if uid):
        if (kind := str(read_header(paths[0]).get("Modality"))) in saved:
            for header in map(read_header, paths):
                for uid in _series_named(header):
                    saved[kind][uid].append(header)
    if not saved["SEG"]:
        raise HilumError(f"{folder} has no imagesTr, and no DICOM SEG that refers to a series.")
    # A viewer may list the SEG that was corrected among a new one's sources.
    own = {seg.SeriesInstanceUID for segs in saved["SEG"].values() for seg in segs}
    names = set(saved["SEG"]) - own
    table, cases = read_table(folder, names, "the series that have a SEG"), []
    for uid in sorted(names):
        segs, paths = saved["SEG"][uid], files.get(uid, [])
        patient = str((read_header(paths[0]) if paths else segs[0]).get("PatientID") or "")
        patient = patient.strip().casefold()
        patient, split = table.get(uid, (patient, split_of_patient(patient)))
        read = partial(_read, patient, paths, segs, saved["SR"][uid], scheme)
        cases.append(Case(name=uid, patient=patient, split=split, read=read))
    return cases


def _series_named(header: Dataset) -> set[str]:
    studies = [header, *header.get("CurrentRequestedProcedureEvidenceSequence", [])]
    return {
        str(series.get("SeriesInstanceUID"))
        for study in studies
        for series in study.get("ReferencedSeriesSequence", [])
    }


def _read(
    patient: str,
    paths: Sequence[Path],
    segs: Sequence[Dataset],
    reports: Sequence[Dataset],
    scheme: Scheme,
) -> Labelled:
    path = Path(segs[0].filename)
    try:
        if not paths:
            raise HilumError("The images that it refers to are not in the folder.")
        if not patient:
            raise HilumError("Its images have no Patient ID. Name the patient in cases.csv.")
        # Of the ring, the points are what gets corrected. Its mask may be our own.
        seg = dcmread(path := _latest(segs, "SEG", may_be_ours=scheme.has_marks))
        stack = stack_under(seg, paths)
        labels, marks = labels_on(stack, seg, scheme.number_of), None
        if not labels.voxels.any():
            raise HilumError("The SEG is empty.")
        if scheme.has_marks:
            report = dcmread(path := _latest(reports, "SR", may_be_ours=False))
            marks = list(read_marks(report, stack))
    except HilumError as error:
        raise HilumError(f"{path}: {error}") from error
    except (AttributeError, KeyError, ValueError, RuntimeError) as error:
        raise HilumError(f"{path} is truncated, or lacks what the standard requires.") from error
    image = read_volume(stack)
    # The digests in a model's trained_on.txt are of these voxels as float32.
    return Labelled(replace(image, voxels=image.voxels.astype("float32")), labels, marks)


def _latest(headers: Sequence[Dataset], kind: str, may_be_ours: bool) -> Path:
    """A model that learnt from its own results, or was scored on them, would only look better."""
    corrected = [header for header in headers if header.get("Manufacturer") != MANUFACTURER]
    if not (corrected or (headers and may_be_ours)):
        raise HilumError(
            f"It has no {kind} but Hilum's own. Check it, and save it from the viewer."
        )
    times = {
        header.SOPInstanceUID: (f"{header.get('ContentDate')}{header.get('ContentTime')}", header)
        for header in corrected or headers
    }
    newest = max(time for time, _ in times.values())
    latest, *others = (header for time, header in times.values() if time == newest)
    if others:
        raise HilumError(f"Two {kind}s bear the same time. Remove one: {others[0].filename}.")
    return Path(latest.filename)
