"""A volume written as a series of nobody, for NIfTI input, the demo and evaluation."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from dicom_io.volume import Array, Volume

CT = {
    "SOPClassUID": CTImageStorage,
    "Modality": "CT",
    "SeriesDescription": "Synthetic CT",
    "RescaleSlope": 1,
    "RescaleIntercept": -1024,
    "WindowCenter": 50,
    "WindowWidth": 400,
}
TOF = {
    "SOPClassUID": MRImageStorage,
    "Modality": "MR",
    "SeriesDescription": "Synthetic TOF",
    "ScanningSequence": "GR",
    "SequenceVariant": ["TOF", "SP"],
    "MRAcquisitionType": "3D",
    "RepetitionTime": 22,
    "EchoTime": 3.5,
    "FlipAngle": 18,
}


def write_series(volume: Volume, folder: Path, kind: Mapping[str, object] = CT) -> list[Path]:
    """One file for each slice, in the volume's order, in a new study."""
    folder.mkdir(parents=True, exist_ok=True)
    image = _series_header(volume)
    for keyword, value in kind.items():
        setattr(image, keyword, value)
    paths = []
    for index, plane in enumerate(volume.voxels):
        image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = generate_uid()
        image.InstanceNumber = index + 1
        image.ImagePositionPatient = _decimals(volume.grid.to_lps([index, 0, 0]))
        stored = np.rint(plane.astype(np.float32) - float(image.get("RescaleIntercept", 0)))
        image.PixelData = stored.clip(-(2**15), 2**15 - 1).astype("<i2").tobytes()
        paths.append(folder / f"{index + 1:05}.dcm")
        image.save_as(paths[-1], enforce_file_format=True)
    return paths


def rescaled_to_store(volume: Volume) -> Volume:
    """An image in arbitrary units, spread over the whole numbers that a file can hold."""
    return Volume(volume.voxels * (4000 / max(float(volume.voxels.max()), 1e-30)), volume.affine)


def _series_header(volume: Volume) -> Dataset:
    spacing_mm = volume.grid.spacing_mm
    _, along_column, along_row = (volume.affine[:3, :3] / spacing_mm).T
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.StudyInstanceUID = generate_uid()
    image.SeriesInstanceUID = generate_uid()
    image.FrameOfReferenceUID = generate_uid()
    image.PatientName = "Synthetic^Series"
    image.PatientID = "SYNTHETIC"
    image.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    image.SeriesNumber = 1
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
    return image


def _decimals(values: Array) -> list[str]:
    return [format_number_as_ds(round(float(value), 9)) for value in values]
