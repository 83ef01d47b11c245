import shutil

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread
from scipy import ndimage

from dicom_io.errors import Refusal
from dicom_io.files import read_header
from dicom_io.frames import Frame
from dicom_io.nifti import read_nifti
from dicom_io.pixels import read_volume, stored_values
from dicom_io.series import read_stacks
from dicom_io.synthetic import write_series
from dicom_io.volume import Grid, Volume
from tests.programs import call, program
from tests.scans import all_positions, edit, oblique_volume, position_in, read, series_in, value_at
from tests.variants import enhanced_parts


@pytest.fixture
def axial(tmp_path):
    """Ten slices, at z = 0, 2.5, ... 22.5 mm."""
    grid = Grid.axial((0, 0, 11.25), (10, 8, 6), (2.5, 1, 1))
    voxels = np.arange(480).reshape(grid.shape)
    return write_series(Volume(voxels, grid.affine), tmp_path / "series")


@pytest.mark.parametrize("seed", range(20))
def test_every_voxel_keeps_its_place_whatever_the_orientation_and_file_order(seed, tmp_path):
    original = oblique_volume(seed)
    paths = write_series(original, tmp_path)
    edit(paths, InstanceNumber=1, SliceThickness=9)
    _, volume = read(np.random.default_rng(seed).permutation(paths))
    assert (value_at(volume, all_positions(original)) == original.voxels.ravel()).all()
    dataset = dcmread(paths[2])
    assert value_at(volume, position_in(dataset, 3, 11)) == dataset.pixel_array[3, 11] - 1024


def test_simpleitk_puts_the_same_voxels_in_the_same_places(tmp_path):
    paths = write_series(oblique_volume(1), tmp_path)
    sitk.WriteImage(
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path))),
        tmp_path / "theirs.nii",
    )
    theirs = read_nifti(tmp_path / "theirs.nii")
    assert (value_at(read(paths)[1], all_positions(theirs)) == theirs.voxels.ravel()).all()


def test_each_slice_has_its_own_rescale(axial):
    edit(axial[3:4], RescaleSlope=0.5, RescaleIntercept=-10)
    _, volume = read(axial)
    assert volume.voxels[2:5, 0, 0].tolist() == [96, (144 + 1024) / 2 - 10, 192]


@pytest.mark.parametrize(
    ("intercept", "kind"), [(-1024, np.int16), (31599, np.float32), (-1e12, np.float32)]
)
def test_voxels_are_int16_only_where_that_holds_them(axial, intercept, kind):
    edit(axial[3:4], RescaleIntercept=intercept)
    voxels = read(axial)[1].voxels
    assert voxels.dtype == kind
    assert voxels[2:5, 0, 1].tolist() == [97, np.float32(145 + 1024 + intercept), 193]


def test_a_tilted_gantry_shears_the_grid(axial):
    edit(axial, ImageOrientationPatient=[1, 0, 0, 0, 0.96, 0.28])
    _, volume = read(axial)
    assert value_at(volume, position_in(dcmread(axial[7]), 5, 2)) == 7 * 48 + 5 * 6 + 2
    assert volume.grid.voxel_ml == pytest.approx(2.5 * 0.96 / 1000)


def test_a_second_copy_of_a_slice_is_ignored(axial, tmp_path):
    copy = shutil.copy(axial[4], tmp_path / "copy")
    assert read([*axial, copy])[1].grid.shape == (10, 8, 6)


def test_a_tilted_ct_has_the_voxels_of_dcm2niix_and_lies_where_its_corrected_image_does(
    real_dicom, tmp_path
):
    (folder,) = real_dicom.glob("vendor_samples/**/S2010")
    (paths,) = series_in(folder).values()
    ours, (raw, corrected) = read(paths)[1], converted_by_dcm2niix(paths, tmp_path / "out")
    # Its uncorrected image puts slices 2.37 mm apart that the files put 2.5 mm apart.
    assert (raw.voxels.T[:, ::-1] == ours.voxels).all()
    indices = np.argwhere(corrected.voxels > 300)[::50]
    theirs, lps_mm = corrected.voxels[tuple(indices.T)], corrected.grid.to_lps(indices)

    def error_hu(shift_mm):
        at = ours.grid.to_index(lps_mm + shift_mm).T
        return np.median(np.abs(ndimage.map_coordinates(ours.voxels, at, order=1) - theirs))

    assert all(error_hu(0) < error_hu(shift_mm) for shift_mm in np.vstack([np.eye(3), -np.eye(3)]))
    assert error_hu(0) < 30


def test_enhanced_mr_has_the_voxels_and_positions_of_dcm2niix(real_dicom, tmp_path):
    (folder,) = real_dicom.glob("vendor_samples/**/enhanced_mr")
    for number, paths in enumerate(series_in(folder).values()):
        theirs = converted_by_dcm2niix(paths, tmp_path / str(number))
        stacks = read_stacks(paths)
        assert len(stacks) == len(theirs)
        for ours in map(read_volume, stacks):
            errors = [
                np.abs(value_at(ours, all_positions(t)) - t.voxels.ravel()).max() for t in theirs
            ]
            assert min(errors) < 0.01


def converted_by_dcm2niix(paths, folder):
    """Each 3D image in its output, placed by the sform, which can hold a gantry's shear."""
    folder.mkdir()
    for path in paths:
        shutil.copy(path, folder)
    call(program("dcm2niix"), "-p", "n", "-z", "n", "-b", "n", folder, check=True)
    volumes = []
    for path in sorted(folder.glob("*.nii")):
        image = nibabel.load(path)
        affine = np.diag([-1, -1, 1, 1]) @ image.get_sform()
        voxels = image.get_fdata().reshape(*image.shape[:3], -1)
        volumes += [Volume(each, affine) for each in np.moveaxis(voxels, -1, 0)]
    return volumes


def test_each_vendor_transfer_syntax_gives_the_voxels_of_dcm2niix(real_dicom, tmp_path):
    paths = sorted(real_dicom.glob("vendor_samples/**/transfer_syntaxes/*"))
    assert len(paths) == 9
    for path in paths:
        ours = stored_values(Frame(read_header(path)))
        (theirs,) = converted_by_dcm2niix([path], tmp_path / path.stem)
        # A mosaic of 6 by 6 slices, which dcm2niix takes apart and turns bottom up.
        tiles = ours.reshape(6, 64, 6, 64).transpose(3, 1, 0, 2).reshape(64, 64, 36)[:, ::-1]
        assert (tiles[..., : theirs.grid.shape[2]] == theirs.voxels).all()


def test_a_missing_part_of_a_concatenation_is_refused(axial):
    with pytest.raises(Refusal, match="part of the multi-frame image is missing"):
        read(enhanced_parts(axial, 3)[:2])


def test_a_gap_is_refused_with_its_place(axial):
    with pytest.raises(Refusal, match=r"missing between z = 7\.5 and 12\.5 mm.* is 2\.5 mm"):
        read(axial[:4] + axial[5:])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"PatientID": "other"}, "more than one patient"),
        ({"FrameOfReferenceUID": "1.2"}, "Slices are missing"),
        ({"ImagePositionPatient": [-2.5, -3.5, 7.5]}, "Slices are missing"),
        ({"ImagePositionPatient": [9, -3.5, 10]}, "do not line up"),
        ({"ImagePositionPatient": None}, "no valid ImagePositionPatient"),
        ({"ImageOrientationPatient": [-1, 0, 0, 0, 1, 0]}, "Slices are missing"),
        ({"PixelSpacing": [1, 1.2]}, "Slices are missing"),
        ({"RescaleIntercept": None}, "no valid Rescale"),
        ({"SOPClassUID": None}, "damaged"),
        ({"NumberOfFrames": 2}, "multi-frame"),
    ],
)
def test_one_slice_that_does_not_fit_is_refused(axial, change, reason):
    edit(axial[4:5], **change)
    with pytest.raises(Refusal, match=reason):
        read(axial)


@pytest.mark.filterwarnings("ignore")
def test_an_end_slice_cut_off_anywhere_is_refused_not_dropped(axial):
    whole = axial[-1].read_bytes()
    for length in range(0, len(whole), 7):
        axial[-1].write_bytes(whole[:length])
        found = series_in(axial[0].parent).values()
        with pytest.raises(Refusal, match="truncated"):
            read(max(found, key=len))
