"""NIfTI files as volumes."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from dicom_io.errors import HilumError
from dicom_io.volume import Volume


def read_nifti(path: Path) -> Volume:
    try:
        image = sitk.ReadImage(path)
    except RuntimeError as error:
        raise HilumError(f"{path} cannot be read as a NIfTI image.") from error
    if image.GetDimension() != 3 or image.GetNumberOfComponentsPerPixel() != 1:
        raise HilumError(f"{path} should hold one 3D image, and has size {image.GetSize()}.")
    affine = np.eye(4)
    # SimpleITK gives LPS, and counts axes in the reverse of the array's order.
    affine[:3, :3] = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())[:, ::-1]
    affine[:3, 3] = image.GetOrigin()
    return Volume(sitk.GetArrayFromImage(image), affine)
