"""A folder in the Medical Segmentation Decathlon's layout, split by patient."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dicom_io.errors import HilumError
from dicom_io.nifti import read_nifti
from dicom_io.volume import Volume

SPLITS = ("train", "val")
COLUMNS = ("case", "patient", "split")
SAME_GRID_MM = 0.1


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    patient: str
    split: str
    image: Path
    labels: Path

    def read(self, classes: int) -> tuple[Volume, Volume]:
        """The image, and its labels 0 to `classes` as uint8."""
        image, labels = read_nifti(self.image), read_nifti(self.labels)
        if image.grid.shape != labels.grid.shape or not np.allclose(
            image.grid.corners_mm, labels.grid.corners_mm, atol=SAME_GRID_MM
        ):
            raise HilumError(f"The labels of {self.name} do not lie on the grid of its image.")
        if not np.isfinite(image.voxels).all():
            raise HilumError(f"The image of {self.name} has voxels that are not numbers.")
        numbers = labels.voxels.astype(np.uint8)
        if not 0 < numbers.max() <= classes or (numbers != labels.voxels).any():
            raise HilumError(
                f"The labels of {self.name} should be whole numbers from 0 to {classes}, "
                f"and run from {labels.voxels.min()} to {labels.voxels.max()}."
            )
        return image, Volume(numbers, image.affine)


def list_cases(folder: Path, split: str) -> list[Case]:
    """The cases of one split. Without a `cases.csv`, every fifth scan is `val`."""
    images = {
        path.name.removesuffix(".gz").removesuffix(".nii"): path
        for pattern in ("[!.]*.nii", "[!.]*.nii.gz")
        for path in (folder / "imagesTr").glob(pattern)
    }
    if not images:
        raise HilumError(f"{folder / 'imagesTr'} holds no .nii or .nii.gz files.")
    table = folder / "cases.csv"
    if table.exists():
        rows = _read_table(table, set(images))
    else:
        rows = {name: (name, SPLITS[i % 5 == 4]) for i, name in enumerate(sorted(images))}
    cases = [
        Case(
            name=name,
            patient=patient,
            split=split,
            image=images[name],
            labels=folder / "labelsTr" / images[name].name,
        )
        for name, (patient, its_split) in sorted(rows.items())
        if its_split == split
    ]
    if not cases:
        raise HilumError(f"{folder} has no case in the split {split!r}.")
    return cases


def _read_table(table: Path, images: set[str]) -> dict[str, tuple[str, str]]:
    """Each case's patient and split."""
    lines = table.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    # Spreadsheets in much of the world save with semicolons.
    reader = csv.reader(lines, delimiter=max(",;\t", key="".join(lines[:1]).count))
    header = [cell.strip().lower() for cell in next(reader, [])]
    if any(header.count(column) != 1 for column in COLUMNS):
        raise HilumError(
            f"{table} should be UTF-8, and its first line should name the columns "
            "case, patient and split once each."
        )
    rows: dict[str, tuple[str, str]] = {}
    split_of: dict[str, str] = {}
    for cells in reader:
        row = dict(zip(header, (cell.strip() for cell in cells), strict=False))
        if not any(row.values()):
            continue
        case, patient, split = (row.get(column, "") for column in COLUMNS)
        patient, split = patient.casefold(), split.lower()
        place = f"{table}, line {reader.line_num}"
        if case not in images or case in rows:
            raise HilumError(f"{place}: the case {case!r} is not in imagesTr, or is listed twice.")
        if not patient or split not in SPLITS:
            raise HilumError(f"{place}: {case} should have a patient, and the split train or val.")
        if split_of.setdefault(patient, split) != split:
            raise HilumError(f"{place}: the patient of {case} is in both train and val.")
        rows[case] = (patient, split)
    if unlisted := images - set(rows):
        raise HilumError(f"{table} has no line for {min(unlisted)}, which is in imagesTr.")
    return rows
