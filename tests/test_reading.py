import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread

from dicom_io.errors import Refusal
from dicom_io.files import find_series
from dicom_io.nifti import read_nifti
from dicom_io.synthetic import write_series
from dicom_io.volume import Grid, Volume
from tests.programs import call, program
from tests.scans import all_positions, edit, oblique_volume, position_in, read, value_at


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


def test_a_tilted_gantry_shears_the_grid(axial):
    edit(axial, ImageOrientationPatient=[1, 0, 0, 0, 0.96, 0.28])
    _, volume = read(axial)
    assert value_at(volume, position_in(dcmread(axial[7]), 5, 2)) == 7 * 48 + 5 * 6 + 2
    assert volume.grid.voxel_ml == pytest.approx(2.5 * 0.96 / 1000)


@pytest.mark.parametrize(
    "command", [["dcmcjpeg"], ["dcmcjpls"], ["dcmcrle"], ["dcmconv", "+ti"], ["dcmconv", "+tb"]]
)
def test_a_series_that_dcmtk_encoded_reads_the_same(command, tmp_path):
    paths = write_series(oblique_volume(0), tmp_path)
    _, plain = read(paths)
    for path in paths:
        call(program(command[0]), *command[1:], path, path.with_suffix(".new"), check=True)
    assert (read(tmp_path.glob("*.new"))[1].voxels == plain.voxels).all()


def test_a_second_copy_of_a_slice_is_ignored(axial, tmp_path):
    copy = shutil.copy(axial[4], tmp_path / "copy")
    assert read([*axial, copy])[1].grid.shape == (10, 8, 6)


def test_a_gap_is_refused_with_its_place(axial):
    with pytest.raises(Refusal, match=r"missing between z = 7\.5 and 12\.5 mm.* is 2\.5 mm"):
        read(axial[:4] + axial[5:])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"PatientID": "other"}, "more than one patient"),
        ({"FrameOfReferenceUID": "1.2"}, "more than one frame of reference"),
        ({"ImagePositionPatient": [-2.5, -3.5, 7.5]}, "Several slices lie at z = 7.5"),
        ({"ImagePositionPatient": [-2.5, -3.5, 10.6]}, "not evenly spaced|missing"),
        ({"ImagePositionPatient": [9, -3.5, 10]}, "not evenly spaced"),
        ({"ImagePositionPatient": None}, "no valid ImagePositionPatient"),
        ({"ImageOrientationPatient": [-1, 0, 0, 0, 1, 0]}, "differ in orientation"),
        ({"PixelSpacing": [1, 1.2]}, "differ in pixel spacing"),
        ({"RescaleIntercept": None}, "no valid Rescale"),
        ({"SOPClassUID": None}, "damaged"),
        ({"NumberOfFrames": 2}, "Multi-frame"),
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
        found = find_series(axial[0].parent).values()
        with pytest.raises(Refusal, match="truncated"):
            read(max(found, key=len))
