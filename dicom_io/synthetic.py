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
    image.SOPClassUID = CTImageStorage
    image.StudyInstanceUID = generate_uid()
    image.SeriesInstanceUID = generate_uid()
    image.FrameOfReferenceUID = generate_uid()
    image.PatientName = "Synthetic^Series"
    image.PatientID = "SYNTHETIC"
    image.Modality = "CT"
    image.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    image.SeriesNumber = 1
    image.SeriesDescription = "Synthetic CT"
    image.ImageOrientationPatient = _decimals(np.concatenate([along_row, along_column]))
    image.PixelSpacing = _decimals(spacing_mm[1:])
    image.SliceThickness = _decimals(spacing_mm)[0]
    image.Rows = volume.grid.shape[1]
    image.Columns = volume.grid.shape[2]
    image.SamplesPerPixel = 1
    image.PhotometricInterpretation = "MONOCHROME2"
    image.BitsAllocated = 16
    image.BitsStored = 16
    image.HighBit = 15
    image.PixelRepresentation = 1
    image.RescaleSlope = 1
    image.RescaleIntercept = INTERCEPT_HU
    image.WindowCenter = 50
    image.WindowWidth = 400
    return image


def _decimals(values: Array) -> list[str]:
    return [format_number_as_ds(round(float(value), 9)) for value in values]
