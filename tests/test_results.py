import highdicom as hd
import numpy as np
import pytest
from pydicom import dcmread

from dicom_io.findings import Algorithm, Reference
from dicom_io.identity import read_filing
from dicom_io.rejection import build_rejection_note
from dicom_io.seg import build_seg
from dicom_io.seg_reading import read_seg
from dicom_io.source import Source
from dicom_io.sr import build_sr
from dicom_io.sr_reading import read_measurements
from dicom_io.synthetic import write_series
from dicom_io.volume import Volume
from pipelines.liver.choice import Phase
from pipelines.liver.report import Scanned, describe, segment_volumes_ml
from pipelines.liver.resection import check_sections
from tests.programs import dciodvfy_errors, pixelmed_errors, points_by_dcmqi
from tests.scans import edit, oblique_volume, position_in, read, value_at
from tests.variants import enhanced_parts

ALGORITHM = Algorithm(name="a-model", version="7.1", weights_sha256="ab" * 32)


def write_results(paths, folder, keep_empty_frames=False):
    """Labels that follow from the image's random values, so that any mirror or shift shows."""
    stack, volume = read(paths)
    labels = Volume(labels_of(volume.voxels.round()), volume.affine)
    volumes_ml = segment_volumes_ml(labels)
    findings = describe(
        labels, volumes_ml, 0.9, check_sections(volumes_ml), Scanned(Phase.PORTAL, True, 3), {}
    )
    source = Source(stack)
    seg = build_seg(findings, source, ALGORITHM, keep_empty_frames=keep_empty_frames)
    seg.save_as(folder / "seg.dcm", enforce_file_format=True)
    build_sr(findings, source, seg, ALGORITHM).save_as(folder / "sr.dcm", enforce_file_format=True)
    return folder / "seg.dcm", folder / "sr.dcm"


def labels_of(hu):
    """Segment VIII stays empty."""
    return np.where(hu > 0, hu % 7 + 1, 0).astype(np.uint8)


def scan(seed):
    volume = oblique_volume(seed)
    volume.voxels[:2] = volume.voxels[5] = volume.voxels[-1] = -1000
    return volume


@pytest.fixture
def source(tmp_path):
    return write_series(scan(0), tmp_path / "source")


@pytest.mark.parametrize("keep_empty_frames", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_dcmqi_reads_the_same_voxels_at_the_same_coordinates(seed, keep_empty_frames, tmp_path):
    original = scan(seed)
    paths = write_series(original, tmp_path / "source")
    edit(paths, SliceThickness=9, SpacingBetweenSlices=0.7)
    seg, _ = write_results(paths[::-1], tmp_path, keep_empty_frames)
    truth = Volume(labels_of(original.voxels), original.affine)
    points = points_by_dcmqi(seg, tmp_path / "dcmqi")
    assert sorted(points) == [1, 2, 3, 4, 5, 6, 7]
    for number, lps_mm in points.items():
        assert len(lps_mm) == np.count_nonzero(truth.voxels == number)
        assert (value_at(truth, lps_mm) == number).all()


@pytest.mark.parametrize("tilted", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_each_frame_lies_on_the_slice_that_it_names(seed, tilted, tmp_path):
    volume = scan(seed)
    volume.affine[:3, 0] += tilted * 0.8 * volume.affine[:3, 1]
    paths = write_series(volume, tmp_path / "source")
    slices = {image.SOPInstanceUID: image for image in map(dcmread, paths)}
    path, _ = write_results(paths, tmp_path)
    seg = dcmread(path)
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        named = frame.DerivationImageSequence[0].SourceImageSequence[0]
        image = slices[named.ReferencedSOPInstanceUID]
        number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        assert frame.PlanePositionSequence[0].ImagePositionPatient == image.ImagePositionPatient
        assert (pixels == (labels_of(image.pixel_array - 1024) == number)).all()
    _, image = read(paths)
    assert (read_seg(path, paths).labels.voxels == labels_of(image.voxels)).all()


@pytest.mark.parametrize("keep_empty_frames", [False, True])
def test_the_frames_are_encoded_as_highdicom_would(source, keep_empty_frames, tmp_path):
    ours = dcmread(write_results(source, tmp_path, keep_empty_frames)[0])
    stack, volume = read(source)
    theirs = hd.seg.Segmentation(
        Source(stack).slices,
        labels_of(volume.voxels.round()),
        "BINARY",
        [hd.seg.SegmentDescription.from_dataset(each) for each in ours.SegmentSequence],
        *(hd.UID(), 1, hd.UID(), 1, "a", "b", "c", "d"),
        omit_empty_frames=not keep_empty_frames,
    )
    theirs.save_as(tmp_path / "theirs.dcm")
    theirs = dcmread(tmp_path / "theirs.dcm")
    for keyword in (
        "NumberOfFrames", "ReferencedSeriesSequence", "SourceImageSequence",
        "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence",
    ):  # fmt: skip
        assert ours.get(keyword) == theirs.get(keyword), keyword
    assert np.array_equal(ours.pixel_array, theirs.pixel_array)


@pytest.mark.parametrize("parts", [1, 3])
def test_results_on_enhanced_objects_name_the_right_file_and_frame(source, parts, tmp_path):
    paths = enhanced_parts(source, parts)
    files = {image.SOPInstanceUID: image for image in map(dcmread, paths)}
    seg, sr = map(dcmread, write_results(paths, tmp_path))

    def labels_named_by(reference):
        image = files[reference.ReferencedSOPInstanceUID]
        assert reference.ReferencedSOPClassUID == image.SOPClassUID
        return labels_of(image.pixel_array[reference.ReferencedFrameNumber - 1] - 1024)

    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        named = frame.DerivationImageSequence[0].SourceImageSequence[0]
        assert (pixels == (labels_named_by(named) == number)).all()
    listed = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    assert sorted(item.ReferencedSOPInstanceUID for item in listed) == sorted(files)
    for number, group in enumerate(sr.ContentSequence[-2].ContentSequence[1::2], start=1):
        point = group.ContentSequence[-1]
        column, row = map(int, point.GraphicData)
        assert (
            labels_named_by(point.ContentSequence[0].ReferencedSOPSequence[0])[row, column]
            == number
        )


@pytest.mark.parametrize("seed", range(6))
def test_with_a_changing_step_each_frame_has_its_own_slices_labels(seed, tmp_path):
    volume = oblique_volume(seed)
    paths = write_series(Volume(np.tile(volume.voxels, (3, 1, 1)), volume.affine), tmp_path / "in")
    paths = paths[:8] + paths[9::2]
    slices = {image.SOPInstanceUID: image for image in map(dcmread, paths)}
    seg = dcmread(write_results(paths, tmp_path)[0])
    assert seg.NumberOfFrames == 7 * len(paths)
    for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        image = slices[
            frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        ]
        number = frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        assert frame.PlanePositionSequence[0].ImagePositionPatient == image.ImagePositionPatient
        assert (pixels == (labels_of(image.pixel_array - 1024) == number)).all()


def test_rounding_jitter_in_the_orientation_does_not_stop_a_result(source, tmp_path):
    cosines = dcmread(source[3]).ImageOrientationPatient
    edit(source[3:4], ImageOrientationPatient=[round(cosine, 4) for cosine in cosines])
    seg, _ = write_results(source, tmp_path)
    assert np.count_nonzero(dcmread(seg).pixel_array) == np.count_nonzero(scan(0).voxels > 0)


def test_empty_frames_can_be_kept(source, tmp_path):
    seg, _ = write_results(source, tmp_path, keep_empty_frames=True)
    assert dcmread(seg).NumberOfFrames == 8 * len(source)


def test_all_eight_segments_are_described_with_their_codes_and_distinct_colours(source, tmp_path):
    segments = dcmread(write_results(source, tmp_path)[0]).SegmentSequence
    assert [s.SegmentedPropertyTypeCodeSequence[0].CodeValue for s in segments] == [
        "71133005", "277956007", "277957003", "277958008",
        "277959000", "277960005", "277961009", "277962002",
    ]  # fmt: skip
    assert len({tuple(s.RecommendedDisplayCIELabValue) for s in segments}) == 8


def test_the_report_gives_each_volume_and_share(source, tmp_path):
    labels = labels_of(scan(0).voxels)
    figures = read_measurements(write_results(source, tmp_path)[1])
    count = np.count_nonzero(labels == 4)
    assert list(figures["Segment IV"].values()) == [
        (round(count * np.prod(scan(0).grid.spacing_mm) / 1000, 1), "ml"),
        (round(100 * count / np.count_nonzero(labels), 1), "%"),
    ]
    remarks = dcmread(tmp_path / "sr.dcm").ContentSequence[-3].ContentSequence
    assert remarks[0].TextValue == "Segment VIII was not seen."


@pytest.mark.parametrize("seed", range(4))
def test_each_point_is_the_centre_of_a_pixel_of_its_segment(seed, tmp_path):
    original = scan(seed)
    paths = write_series(original, tmp_path / "source")
    slices = {image.SOPInstanceUID: image for image in map(dcmread, paths)}
    seg, sr = write_results(paths, tmp_path)
    number_of = {s.TrackingUID: s.SegmentNumber for s in dcmread(seg).SegmentSequence}
    groups = hd.sr.srread(sr).content.get_planar_roi_measurement_groups()
    assert len(groups) == 7
    for group in groups:
        column, row = group.roi.GraphicData
        image = slices[group.roi.ContentSequence[0].referenced_sop_instance_uid]
        hu = value_at(original, position_in(image, row - 0.5, column - 0.5))
        assert labels_of(hu) == number_of[group.tracking_uid]


def test_both_results_name_their_source_and_model_and_carry_the_notice(source, tmp_path):
    image = dcmread(source[0])
    seg, sr = map(dcmread, write_results(source, tmp_path))
    evidence = sr.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == image.SeriesInstanceUID
    assert evidence[0].SeriesInstanceUID == image.SeriesInstanceUID
    assert sr.VerificationFlag == "UNVERIFIED"
    for result in (seg, sr):
        assert result.StudyInstanceUID == image.StudyInstanceUID
        assert result.SeriesDescription.endswith("(AI, unverified, research)")
        (model,) = [item for item in result.ContributingEquipmentSequence if "DeviceUID" in item]
        assert (model.ManufacturerModelName, model.SoftwareVersions) == ("a-model", "7.1")
        assert model.ContributionDescription == "Machine-made and unverified. For research only."


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "change",
    [
        {},
        dict.fromkeys(["FrameOfReferenceUID", "SliceThickness", "PatientID", "PatientName"]),
        {"StudyDate": "20271301", "StudyTime": "99", "PatientSex": "U"},
        {"FrameOfReferenceUID": ["1.2.3", "1.2.4"]},
    ],
)
def test_dciodvfy_finds_no_error(source, change, tmp_path):
    edit(source, **change)
    assert [dciodvfy_errors(path) for path in write_results(source, tmp_path)] == [[], []]


def test_pixelmed_finds_no_error_against_tid_1500(source, tmp_path):
    _, sr = write_results(source, tmp_path)
    assert pixelmed_errors(sr) == []


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Zoë"),
        ("ISO_IR 192", "Παπαδόπουλος^Ελένη"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"),
        ("ISO_IR 100", ["Müller^Zoë", "Meier^Zoë"]),
    ],
)
def test_results_carry_the_same_patient(source, character_set, name, tmp_path):
    edit(source, SpecificCharacterSet=character_set, PatientName=name)
    assert [dcmread(path).PatientName for path in write_results(source, tmp_path)] == [name, name]
    note, (seg, filing) = Reference(*"1234"), read_filing(tmp_path / "seg.dcm")
    build_rejection_note(note, filing, [seg]).save_as(
        tmp_path / "note.dcm", enforce_file_format=True
    )
    assert dcmread(tmp_path / "note.dcm").PatientName == name
