"""Several passes of the scanner under one series UID."""

import numpy as np
import pytest
from pydicom.uid import RawDataStorage

from dicom_io.errors import Refusal
from dicom_io.pixels import read_volume
from dicom_io.series import read_stacks
from dicom_io.synthetic import CT, write_series
from dicom_io.volume import Grid, Volume
from tests.scans import edit, series_in

ONE_SERIES = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "FrameOfReferenceUID": "1.4"}


@pytest.fixture
def scan(tmp_path):
    def write(value, start_mm, count, **attributes):
        """Slices 2 mm apart, that all hold `value`."""
        grid = Grid.axial((0, 0, start_mm + count - 1), (count, 4, 4), 2)
        volume = Volume(np.full(grid.shape, value), grid.affine)
        return write_series(volume, tmp_path / f"{value}-{start_mm}", CT | ONE_SERIES | attributes)

    return write


def stacks_of(paths):
    """The slices and the values in each."""
    volumes = [read_volume(stack).voxels for stack in read_stacks(paths)]
    return sorted((len(voxels), *np.unique(voxels).tolist()) for voxels in volumes)


@pytest.mark.parametrize("offset_mm", [0, 0.3, 1])
@pytest.mark.parametrize("keyword", ["AcquisitionNumber", "AcquisitionTime", "EchoNumbers"])
def test_phases_are_parted_wherever_their_slices_lie(scan, keyword, offset_mm):
    paths = scan(1, 20 + offset_mm, 20, **{keyword: "10"}) + scan(2, 0, 50, **{keyword: "11"})
    assert stacks_of(paths) == [(20, 1), (50, 2)]


def test_phases_that_only_their_numbers_part_are_never_spliced(scan):
    paths = scan(1, 20, 20) + scan(2, 0, 50)
    for number, path in enumerate(paths):
        edit([path], InstanceNumber=number)
    assert stacks_of(paths) == [(20, 1), (50, 2)]
    assert stacks_of(paths[:8] + paths[12:]) == [(50, 2)]


def test_acquisitions_that_share_a_slice_are_one_stack(scan):
    paths = scan(1, 0, 20, AcquisitionNumber=1) + scan(2, 38, 20, AcquisitionNumber=2)
    assert stacks_of(paths) == [(39, 1, 2)]


def test_rotations_with_numbers_of_their_own_are_joined_into_their_phases(scan):
    starts = [(1, 16), (1, 32), (1, 48), (2, 0), (2, 16), (2, 32), (2, 48)]
    paths = [p for n, start in enumerate(starts) for p in scan(*start, 8, AcquisitionNumber=n)]
    assert stacks_of(paths) == [(24, 1), (32, 2)]


def test_a_regular_loss_in_the_middle_is_no_design(scan):
    paths = scan(1, 0, 50)
    with pytest.raises(Refusal, match="Slices are missing"):
        read_stacks(paths[:10] + paths[10:34:4] + paths[34:])


def test_raw_data_in_the_series_is_left_out(scan):
    paths, raw = scan(1, 0, 20), scan(2, 0, 1, SOPClassUID=RawDataStorage)
    edit(raw, PixelData=None, Rows=None, Columns=None)
    assert stacks_of(paths + raw) == [(20, 1)]


def test_an_empty_file_among_many_series_is_blamed_on_none(scan, tmp_path):
    paths = scan(1, 0, 20)
    edit(paths[:10], SeriesInstanceUID="1.5")
    paths[0].with_name("empty.dcm").touch()
    assert {uid: len(its) for uid, its in series_in(tmp_path).items()} == {
        "1.5": 10,
        "1.3": 10,
        "": 1,
    }
