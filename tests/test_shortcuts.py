"""What is carried over from one slice to the next is what reading each afresh would give."""

import random
import re
import struct
from io import BytesIO
from unittest.mock import patch

import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.misc import is_dicom

from dicom_io.errors import Refusal
from dicom_io.files import read_header
from dicom_io.limits import SPLIT_BYTES, Encoded, bounded_header
from node.config import Route, validated
from node.instances import Inspector
from node.web.dicom_json import as_json
from tests.scans import edit
from tests.variants import each

pytestmark = pytest.mark.filterwarnings("ignore")

MOST_BYTES = 2**26
CHANGES = {
    "SpecificCharacterSet": ["ISO_IR 100", "ISO_IR 144", None],
    "PatientName": [b"M\xfcller", b"Other", None],
    "PatientID": ["1", "2", ""],
    "StudyInstanceUID": ["1.2", "1.3"],
    "SeriesInstanceUID": ["1.4", "1.5", None],
    "SOPInstanceUID": ["1.6", "1.77", "1.8\\1.9", "x", "1" * 300, "", None],
    "Modality": ["CT", "MR"],
    "ImageType": ["ORIGINAL\\PRIMARY\\AXIAL", "ORIGINAL\\PRIMARY\\LOCALIZER"],
    "RescaleType": ["HU", "MGML", None],
    "Manufacturer": ["Hilum", "Another", None],
    "Rows": [55, 5000],
    "InstanceNumber": [1, 2, None],
    "PixelRepresentation": [0, 1],
}


def inspector(folder, **attributes):
    keys = {"pipeline": "liver", "deliver_to": ["pacs"], "when": {"attributes": attributes}}
    return Inspector({"liver": validated(Route, keys, folder, "test")}, MOST_BYTES)


def verdict(inspector, file, sender="PACS"):
    try:
        return inspector.look_over(file, b"", sender, "")
    except Refusal as refusal:
        return str(refusal)


def wandering(path, syntax, seed):
    """Files that each differ from the one before in one attribute, and return to the first."""
    rng = random.Random(seed)
    for _ in range(40):
        image = dcmread(path)
        image.file_meta.TransferSyntaxUID = syntax
        image.add_new("PixelPaddingValue", "US", 65000)
        for keyword in ["InstanceNumber", *rng.sample(sorted(CHANGES), 4)]:
            image.pop(keyword, None)
            if (value := rng.choice(CHANGES[keyword])) is not None:
                setattr(image, keyword, value)
            image.save_as(file := BytesIO(), implicit_vr=syntax.is_implicit_VR)
            yield file.getvalue()


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("when", [{}, {"InstanceNumber": "1"}, {"SOPInstanceUID": "1.6"}])
def test_a_slice_is_judged_as_if_it_had_come_first(small_series, tmp_path, syntax, when):
    warm = inspector(tmp_path, **when)
    for file in wandering(small_series()[0], syntax, len(when)):
        assert verdict(warm, file) == verdict(inspector(tmp_path, **when), file)


def test_a_series_is_parsed_once_for_each_sender(small_series, tmp_path):
    warm, paths = inspector(tmp_path), small_series()
    with patch.object(Encoded, "parsed", autospec=True, side_effect=Encoded.parsed) as parsed:
        seen = [verdict(warm, path.read_bytes(), sender) for path in paths for sender in "AB"]
    assert parsed.call_count == 2
    expected = [(dcmread(path).SOPInstanceUID, sender) for path in paths for sender in "AB"]
    assert [(its.instance_uid, its.sender) for its in seen] == expected


def test_the_same_bytes_in_another_character_set_are_another_name(small_series, tmp_path):
    warm, paths = inspector(tmp_path), small_series()[:2]
    edit(paths[:1], SpecificCharacterSet="ISO_IR 100", PatientName="Zoë")
    edit(paths[1:], SpecificCharacterSet="ISO_IR 126", PatientName="Zoλ")
    names = [verdict(warm, path.read_bytes()).identity["PatientName"] for path in paths]
    assert names == ["Zoë", "Zoλ"]


@pytest.mark.parametrize("first", [0, 1])
def test_a_private_value_that_looks_like_a_sequence_hides_nothing(small_series, tmp_path, first):
    warm, paths = inspector(tmp_path), small_series()[:2]
    blob = struct.pack("<HHLHHL", 0xFFFE, 0xE000, 8, 1, 1, 16)  # it runs over the next element
    each(paths[first:], lambda image, _: image.add_new(0x00280007, "OB", blob))
    edit(paths[1:], NumberOfFrames=99999999)
    usual, large = (verdict(warm, path.read_bytes()) for path in paths)
    assert not usual.unwanted and large == "Its pixels would decode to over 2 GiB."


def test_a_slice_cut_off_anywhere_in_its_header_is_judged_as_if_it_had_come_first(
    small_series, tmp_path
):
    warm, image = inspector(tmp_path), dcmread(small_series()[0])
    image.RequestAttributesSequence = [Dataset()]
    image.RequestAttributesSequence[0].RequestedProcedureID = "Text"
    image["RequestAttributesSequence"].is_undefined_length = True
    image.save_as(file := BytesIO())
    whole = file.getvalue()
    for cut in (whole[:end] for end in range(132, len(whole) - len(image.PixelData), 3)):
        assert not verdict(warm, whole).unwanted
        assert verdict(warm, cut) == verdict(inspector(tmp_path), cut)


def test_a_broken_pixel_representation_costs_the_metadata_only_itself(small_series):
    whole = small_series()[0].read_bytes()
    broken = re.sub(rb"(\x28\0\x03\x01US)\x02\0..", b"\\1\1\0\0", whole, count=1)
    before, after = (as_json(dcmread(BytesIO(file))) for file in (whole, broken))
    assert before.keys() - after.keys() == {"00280103"}


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_a_slices_metadata_is_as_if_it_had_come_first(small_series, syntax):
    earlier = {}
    for file in wandering(small_series()[0], syntax, 0):
        warm, fresh = dcmread(BytesIO(file)), dcmread(BytesIO(file))
        assert as_json(warm, None, earlier) == as_json(fresh)


def test_scanners_files_are_split_as_pydicom_does_and_lose_nothing_by_shortcuts(
    real_dicom, tmp_path
):
    warm, earlier = inspector(tmp_path), {}
    folders = {path.parent for path in real_dicom.rglob("*") if path.is_file()}
    paths = [p for f in sorted(folders) for p in sorted(f.iterdir())[:6] if p.is_file()]
    for path in filter(is_dicom, paths):
        header = bounded_header(file := path.read_bytes(), MOST_BYTES)
        if len(header.content) < SPLIT_BYTES:
            assert header.elements.keys() == dcmread(path, stop_before_pixels=True).keys()
        assert verdict(warm, file) == verdict(inspector(tmp_path), file)
        assert as_json(read_header(path), None, earlier) == as_json(read_header(path))
    assert len(earlier) > 200
