"""NIfTI files as volumes."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from dicom_io.errors import HilumError
from dicom_io.volume import Volume

SHEAR_TOLERANCE_VOXELS = 0.1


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


def write_nifti(volume: Volume, path: Path) -> None:
    volume = _without_shear(volume)
    image, spacing_mm = sitk.GetImageFromArray(volume.voxels), volume.grid.spacing_mm
    image.SetSpacing(spacing_mm[::-1].tolist())
    image.SetDirection((volume.affine[:3, :3] / spacing_mm)[:, ::-1].ravel().tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    sitk.WriteImage(image, path)


def _without_shear(volume: Volume) -> Volume:
    """Each slice of a tilted gantry's stack, slid in its plane. ITK would move them silently."""
    step_mm, plane_mm = volume.affine[:3, 0], volume.affine[:3, 1:3]
    slide = np.linalg.lstsq(plane_mm, step_mm)[0]
    total = slide * (len(volume.voxels) - 1)
    if np.abs(total).max() < SHEAR_TOLERANCE_VOXELS:
        return volume
    matrix = np.eye(4)
    matrix[1:3, 0], matrix[1:3, 3] = -slide, np.floor(total.clip(max=0))
    shape = np.add(volume.grid.shape, [0, *np.ceil(np.abs(total)).astype(int)])
    voxels = ndimage.affine_transform(
        volume.voxels, matrix, 0, tuple(shape), order=0, mode="grid-constant"
    )
    return Volume(voxels, volume.affine @ matrix)
