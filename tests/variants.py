"""One scan, written in the ways that hospitals really send it. Each returns the files."""

import shutil

import numpy as np
from pydicom import Dataset, config, dcmread, uid
from pydicom.data import get_testdata_file
from scipy import ndimage
from scipy.spatial.transform import Rotation

from dicom_io.synthetic import write_series
from dicom_io.volume import Grid, Volume
from tests.programs import call, program
from tests.scans import edit

VARIANTS = {}


def variant(function):
    VARIANTS[function.__name__] = function
    return function


def each(paths, change):
    for index, path in enumerate(paths):
        dataset = dcmread(path)
        change(dataset, index)
        dataset.save_as(path)
    return paths


def reordered(scan, axes, flips=()):
    """The same voxels at the same places, stored another way round."""
    voxels, affine = scan.voxels.transpose(axes), scan.affine[:, [*axes, 3]].copy()
    for axis in flips:
        voxels = np.flip(voxels, axis)
        affine[:, 3] += affine[:, axis] * (voxels.shape[axis] - 1)
        affine[:, axis] *= -1
    return Volume(voxels, affine)


def resampled(scan, axes_mm):
    """On a grid with these (3, 3) steps that covers the scan."""
    corners = (scan.grid.corners_mm - scan.affine[:3, 3]) @ np.linalg.inv(axes_mm).T
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes_mm, scan.affine[:3, 3] + axes_mm @ np.ceil(corners.min(0))
    grid = Grid(tuple(np.ptp(corners, axis=0).astype(int)), affine)
    matrix, outside = np.linalg.inv(scan.affine) @ affine, max(scan.voxels.min(), -1024)
    voxels = ndimage.affine_transform(scan.voxels, matrix, 0, grid.shape, np.float32, cval=outside)
    return Volume(voxels, affine)


def transcoded(*command):
    def write(scan, folder, kind):
        paths = write_series(scan, folder, kind)
        for path in paths:
            call(program(command[0]), *command[1:], path, path.with_suffix(".new"), check=True)
        return [path.with_suffix(".new").replace(path) for path in paths]

    return write


VARIANTS |= {
    "implicit": transcoded("dcmconv", "+ti"),
    "big_endian": transcoded("dcmconv", "+tb"),
    "deflated": transcoded("dcmconv", "+td"),
    "rle": transcoded("dcmcrle"),
    "jpeg_lossless": transcoded("dcmcjpeg"),
    "jpeg_ls": transcoded("dcmcjpls"),
    "jpeg_2000": transcoded("gdcmconv", "--j2k"),
    "prone": lambda scan, *rest: write_series(reordered(scan, (0, 1, 2), (1, 2)), *rest),
    "feet_first": lambda scan, *rest: write_series(reordered(scan, (0, 1, 2), (0, 2)), *rest),
    "coronal": lambda scan, *rest: write_series(reordered(scan, (1, 0, 2), (1,)), *rest),
    "sagittal": lambda scan, *rest: write_series(reordered(scan, (2, 0, 1), (1,)), *rest),
}


def enhanced_parts(paths, count):
    images = [dcmread(path) for path in paths]
    first, parts, concatenation = images[0], [], uid.generate_uid()
    is_ct = first.Modality == "CT"

    def group(image, *keywords):
        item = Dataset()
        item.update({keyword: image.get(keyword) for keyword in keywords if keyword in image})
        return [item]

    for number, part in enumerate(np.array_split(np.arange(len(images))[::-1], count), start=1):
        whole, shared = dcmread(paths[0]), Dataset()
        whole.SOPClassUID = uid.EnhancedCTImageStorage if is_ct else uid.EnhancedMRImageStorage
        whole.SOPInstanceUID = uid.generate_uid()
        shared.PlaneOrientationSequence = group(first, "ImageOrientationPatient")
        shared.PixelMeasuresSequence = group(first, "PixelSpacing", "SliceThickness")
        shared.PixelValueTransformationSequence = group(first, "RescaleSlope", "RescaleIntercept")
        whole.SharedFunctionalGroupsSequence = [shared]
        whole.PerFrameFunctionalGroupsSequence = [Dataset() for _ in part]
        for groups, index in zip(whole.PerFrameFunctionalGroupsSequence, part, strict=True):
            groups.PlanePositionSequence = group(images[index], "ImagePositionPatient")
        for keyword in (
            "ImagePositionPatient",
            "ImageOrientationPatient",
            "PixelSpacing",
            "RescaleSlope",
        ):
            whole.pop(keyword, None)
        whole.NumberOfFrames = len(part)
        whole.PixelData = b"".join(images[index].PixelData for index in part)
        if count > 1:
            whole.ConcatenationUID, whole.InConcatenationNumber = concatenation, number
            whole.InConcatenationTotalNumber = count
        parts.append(paths[0].with_name(f"part{number}.dcm"))
        whole.save_as(parts[-1], enforce_file_format=True)
    for path in paths:
        path.unlink()
    return parts


@variant
def enhanced(scan, folder, kind):
    return enhanced_parts(write_series(scan, folder, kind), 1)


@variant
def concatenation(scan, folder, kind):
    return enhanced_parts(write_series(scan, folder, kind), 3)


@variant
def oblique(scan, folder, kind):
    turn = Rotation.from_euler("xyz", (14, -9, 20), degrees=True).as_matrix()
    step_mm, pixel_mm, _ = scan.grid.spacing_mm
    size = min(step_mm, 2 * pixel_mm) / step_mm, *[max(1, step_mm / 2.5 / pixel_mm)] * 2
    return write_series(resampled(scan, turn @ scan.affine[:3, :3] * size), folder, kind)


@variant
def tilted_gantry(scan, folder, kind):
    axes_mm = scan.affine[:3, :3].copy()
    axes_mm[:, 1] = Rotation.from_rotvec(
        np.radians(15) * axes_mm[:, 2] / np.linalg.norm(axes_mm[:, 2])
    ).apply(axes_mm[:, 1])
    return write_series(resampled(scan, axes_mm), folder, kind)


@variant
def non_square_pixels(scan, folder, kind):
    return write_series(resampled(scan, scan.affine[:3, :3] * (1, 0.75, 1)), folder, kind)


@variant
def changing_step(scan, folder, kind):
    """Twice as many slices over the upper half."""
    paths = write_series(resampled(scan, scan.affine[:3, :3] * (0.5, 1, 1)), folder, kind)
    for path in paths[: len(paths) // 2 : 2]:
        path.unlink()
    return [path for path in paths if path.exists()]


@variant
def untidy(scan, folder, kind):
    """Shuffled, misnumbered and without extensions, with a scout, copies and a DICOMDIR."""
    paths, rng = write_series(scan, folder, kind), np.random.default_rng(0)
    each(paths, lambda image, _: setattr(image, "InstanceNumber", int(rng.integers(50))))
    scout, copy, _ = (shutil.copy(paths[9], folder / name) for name in ("SCOUT", "COPY", "SAME"))
    edit([copy], SOPInstanceUID=uid.generate_uid())
    edit([scout], SOPInstanceUID=uid.generate_uid(), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    for number, path in zip(rng.permutation(len(paths)), paths, strict=True):
        path.replace(folder / f"IM{number}")
    shutil.copy(get_testdata_file("DICOMDIR", download=False), folder / "DICOMDIR")
    return [path for path in folder.iterdir() if path.name != "DICOMDIR"]


@variant
def twelve_bits_with_a_rescale_for_each_slice(scan, folder, kind):
    def change(image, index):
        values = image.pixel_array + float(image.get("RescaleIntercept", 0))
        image.RescaleSlope, image.RescaleIntercept = 1 + index % 2, -1024 - 2 * (index % 5)
        stored = ((values - image.RescaleIntercept) / image.RescaleSlope).round().clip(0, 4095)
        image.BitsStored, image.HighBit, image.PixelRepresentation = 12, 11, 0
        image.PixelData = (stored.astype("<u2") | 0x5000).tobytes()

    return each(write_series(scan, folder, kind), change)


@variant
def padding_outside_the_field(scan, folder, kind):
    def change(image, _):
        stored = image.pixel_array.clip(0).astype("<u2")
        rows, columns = np.ogrid[-1 : 1 : image.Rows * 1j, -1 : 1 : image.Columns * 1j]
        stored[rows**2 + columns**2 > 1.5] = 63536
        image.PixelRepresentation, image.PixelData = 0, stored.tobytes()
        image.add_new("PixelPaddingValue", "US", 63536)

    return each(write_series(scan, folder, kind), change)


@variant
def jitter_and_wrong_thickness(scan, folder, kind):
    def change(image, _):
        image.ImagePositionPatient = np.round(
            rng.normal(image.ImagePositionPatient, 0.005), 2
        ).tolist()
        image.ImageOrientationPatient = np.round(
            rng.normal(image.ImageOrientationPatient, 3e-5), 5
        ).tolist()
        image.SliceThickness, image.SpacingBetweenSlices = 20, 0.1

    rng = np.random.default_rng(0)
    return each(write_series(scan, folder, kind), change)


@variant
def bare_and_invalid_headers(scan, folder, kind):
    paths = write_series(scan, folder, kind)
    with config.disable_value_validation():
        edit(
            paths,
            StudyDate="2027-13-45",
            PatientBirthDate="00000000",
            StudyDescription="long " * 40,
            StudyID="x" * 30,
        )
    edit(paths, **dict.fromkeys(["SliceThickness", "SeriesDescription", "FrameOfReferenceUID"]))
    return paths


@variant
def japanese_name(scan, folder, kind):
    paths = write_series(scan, folder, kind)
    edit(paths, SpecificCharacterSet=["", "ISO 2022 IR 87"], PatientName="Yamada^Tarou=山田^太郎")
    return paths
