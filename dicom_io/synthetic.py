"""A volume written as a CT series of nobody, for the demo, evaluation and benchmarks."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import format_number_as_ds

from dicom_io.volume import Array, Volume

INTERCEPT_HU = -1024


def write_ct_series(volume: Volume, folder: Path) -> list[Path]:
    """One file for each slice, in the volume's order, in a new study."""
    folder.mkdir(parents=True, exist_ok=True)
    image = _series_header(volume)
    paths = []
    for index, plane in enumerate(volume.voxels):
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = _decimals(volume.grid.to_lps([index, 0, 0]))
        stored = np.rint(plane.astype(np.float32) - INTERCEPT_HU)
        image.PixelData = stored.clip(-(2**15), 2**15 - 1).astype("<i2").tobytes()
        paths.append(folder / f"{index + 1:05}.dcm")
        image.save_as(paths[-1], enforce_file_format=True)
    return paths


def _series_header(volume: Volume) -> Dataset:
    spacing_mm = volume.grid.spacing_mm
    _, along_column, along_row = (volume.affine[:3, :3] / spacing_mm).T
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.update(
        {
            "SOPClassUID": CTImageStorage,
            "StudyInstanceUID": generate_uid(),
            "SeriesInstanceUID": generate_uid(),
            "FrameOfReferenceUID": generate_uid(),
            "PatientName": "Synthetic^Series",
            "PatientID": "SYNTHETIC",
            "Modality": "CT",
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "SeriesNumber": 1,
            "SeriesDescription": "Synthetic CT",
            "ImageOrientationPatient": _decimals(np.concatenate([along_row, along_column])),
            "PixelSpacing": _decimals(spacing_mm[1:]),
            "SliceThickness": _decimals(spacing_mm)[0],
            "Rows": volume.grid.shape[1],
            "Columns": volume.grid.shape[2],
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": 16,
            "BitsStored": 16,
            "HighBit": 15,
            "PixelRepresentation": 1,
            "RescaleSlope": 1,
            "RescaleIntercept": INTERCEPT_HU,
            "WindowCenter": 50,
            "WindowWidth": 400,
        }
    )
    return image


def _decimals(values: Array) -> list[str]:
    return [format_number_as_ds(round(float(value), 9)) for value in values]
